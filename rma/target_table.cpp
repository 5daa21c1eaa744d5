// Arms, claims, releases and expires targets, and queues the operations that wait for one.
#include "rma/target_table.hpp"

#include <cassert>

namespace tagwire::rma {

TargetTable::TargetTable(std::size_t capacity, std::uint64_t hash_seed)
    : armed_(capacity, hash_seed), streaming_(capacity, hash_seed), waiters_(capacity, hash_seed) {}

void TargetTable::arm(Target& target, const TargetSpec& spec) {
  assert(target.state_ == TargetState::idle);
  target.length_ = spec.length;
  target.origin_ = spec.origin;
  target.rights_ = spec.rights;
  target.deadline_ = spec.deadline;
  target.operations_ = 0;
  target.state_ = spec.state;
  (spec.state == TargetState::streaming ? streaming_ : armed_)
      .push(target, {.tag = spec.tag, .source = spec.peer});
  // Most programs use one timeout, so the hint makes this constant time.
  if (spec.deadline != Time::max()) deadlines_.insert(deadlines_.end(), target);
}

Claim TargetTable::claim(const Attempt& attempt) {
  const matching::Envelope envelope{attempt.tag, attempt.peer};
  matching::Posted* found = streaming_.find(envelope, steps_);
  if (found == nullptr) found = armed_.find(envelope, steps_);
  if (found == nullptr) return {.refusal = Refusal::no_target};

  auto& target = static_cast<Target&>(*found);
  if (const int lacking = attempt.needs & ~target.rights_; lacking != 0)
    return {.refusal =
                (lacking & ~(kDurable | kVolatile)) != 0 ? Refusal::wrong_access : Refusal::wrong_level};
  // An offset below the origin wraps around to one that is past the end.
  const std::uint64_t offset = attempt.offset - target.origin_;
  if (offset > target.length_ || attempt.length > target.length_ - offset)
    return {.refusal = Refusal::out_of_bounds};

  if (target.state_ == TargetState::standing) return {.target = &target};
  const bool first = target.state_ == TargetState::armed;
  ++target.operations_;
  close(target);
  if (attempt.more) {
    target.state_ = TargetState::streaming;
    streaming_.push(target, {.tag = attempt.tag, .source = attempt.peer});
  }
  return {.target = &target, .first = first};
}

bool TargetTable::release(Target& target) {
  if (target.state_ == TargetState::standing) return false;
  assert(target.operations_ > 0);
  if (--target.operations_ > 0 || target.state_ != TargetState::claimed) return false;
  remove(target);
  return true;
}

void TargetTable::remove(Target& target) {
  close(target);
  if (target.timer_.is_linked()) deadlines_.erase(deadlines_.iterator_to(target));
  target.state_ = TargetState::idle;
}

void TargetTable::close(Target& target) {
  if (target.state_ == TargetState::armed || target.state_ == TargetState::standing) armed_.erase(target);
  if (target.state_ == TargetState::streaming) streaming_.erase(target);
  target.state_ = TargetState::claimed;
}

void TargetTable::wait(Waiter& waiter, std::uint64_t tag, PeerId peer, Time deadline) {
  waiter.deadline_ = deadline;
  waiters_.push(waiter, {tag, peer});
}

Waiter* TargetTable::waiter_for(const Target& target) {
  return target.posted()
             ? static_cast<Waiter*>(waiters_.find(target.pattern(), matching::AnyMessage(), steps_))
             : nullptr;
}

Target* TargetTable::expired_target(Time now) {
  return !deadlines_.empty() && deadlines_.begin()->deadline_ <= now ? &*deadlines_.begin() : nullptr;
}

Waiter* TargetTable::expired_waiter(Time now) {
  auto* waiter = static_cast<Waiter*>(waiters_.oldest());
  return waiter != nullptr && waiter->deadline_ <= now ? waiter : nullptr;
}

Time TargetTable::next_deadline() const {
  const auto* waiter = static_cast<const Waiter*>(waiters_.oldest());
  return std::min(deadlines_.empty() ? Time::max() : deadlines_.begin()->deadline_,
                  waiter == nullptr ? Time::max() : waiter->deadline_);
}

}  // namespace tagwire::rma
