// Matches arriving messages to posted receives, by tag and sender.
#pragma once

#include "matching/posted_queue.hpp"
#include "matching/unexpected_queue.hpp"

namespace tagwire::matching {

// A message takes the oldest receive that accepts it, wildcard or not, and a receive takes the oldest message
// that it accepts. The matcher owns no entry and never allocates.
class Matcher {
 public:
  // The capacities size the hash tables. Going past them is slower, not wrong.
  Matcher(std::size_t receives, std::size_t messages, std::uint64_t seed)
      : posted_(receives, seed), unexpected_(messages, seed) {}

  // Returns the message that `receive` matched, or null when it was posted to wait for one.
  // Here and below, `wanted` can rule out held messages that the pattern accepts.
  template <class Wanted = AnyMessage>
  Unexpected* post(Posted& receive, Pattern pattern, Wanted wanted = {}) {
    Unexpected* message = claim(pattern, wanted);
    if (message == nullptr) posted_.push(receive, pattern);
    return message;
  }

  // Takes the receive for an arriving message. On null, the caller stores the message and calls `hold`.
  Posted* arrive(Envelope message) {
    Posted* receive = posted_.find(message);
    if (receive != nullptr) posted_.erase(*receive);
    return receive;
  }

  // As `arrive` and `post` in two steps, for a receive that stays posted for several messages.
  [[nodiscard]] Posted* receive_for(Envelope message) const { return posted_.find(message); }
  void wait(Posted& receive, Pattern pattern) { posted_.push(receive, pattern); }

  void hold(Unexpected& message, Envelope envelope) { unexpected_.push(message, envelope); }

  // False when the receive had matched already.
  bool cancel(Posted& receive) {
    if (!receive.posted()) return false;
    posted_.erase(receive);
    return true;
  }

  // The message that a receive with this pattern would take.
  template <class Wanted = AnyMessage>
  [[nodiscard]] Unexpected* peek(Pattern pattern, Wanted wanted = {}) {
    return unexpected_.find(pattern, wanted);
  }

  // As `peek`, and no receive will match the message any more.
  template <class Wanted = AnyMessage>
  Unexpected* claim(Pattern pattern, Wanted wanted = {}) {
    Unexpected* message = peek(pattern, wanted);
    if (message != nullptr) unexpected_.erase(*message);
    return message;
  }

  // Forgets a message, held or claimed.
  void discard(Unexpected& message) {
    if (message.held()) unexpected_.erase(message);
  }

 private:
  PostedQueue posted_;
  UnexpectedQueue unexpected_;
};

}  // namespace tagwire::matching
