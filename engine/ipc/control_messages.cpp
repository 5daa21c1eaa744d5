// Converts control messages to and from JSON, with one list of fields for both directions.
#include "engine/ipc/control_messages.hpp"

#include <algorithm>

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include "engine/base/address_table.hpp"

namespace tagwire::ipc {
namespace {

using Json = nlohmann::json;
using Duration = std::chrono::nanoseconds;

constexpr std::array<std::string_view, 7> kKinds{"attach",  "status", "open",   "release",
                                                 "command", "share",  "unshare"};

Error unreadable(const std::string& what) {
  return {Error::Kind::configuration,
          "a control message " + what + "; upgrade the older of the daemon and the library"};
}

// One list of a message's fields serves both of these.
struct Writer {
  template <class T>
  void operator()(const char* key, const T& value) {
    json[key] = value;
  }
  void operator()(const char* key, Duration value) { json[key] = value.count(); }
  template <class T>
  void operator()(const char* key, const std::optional<T>& value) {
    if (value) (*this)(key, *value);
  }
  // A table's number means nothing to another process, so the address goes as text too.
  void host(std::uint32_t number) {
    json["ip"] = number;
    if (!base::is_ipv4(number)) json["ipv6"] = base::ip_of(number).to_string();
  }
  [[nodiscard]] std::string text() const { return json.dump(-1, ' ', false, Json::error_handler_t::replace); }

  Json json = Json::object();
};

// The JSON library casts any number to the type that is asked for.
template <class T>
bool numbers_fit(const Json& json) {
  if constexpr (std::is_enum_v<T>) {
    return numbers_fit<std::underlying_type_t<T>>(json);
  } else if constexpr (std::is_integral_v<T> && !std::is_same_v<T, bool>) {
    return json.is_number_unsigned() ? std::in_range<T>(json.get<std::uint64_t>())
                                     : json.is_number_integer() && std::in_range<T>(json.get<std::int64_t>());
  } else if constexpr (requires { typename T::mapped_type; }) {
    return std::all_of(json.begin(), json.end(), numbers_fit<typename T::mapped_type>);
  } else if constexpr (std::ranges::range<T> && !std::is_same_v<T, std::string>) {
    return std::all_of(json.begin(), json.end(), numbers_fit<typename T::value_type>);
  } else {
    return true;
  }
}

// A key that is missing leaves its field as it is.
struct Reader {
  explicit Reader(std::string_view text) : json(Json::parse(text, nullptr, /*allow_exceptions=*/false)) {
    if (!json.is_object()) throw unreadable("is not a JSON object");
  }

  template <class T>
  void operator()(const char* key, T& value) const {
    const auto found = json.find(key);
    if (found == json.end()) return;
    const auto wrong = [&] { return unreadable(std::string("has a wrong ") + key); };
    if (!numbers_fit<T>(*found)) throw wrong();
    try {
      found->get_to(value);
    } catch (const Json::exception&) {
      throw wrong();
    }
  }
  void operator()(const char* key, Duration& value) const {
    std::int64_t count = value.count();
    (*this)(key, count);
    value = Duration(count);
  }
  template <class T>
  void operator()(const char* key, std::optional<T>& value) const {
    if (json.contains(key)) (*this)(key, value.emplace());
  }
  void host(std::uint32_t& number) const {
    std::string ipv6;
    (*this)("ip", number);
    (*this)("ipv6", ipv6);
    if (const auto ip = Ip::parse(ipv6)) number = base::number_of({*ip});
  }

  Json json;
};

template <class Field, class Message>
void request_fields(Field& field, Message& request) {
  if (request.kind == Request::Kind::attach) field("version", request.version);
  if (request.kind == Request::Kind::attach || request.kind == Request::Kind::command)
    return field("text", request.text);
  if (request.kind == Request::Kind::status) return;
  if (request.kind == Request::Kind::unshare) return field("area", request.area);
  if (request.kind == Request::Kind::share) {
    field("area", request.area);
    field("offset", request.range.offset);
    return field("length", request.range.length);
  }
  auto& options = request.endpoint;
  field("port", options.port);
  field("member", options.member);
  if (request.kind == Request::Kind::release) return;
  field("members", options.members);
  field("max_operations", options.max_operations);
  field("max_peers", options.max_peers);
  field("unexpected_bytes", options.unexpected_bytes);
  field("peer_timeout_ns", options.peer_timeout);
  field("idle_timeout_ns", options.idle_timeout);
  field("wait_timeout_ns", options.wait_timeout);
  field("linger_ns", options.linger);
  field("core", options.core);
  field("dead_timeout_ns", options.dead_timeout);
  field("max_window", options.max_window);
  field("continues", request.continues);
  field("has_key", request.has_key);
  field("list_lengths", request.list_lengths);
}

template <class Field, class Message>
void reply_fields(Field& field, Request::Kind kind, Message& reply) {
  if (kind == Request::Kind::release || kind == Request::Kind::unshare) return;
  if (kind == Request::Kind::share) return field("area", reply.area);
  if (kind == Request::Kind::command) return field("text", reply.text);
  if (kind == Request::Kind::open) {
    field.host(reply.address.ip);
    field("port", reply.address.port);
    field("max_peers", reply.max_peers);
    field("unexpected_bytes", reply.unexpected_bytes);
    return field("max_operations", reply.max_operations);
  }
  auto& info = reply.info;
  field("link", info.link);
  field("cipher", info.cipher);
  field.host(info.ip);
  field("mtu", info.mtu);
  field("public_key", info.public_key);
  field("cores", info.cores);
  field("up", info.up);
  field("interrupts", info.interrupts);
  field("steering", info.steering);
  field("steering_reason", info.steering_reason);
  field("key_file", info.key_file);
  if (kind == Request::Kind::status) return field("counters", reply.counters);
  field("version", reply.version);
  field("dscp", reply.dscp);
  field("vlan", reply.vlan);
  field("gateway", reply.gateway);
  field("interface", reply.interface);
  field("interface_mtu", reply.interface_mtu);
  field("key_fingerprints", reply.key_fingerprints);
  field("memory", reply.memory);
}

}  // namespace

Error version_mismatch(std::uint64_t of_library, std::uint64_t of_daemon) {
  return {Error::Kind::system,
          fmt::format("the library speaks client protocol {} and the daemon {}; install one release of both, "
                      "and restart {}",
                      of_library, of_daemon, of_library < of_daemon ? "the program" : "tagwired")};
}

std::string write_request(const Request& request) {
  Writer writer;
  writer("request", kKinds[static_cast<std::size_t>(request.kind)]);
  request_fields(writer, request);
  return writer.text();
}

Request read_request(std::string_view text) {
  const Reader reader(text);
  std::string kind;
  reader("request", kind);
  const auto* found = std::ranges::find(kKinds, kind);
  if (found == kKinds.end()) throw unreadable("asks for nothing known");
  Request request{.kind = static_cast<Request::Kind>(found - kKinds.begin())};
  request_fields(reader, request);
  return request;
}

std::string write_reply(Request::Kind kind, const Reply& reply) {
  Writer writer;
  reply_fields(writer, kind, reply);
  return writer.text();
}

std::string write_refusal(const Error& error) {
  Writer writer;
  writer("error", std::string(error.what()));
  writer("configuration", error.kind() == Error::Kind::configuration);
  writer("errno", static_cast<std::uint16_t>(error.number()));
  return writer.text();
}

Reply read_reply(Request::Kind kind, std::string_view text) {
  const Reader reader(text);
  std::string error;
  bool configuration = false;
  std::uint16_t number = 0;
  reader("error", error);
  reader("errno", number);
  reader("configuration", configuration);
  if (!error.empty())
    throw Error(configuration ? Error::Kind::configuration : Error::Kind::system, error, number);
  Reply reply;
  reply_fields(reader, kind, reply);
  return reply;
}

std::string write_farewell(std::uint32_t endpoint) {
  Writer writer;
  writer("farewell", endpoint);
  return writer.text();
}

std::optional<std::uint32_t> read_farewell(std::string_view text) {
  std::optional<std::uint32_t> endpoint;
  Reader{text}("farewell", endpoint);
  return endpoint;
}

}  // namespace tagwire::ipc
