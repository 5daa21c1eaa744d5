// What every_call.cpp is written with: checks that name their line, and endpoints whose completions are kept.
#pragma once

#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <iostream>
#include <list>
#include <optional>
#include <source_location>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

#include <tagwire/tagwire.hpp>

// Names in this namespace hide any that a later Tagwire adds.
namespace compat {

using namespace std::chrono_literals;
using namespace tagwire;
using Clock = std::chrono::steady_clock;
using Line = std::source_location;

constexpr std::uint32_t kLoopback = 0x7f000001;
constexpr std::chrono::milliseconds kPatience = 30s;

// A failure ends the process at once, since unwinding would free buffers that operations still use.
inline void require(bool holds, const std::string& problem = "a check failed", Line at = Line::current()) {
  if (holds) return;
  std::cerr << at.file_name() << ':' << at.line() << ": " << problem << '\n';
  std::_Exit(1);
}

inline void post(const Operation& posted, Line at = Line::current()) {
  require(posted && posted.status() == Status::ok, "refused as " + std::string(name(posted.status())), at);
}

template <class Posted>
Posted accepted(Posted posted, Line at = Line::current()) {
  post(posted, at);
  return posted;
}

template <class Call>
void require_error(Error::Kind kind, std::string_view words, Call call, Line at = Line::current()) {
  try {
    call();
  } catch (const Error& error) {
    const std::string what = error.what();
    return require(error.kind() == kind && what.find(words) != std::string::npos, "wrong error: " + what, at);
  }
  require(false, "nothing was thrown", at);
}

// Every field but the peer's identity, which differs from run to run.
inline std::string fields_of(const Completion& done) {
  std::ostringstream text;
  text << "context=" << done.context << " kind=" << static_cast<int>(done.kind)
       << " status=" << static_cast<int>(done.status) << " effect=" << static_cast<int>(done.effect)
       << " access=" << static_cast<int>(done.access) << " code=" << done.code
       << " peer=" << done.peer.address().to_string() << " tag=" << static_cast<std::uint64_t>(done.tag)
       << " length=" << done.length << " offset=" << done.offset
       << " immediate=" << (done.immediate ? std::to_string(*done.immediate) : "none");
  return text.str();
}

inline std::span<const std::byte> bytes_of(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

inline bool readable(int descriptor, std::chrono::milliseconds timeout) {
  pollfd entry{descriptor, POLLIN, 0};
  return poll(&entry, 1, static_cast<int>(timeout.count())) == 1;
}

// A kernel socket on a free port of the loopback. It answers nothing.
class Socket {
 public:
  explicit Socket(int type) : descriptor_(socket(AF_INET, type, 0)) {
    sockaddr_in own{.sin_family = AF_INET, .sin_addr = {htonl(kLoopback)}};
    socklen_t size = sizeof own;
    require(bind(descriptor_, reinterpret_cast<sockaddr*>(&own), size) == 0 &&
            getsockname(descriptor_, reinterpret_cast<sockaddr*>(&own), &size) == 0);
    address_ = {.ip = kLoopback, .port = ntohs(own.sin_port)};
  }
  Socket(const Socket&) = delete;
  Socket& operator=(const Socket&) = delete;
  ~Socket() { close(descriptor_); }

  [[nodiscard]] int descriptor() const { return descriptor_; }
  [[nodiscard]] Address address() const { return address_; }

 private:
  int descriptor_;
  Address address_;
};

// An endpoint, with the completions that it has given and that no check has taken yet.
struct Side {
  Endpoint endpoint;
  Peer peer{endpoint.address()};
  std::vector<Completion> kept{};

  Endpoint* operator->() { return &endpoint; }
};

// A server and a client, each on a node of its own. A scene outlives the buffers of the check that uses it,
// so the check must see every operation on them end.
class Scene {
  std::list<Side> sides_;

 public:
  Scene(Node servers, Node clients)
      : server_node(std::move(servers)),
        client_node(std::move(clients)),
        server(add(server_node)),
        client(add(client_node)) {}

  Side& add(Node& node, const EndpointOptions& options = {.linger = 0s}) {
    return sides_.emplace_back(Side{node.endpoint(options)});
  }

  // Polls every endpoint until the condition holds.
  template <class Condition>
  void until(Condition condition, Line at = Line::current()) {
    for (const auto give_up = Clock::now() + kPatience; !condition();) {
      require(Clock::now() < give_up, "it did not happen in time", at);
      for (Side& side : sides_) {
        std::array<Completion, 3> batch;
        const std::size_t count = side->wait(batch, 100us);
        side.kept.insert(side.kept.end(), batch.begin(), batch.begin() + static_cast<std::ptrdiff_t>(count));
      }
    }
  }

  // Takes the oldest completion with this context.
  Completion next(Side& side, std::uint64_t context, Line at = Line::current()) {
    const auto find = [&] { return std::ranges::find(side.kept, context, &Completion::context); };
    until([&] { return find() != side.kept.end(); }, at);
    const Completion done = *find();
    side.kept.erase(find());
    return done;
  }

  // The same, and compares every field.
  Completion expect(Side& side, const Completion& wanted, Line at = Line::current()) {
    const Completion done = next(side, wanted.context, at);
    require(fields_of(done) == fields_of(wanted), fields_of(done) + ", and not " + fields_of(wanted), at);
    return done;
  }

  // With cores or a daemon, a refusal may come as the operation's completion.
  void ends(Side& side, const Operation& posted, std::uint64_t context, Status wanted = Status::ok,
            Line at = Line::current()) {
    const Status status = posted ? next(side, context, at).status : posted.status();
    require(status == wanted, "it ended as " + std::string(name(status)), at);
  }

  // A message from the server to the client. Afterwards the server's engine has seen its earlier calls.
  void settle(Line at = Line::current()) {
    constexpr std::uint64_t kOwn = 0x5e771e;
    const Operation receive = client->receive(Tag{kOwn}, Buffers(), {.context = kOwn});
    ends(server, server->send(client.peer, Tag{kOwn}, {}, {.level = Level::visible, .context = kOwn}), kOwn,
         Status::ok, at);
    ends(client, receive, kOwn, Status::ok, at);
  }

  void require_no_other_completion(Line at = Line::current()) {
    for (const Side& side : sides_)
      if (!side.kept.empty()) require(false, "an extra completion: " + fields_of(side.kept.front()), at);
  }

  Node server_node;
  Node client_node;
  Side& server;
  Side& client;
};

}  // namespace compat
