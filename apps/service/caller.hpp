// A client's way to one server: its requests, their answers, and interruptions.
#pragma once

#include <vector>

#include "apps/service/protocol.hpp"

namespace tagwire::service {

// Whatever goes wrong on the way to the server has one remedy. The caller is interrupted, and takes back all
// its buffers. After a pause its owner greets the server again, and repeats what has got no answer.
//
// Several callers may share an endpoint, and one may use several. Their node must reattach.
class Caller {
 public:
  // Of an interruption. Until the server has been met, it decides whether waiting can help.
  enum class Cause : std::uint8_t { restart, silence, refusal };

  struct Answer {
    std::size_t slot = 0;
    bool given = false;      // if not, the caller is interrupted
    std::uint32_t code = 0;  // of the server's `Fault`
    std::uint64_t length = 0;
    std::uint64_t immediate = 0;
  };

  // `number` tells the callers of one endpoint apart. Once the server has been met, `on_trouble` gets each
  // new reason for an interruption.
  Caller(const Service& service, Address server, std::size_t slots, Log on_trouble, std::uint32_t number = 0);

  // Opens the buffers to the server, and sends the request, which is copied. If it returns true, exactly one
  // `Answer` follows for the slot. Otherwise the caller is interrupted.
  template <class Request>
  bool call(Endpoint& endpoint, std::size_t slot, Request request, Buffers buffers, Access access) {
    if (!expose(endpoint, slot, buffers, access)) return false;
    request.target = targets_[slot].target.tag();
    send(endpoint, std::as_bytes(std::span(&request, 1)));
    return true;
  }
  // Give it every completion.
  std::optional<Answer> take(const Completion& done);

  void interrupt(const std::string& reason, Cause cause = Cause::refusal);
  // Puts the next greeting off, after a refusal that is not likely to pass at once.
  void back_off();
  // True once for each interruption, when it is time to greet the server.
  bool should_greet(Clock::time_point now);
  // The server has answered the greeting. Returns whether there had been trouble.
  bool resume();

  [[nodiscard]] bool interrupted() const { return interrupted_; }
  [[nodiscard]] bool has_met() const { return has_met_; }
  // Of the last endpoint that has taken a request, or 0. It is the same at each of its addresses.
  [[nodiscard]] std::uint64_t identity() const { return identity_; }
  // Why the server is away, or nothing.
  [[nodiscard]] const std::string& trouble() const { return trouble_; }
  [[nodiscard]] Cause cause() const { return cause_; }
  // Requests whose `Answer` has yet to come.
  [[nodiscard]] std::size_t open() const { return open_; }

 private:
  struct Exposed {
    Target target;
    Endpoint* endpoint = nullptr;
  };

  bool expose(Endpoint& endpoint, std::size_t slot, Buffers buffers, Access access);
  void send(Endpoint& endpoint, std::span<const std::byte> request);
  void interrupt(Status status);

  Service service_;
  Peer server_;
  Log on_trouble_;
  std::uint64_t first_context_;
  std::vector<Exposed> targets_;  // by slot
  std::size_t open_ = 0;
  std::vector<std::byte> first_greeting_;
  std::uint64_t identity_ = 0;
  bool has_met_ = false;
  bool interrupted_ = true;
  std::string trouble_;
  Cause cause_ = Cause::restart;
  Clock::time_point next_greeting_;
};

}  // namespace tagwire::service
