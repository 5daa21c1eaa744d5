// Matches arriving messages to posted receives, by tag and sender.
#pragma once

#include "matching/posted_queue.hpp"
#include "matching/unexpected_queue.hpp"

namespace tagwire::matching {

// A message takes the oldest receive that accepts it, wildcard or not, and a receive takes the oldest message
// that it accepts. The matcher owns no receive or message.
class Matcher {
 public:
  // The capacities size the hash tables. Going past them is slower, not wrong. A search that has to walk a
  // list adds its length to `steps`, so that the owner can let other work go first.
  Matcher(std::size_t receives, std::size_t messages, std::uint64_t seed, std::size_t& steps)
      : posted_(receives, seed), unexpected_(messages, seed), steps_(steps) {}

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
    Posted* receive = posted_.find(message, steps_);
    if (receive != nullptr) posted_.erase(*receive);
    return receive;
  }

  [[nodiscard]] const PostedQueue& posted() const { return posted_; }

  // Whether an arriving message may have to walk a list of receives.
  [[nodiscard]] bool walks() const { return posted_.walks(); }
  // Does that walk, and is false if the steps reach `limit` first. The next call for it goes on from there.
  bool prepare_arrival(Envelope message, std::size_t limit) {
    return posted_.prepare(message, steps_, limit);
  }

  // As `arrive` and `post` in two steps, for a receive that stays posted for several messages.
  [[nodiscard]] Posted* receive_for(Envelope message) const { return posted_.find(message, steps_); }
  void wait(Posted& receive, Pattern pattern) { posted_.push(receive, pattern); }

  void hold(Unexpected& message, Envelope envelope) { unexpected_.push(message, envelope); }
  // Gives a held message another record, which keeps its place in the order.
  void replace(Unexpected& held, Unexpected& successor) { unexpected_.replace(held, successor); }

  template <class Visit>
  void for_each_held(Visit visit) {
    unexpected_.for_each(visit);
  }

  // False when the receive had matched already.
  bool cancel(Posted& receive) {
    if (!receive.posted()) return false;
    posted_.erase(receive);
    return true;
  }

  // The message that a receive with this pattern would take.
  template <class Wanted = AnyMessage>
  [[nodiscard]] Unexpected* peek(Pattern pattern, Wanted wanted = {}) {
    return unexpected_.find(pattern, wanted, steps_);
  }
  // Does the slow part of such a search, until the steps reach `limit`. A later call goes on from there.
  void prepare(Pattern pattern, std::size_t limit) { unexpected_.prepare(pattern, steps_, limit); }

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
  std::size_t& steps_;
};

}  // namespace tagwire::matching
