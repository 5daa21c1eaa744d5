// The endpoints of one shard, and which of them have work to do.
#pragma once

#include <memory>
#include <vector>

#include "engine/protocol/engine.hpp"
#include "pmd_glue/link.hpp"

namespace tagwire::runtime {

// Whoever posts an endpoint's work, if the core has to look for that work.
class Caller {
 public:
  // Asked at each review that finds the endpoint idle.
  virtual bool may_rest() = 0;

 protected:
  ~Caller() = default;
};

// An endpoint's protocol and its port.
struct Attachment {
  [[nodiscard]] std::uint32_t key() const { return share.key(port); }

  std::unique_ptr<protocol::Engine> engine;
  std::unique_ptr<pmd_glue::Binding> binding;
  std::uint16_t port = 0;
  Share share{};
  Caller* caller = nullptr;
  std::uint32_t flushes = 0;  // under way
  std::uint64_t serial = 0;   // never reused, as a port is
  bool internal = false;      // the daemon's own, which is left out where endpoints are counted or listed
  bool awake = false;
  bool used = false;  // since the last review
  Time due{};         // its next deadline, while it rests
};

// A turn visits only the endpoints that are awake, so one that has nothing to do costs the others nothing.
// Whoever is about to use an engine wakes its endpoint first.
class EndpointTable {
 public:
  void add(Attachment& attachment) {
    attachment.serial = ++last_serial_;
    all_.insert(std::ranges::lower_bound(all_, attachment.key(), {}, &Attachment::key), &attachment);
    awake_.reserve(all_.size());
  }
  void remove(Attachment& attachment) {
    std::erase(all_, &attachment);
    std::erase(awake_, &attachment);
  }

  [[nodiscard]] const std::vector<Attachment*>& all() const { return all_; }
  [[nodiscard]] const std::vector<Attachment*>& awake() const { return awake_; }
  // Its members, of which there is usually one.
  [[nodiscard]] auto on(std::uint16_t port) const {
    return std::ranges::equal_range(all_, port, {}, &Attachment::port);
  }
  // Any of those.
  [[nodiscard]] Attachment* find(std::uint16_t port) const {
    if (!awake_.empty() && awake_.front()->port == port) return awake_.front();
    const auto found = std::ranges::lower_bound(all_, port, {}, &Attachment::port);
    return found != all_.end() && (*found)->port == port ? *found : nullptr;
  }

  // True if it was resting, and so has not been told the time.
  bool wake(Attachment& attachment) {
    attachment.used = true;
    if (attachment.awake) return false;
    attachment.awake = true;
    awake_.push_back(&attachment);
    return true;
  }

  // When the first of those that rest must be woken.
  [[nodiscard]] Time next_due() const { return next_due_; }
  // Call in each turn, before the cores are told the time.
  void review(Time now) {
    if (now >= std::min(next_review_, next_due_)) [[unlikely]]
      rest_and_wake(now);
  }

 private:
  static constexpr std::chrono::milliseconds kPeriod{2};

  void rest_and_wake(Time now) {
    next_review_ = now + kPeriod;
    std::erase_if(awake_, [&](Attachment* each) {
      const protocol::Engine& engine = *each->engine;
      each->due = engine.next_deadline();
      each->awake = std::exchange(each->used, false) || each->flushes > 0 || engine.wants_flush() ||
                    engine.wants_to_transmit(protocol::Engine::Urge::can_wait) || each->due <= next_review_ ||
                    (each->caller != nullptr && !each->caller->may_rest());
      if (!each->awake) next_due_ = std::min(next_due_, each->due);
      return !each->awake;
    });
    if (next_due_ > now) return;
    next_due_ = kNever;
    for (Attachment* each : all_) {
      if (each->awake) continue;
      // Those that are due soon come along, which bounds how often all are looked at.
      each->due <= next_review_ ? static_cast<void>(wake(*each))
                                : static_cast<void>(next_due_ = std::min(next_due_, each->due));
    }
  }

  std::vector<Attachment*> all_;  // by port and member
  std::vector<Attachment*> awake_;
  std::uint64_t last_serial_ = 0;
  Time next_review_;
  Time next_due_ = kNever;
};

}  // namespace tagwire::runtime
