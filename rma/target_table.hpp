// The table of exposed buffers, which decides whether a peer's RMA operation may use one.
#pragma once

#include <chrono>

#include <boost/intrusive/set.hpp>

#include "matching/posted_queue.hpp"
#include "matching/unexpected_queue.hpp"

namespace tagwire::rma {

using Time = std::chrono::steady_clock::time_point;

// An authenticated peer, for as long as one session with it lasts. The owner never reuses a number.
using PeerId = matching::Source;

// A set of these bits.
using Rights = std::uint8_t;
inline constexpr Rights kRead = 1;
inline constexpr Rights kWrite = 2;
inline constexpr Rights kAtomic = 4;
inline constexpr Rights kDurable = 8;    // its memory can be made persistent
inline constexpr Rights kVolatile = 16;  // a peer that cannot make its own copy persistent may use it

enum class TargetState : std::uint8_t {
  idle,       // not in the table
  armed,      // waiting for its one operation
  standing,   // a region, open to any number of operations
  streaming,  // claimed with `more`: the claimant's later operations join the claim
  claimed,    // open to nothing further, and waiting for the operations under way
};

struct TargetSpec {
  std::uint64_t tag = 0;
  PeerId peer = PeerId::any;
  std::uint64_t length = 0;
  Rights rights = 0;
  Time deadline = Time::max();
  TargetState state = TargetState::armed;  // or `standing`, or `streaming` for that peer
  std::uint64_t origin = 0;                // the offset that peers give for its first byte
};

// The base of an exposed buffer. The table decides who may use it; its owner moves the bytes.
class Target : matching::Posted {
 public:
  [[nodiscard]] TargetState state() const { return state_; }
  [[nodiscard]] std::uint64_t tag() const { return pattern().tag; }
  [[nodiscard]] std::uint64_t length() const { return length_; }
  [[nodiscard]] std::uint64_t origin() const { return origin_; }
  [[nodiscard]] Rights rights() const { return rights_; }
  // What would arm another like it. No operation may be under way.
  [[nodiscard]] TargetSpec spec() const {
    return {tag(), pattern().source, length_, rights_, deadline_, state_, origin_};
  }
  using Posted::order;

 private:
  friend class TargetTable;
  std::uint64_t length_ = 0;
  std::uint64_t origin_ = 0;
  Time deadline_;
  boost::intrusive::set_member_hook<boost::intrusive::optimize_size<true>> timer_;
  std::uint32_t operations_ = 0;
  Rights rights_ = 0;
  TargetState state_ = TargetState::idle;
};

// The base of an operation that asked to wait for its target.
class Waiter : matching::Unexpected {
 public:
  [[nodiscard]] bool waiting() const { return held(); }

 private:
  friend class TargetTable;
  Time deadline_;
};

struct Attempt {
  std::uint64_t tag = 0;
  PeerId peer{};
  Rights needs = 0;  // none for a `finish`, which only ends the claim
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  bool more = false;
};

// Another peer's target is `no_target`: a peer learns nothing about tags that are not its own.
enum class Refusal : std::uint8_t { none, no_target, wrong_access, out_of_bounds, wrong_level };

struct Claim {
  Target* target = nullptr;  // null when refused
  Refusal refusal = Refusal::none;
  bool first = false;  // this attempt took the target out of `armed`
};

// The use-once targets of one endpoint, or its regions. A region's tag is its key, and a single-use region
// is a target in all else.
//
// The caller presents each operation once, however often the network repeats it, and calls `release`
// when an accepted one has ended. A refused attempt changes nothing.
class TargetTable {
 public:
  // Tags that the library picks have this bit set and callers' tags have it clear, so they cannot collide.
  static constexpr std::uint64_t kPickedBit = std::uint64_t{1} << 63;

  TargetTable(std::size_t capacity, std::uint64_t hash_seed);

  void arm(Target& target, const TargetSpec& spec);

  // Joins the peer's open claim on the tag, or else claims the oldest armed target that is open to it.
  Claim claim(const Attempt& attempt);

  [[nodiscard]] const matching::PostedQueue& armed() const { return armed_; }

  // Ends one accepted operation. True when that completes the target, which then has left the table.
  bool release(Target& target);

  // Takes the target out in any state: revoked, expired, or its peer lost.
  void remove(Target& target);

  // Waiters expire in the order they came, so each deadline must be no earlier than the last.
  void wait(Waiter& waiter, std::uint64_t tag, PeerId peer, Time deadline);
  void stop_waiting(Waiter& waiter) { waiters_.erase(waiter); }

  // The oldest waiter that `target` is open to now, or null.
  Waiter* waiter_for(const Target& target);

  template <class Visit>
  void for_each_waiter(Visit visit) {
    waiters_.for_each([&](const matching::Unexpected& each) { visit(static_cast<const Waiter&>(each)); });
  }

  // Something whose deadline has passed, or null. It stays in the table until it is removed.
  Target* expired_target(Time now);
  Waiter* expired_waiter(Time now);
  [[nodiscard]] Time next_deadline() const;

 private:
  struct Earlier {
    bool operator()(const Target& a, const Target& b) const { return a.deadline_ < b.deadline_; }
  };
  using TimerHook = boost::intrusive::member_hook<Target, decltype(Target::timer_), &Target::timer_>;

  void close(Target& target);

  std::size_t steps_ = 0;  // the queues count their walks here; with whole tags those stay short
  matching::PostedQueue armed_;
  matching::PostedQueue streaming_;
  matching::UnexpectedQueue waiters_;
  boost::intrusive::multiset<Target, TimerHook, boost::intrusive::compare<Earlier>> deadlines_;
};

}  // namespace tagwire::rma
