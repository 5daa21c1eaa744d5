// Converts addresses to and from text and socket addresses.
#include "engine/runtime/address.hpp"

#include <netdb.h>

#include <charconv>
#include <cstring>
#include <memory>

#include <fmt/format.h>
#include <sodium.h>

#include "engine/base/address_table.hpp"
#include "engine/base/aliases.hpp"
#include "engine/base/failure.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::runtime {
namespace {

using pmd_glue::SocketAddress;

constexpr auto kProgram = base::AddressTable::Holder::program;
constexpr std::string_view kKeyPrefix = "tagwire-public-key-1:";

// It leaves out what is before an @, which may be a secret key that was pasted by mistake.
Error bad_address(std::string_view text, std::string_view problem) {
  const std::size_t at = text.rfind('@');
  return {Error::Kind::configuration,
          fmt::format("address '{}{}': {}", at != std::string_view::npos ? "...@" : "", text.substr(at + 1),
                      problem)};
}

// Connecting a datagram socket sends nothing.
bool has_route(const addrinfo& to) {
  const pmd_glue::UniqueFd trial(socket(to.ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return connect(trial.get(), to.ai_addr, to.ai_addrlen) == 0;
}

// Of a name with both families IPv4 comes first, unless this host has no route there.
std::vector<Ip> resolve(std::string_view text, const std::string& host) {
  if (const auto numeric = Ip::parse(host)) return {*numeric};
  if (host.empty()) throw bad_address(text, "the host is missing; write HOST[:PORT]");
  if (host.find(':') != std::string::npos)
    throw bad_address(text,
                      "that is no IPv6 address; write it as fd00::2, or with a port as [fd00::2]:14791");
  const addrinfo hints{.ai_family = AF_UNSPEC, .ai_socktype = SOCK_DGRAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0)
    throw bad_address(
        text, fmt::format("the host is unknown ({}); check it, or give an IP address", gai_strerror(error)));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  const addrinfo* best = first;
  while (best != nullptr && (best->ai_family != AF_INET || !has_route(*best))) best = best->ai_next;
  if (best == nullptr) best = first;
  const auto ip_of = [](const addrinfo& each) {
    return SocketAddress::read(each.ai_addr, each.ai_addrlen).value_or(UdpAddress{}).ip;
  };
  std::vector all{ip_of(*best)};
  for (const addrinfo* each = first; each != nullptr; each = each->ai_next) {
    if (std::ranges::count(all, ip_of(*each)) == 0) all.push_back(ip_of(*each));
  }
  return all;
}

bool read_key(std::string_view text, PublicKey& key) {
  return text.starts_with(kKeyPrefix) && text.size() == kKeyPrefix.size() + (2 * key.size()) &&
         sodium_hex2bin(key.data(), key.size(), &text[kKeyPrefix.size()], 2 * key.size(), nullptr, nullptr,
                        nullptr) == 0 &&
         key != PublicKey{};
}

Address parse_address(std::string_view text) {
  const AddressText parts(text);
  std::uint16_t port = kDefaultPort;
  if (parts.port) {
    const auto [end, error] = std::from_chars(parts.port->begin(), parts.port->end(), port);
    if (error != std::errc() || end != parts.port->end() || port == 0)
      throw bad_address(text, "the port is not a number from 1 to 65535; write HOST[:PORT], or [IPv6]:PORT");
  }
  base::Host host;
  if (parts.key && !read_key(*parts.key, host.key)) {
    throw bad_address(text, fmt::format("what is before the @ is not '{}' and 64 hex digits; copy it from "
                                        "`tagwire keygen --public`",
                                        kKeyPrefix));
  }
  const std::vector<Ip> all = resolve(text, std::string(parts.host));
  base::Aliases::of_process().note(all);
  host.ip = all.front();
  return {base::number_of(host, kProgram), port};
}

std::optional<base::Host> host_of(tw_address address) {
  return address <= TW_ANY_ADDRESS ? base::AddressTable::of_process().at(tw_detail::from_c(address).ip)
                                   : std::nullopt;
}

tw_status fail_on_unknown() {
  return base::fail(TW_INVALID_ARGUMENT, "the address is unknown; get one from tw_address_parse");
}

}  // namespace

AddressText::AddressText(std::string_view text) : host(text) {
  if (const std::size_t at = host.find('@'); at != std::string_view::npos) {
    key = host.substr(0, at);
    host.remove_prefix(at + 1);
  }
  std::string_view rest;
  if (host.starts_with('[')) {
    const std::size_t end = host.find(']');
    rest = end != std::string_view::npos ? host.substr(end + 1) : host;
    if (!rest.empty() && !rest.starts_with(':'))
      throw bad_address(text, "a bracket is wrong; write [IPv6]:PORT");
    host = host.substr(1, end - 1);
  } else if (const std::size_t colon = host.find(':');
             colon != std::string_view::npos && colon == host.rfind(':')) {
    rest = host.substr(colon);
    host = host.substr(0, colon);
  }
  if (!rest.empty()) port = rest.substr(1);
}

}  // namespace tagwire::runtime

tw_status tw_address_parse(const char* text, tw_address* address) {
  using namespace tagwire;
  if (text == nullptr || address == nullptr) return base::fail_on_null();
  return base::guarded([&] {
    *address = tw_detail::to_c(runtime::parse_address(text));
    return TW_OK;
  });
}

tw_status tw_address_release(tw_address address) {
  using namespace tagwire;
  if (address <= TW_ANY_ADDRESS &&
      base::AddressTable::of_process().release(tw_detail::from_c(address).ip, runtime::kProgram))
    return TW_OK;
  return base::fail(
      TW_INVALID_ARGUMENT,
      "the program does not hold this address; release it once for each time that it was parsed");
}

tw_status tw_address_format(tw_address address, char* out, size_t size) {
  using namespace tagwire;
  if (out == nullptr) return base::fail_on_null();
  return base::guarded([&]() -> tw_status {
    const auto host = runtime::host_of(address);
    if (!host) return runtime::fail_on_unknown();
    const std::string text = (host->keyed() ? format_key(host->key) + "@" : "") +
                             UdpAddress{host->ip, tw_detail::from_c(address).port}.to_string();
    if (text.size() >= size)
      return base::fail(TW_INVALID_ARGUMENT, "the text does not fit; give TW_ADDRESS_TEXT_SIZE bytes");
    out[text.copy(out, size)] = '\0';
    return TW_OK;
  });
}

tw_address tw_address_with_port(tw_address address, uint16_t port) {
  return address - TW_ADDRESS_PORT(address) + port;
}

// The message leaves the text out, which may be a secret key that was given by mistake.
tw_status tw_key_parse(const char* text, uint8_t key[TW_PUBLIC_KEY_SIZE]) {
  using namespace tagwire;
  if (text == nullptr || key == nullptr) return base::fail_on_null();
  constexpr const char* kBlank = " \t\r\n";
  std::string_view word(text + std::strspn(text, kBlank));
  word = word.substr(0, word.find_last_not_of(kBlank) + 1);
  PublicKey read;
  if (!runtime::read_key(word, read))
    return base::fail(TW_BAD_CONFIGURATION,
                      "that is not 'tagwire-public-key-1:' and 64 hex digits; copy it from "
                      "`tagwire keygen --public`");
  std::ranges::copy(read, key);
  return TW_OK;
}

tw_status tw_key_format(const uint8_t key[TW_PUBLIC_KEY_SIZE], char* out, size_t size) {
  using namespace tagwire;
  static_assert(TW_KEY_TEXT_SIZE == runtime::kKeyPrefix.size() + (2 * sizeof(PublicKey)) + 1);
  if (key == nullptr || out == nullptr) return base::fail_on_null();
  if (size < TW_KEY_TEXT_SIZE)
    return base::fail(TW_INVALID_ARGUMENT, "the text does not fit; give TW_KEY_TEXT_SIZE bytes");
  const std::size_t start = runtime::kKeyPrefix.copy(out, size);
  sodium_bin2hex(out + start, size - start, key, TW_PUBLIC_KEY_SIZE);
  return TW_OK;
}

tw_status tw_address_from_socket(const struct sockaddr* socket_address, size_t size, tw_address* address) {
  using namespace tagwire;
  if (socket_address == nullptr || address == nullptr) return base::fail_on_null();
  return base::guarded([&]() -> tw_status {
    const auto read = pmd_glue::SocketAddress::read(socket_address, size);
    if (!read)
      return base::fail(TW_INVALID_ARGUMENT,
                        "that is no socket address; give a sockaddr_in or a sockaddr_in6");
    *address = TW_ADDRESS_IPV4(base::number_of({read->ip}, runtime::kProgram), read->port);
    return TW_OK;
  });
}

tw_status tw_address_to_socket(tw_address address, struct sockaddr_storage* socket_address) {
  using namespace tagwire;
  if (socket_address == nullptr) return base::fail_on_null();
  const auto host = runtime::host_of(address);
  if (!host) return runtime::fail_on_unknown();
  const auto written = pmd_glue::SocketAddress::of({host->ip, tw_detail::from_c(address).port});
  *socket_address = {};
  std::memcpy(socket_address, &written, written.size());
  return TW_OK;
}
