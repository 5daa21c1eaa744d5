// Sends a volume's commands, and after an interruption resumes, replays the log and repeats them.
#include "apps/volume/client.hpp"

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;
using service::Clock;

constexpr auto kExpiryPeriod = 50ms;
// The longest that a change stays in the log.
constexpr auto kFlushDelay = 5s;
constexpr auto kPingDelay = 1s;

Access access_for(Verb verb) {
  if (verb == Verb::write) return Access::read;
  return verb == Verb::read || gets_description(verb) ? Access::write : Access::finish;
}

}  // namespace

Client::Client(Node& node, const Options& options, Log log)
    : options_(options),
      log_(std::move(log)),
      caller_(endpoint_, service::kVolume, options.server, slots_.size(),
              [this](const std::string& reason) { log_("I/O waits, because " + reason); }),
      endpoint_(node.endpoint({.max_operations = 4096, .max_peers = 16})) {
  for (std::vector<Slot*>* list : {&free_, &waiting_, &sent_}) list->reserve(slots_.size());
  results_.reserve(kDepth);
  for (Slot& slot : slots_) free_.push_back(&slot);
  const auto give_up = now_ + options.timeout;
  const auto must_stop = [&] {
    return now_ > give_up || (description_.size == 0 && caller_.cause() != service::Caller::Cause::restart);
  };
  const auto require = [&](bool holds) {
    if (!holds) throw failure(caller_.trouble().empty() ? explain({Problem::timed_out}) : caller_.trouble());
  };
  turn_until([&] { return description_.size != 0 || must_stop(); });
  require(description_.size != 0);
  if (description_.read_only != 0) options_.role = Role::reader;
  if (read_only()) return;
  if (const std::string objection = objection_to_taking(); !objection.empty()) throw failure(objection);
  unflushed_.emplace(node);
  if (description_.writer_is != Description::Writer::none) return;
  claim({});
  turn_until([&] { return !claim_ || must_stop(); });
  require(!claim_);
  if (!refusal_.empty()) throw failure(refusal_);
}

Error Client::failure(const std::string& problem) const {
  return {Error::Kind::system, fmt::format("volume {}: {}", options_.server.to_string(), problem)};
}

template <class Condition>
void Client::turn_until(Condition done) {
  service::Waiter waiter(endpoint_, {});
  for (bool worked = turn(); !done(); worked = turn()) {
    if (waiter.should_sleep(worked)) waiter.sleep();
  }
}

void Client::detach() {
  if (!is_writer()) return;
  if (claim_) {
    claim_.reset();
    caller_.interrupt("");
  }
  submit({.verb = Verb::detach});
  // With nothing to flush, a server that is away is not worth the whole time-out.
  if (unflushed_->empty()) waiting_.back()->deadline = now_ + 2s;
  turn_until([this] { return open_ == 0; });
  if (const Fault fault = results_.back().fault; fenced() || (fault && !unflushed_->empty()))
    throw failure((unflushed_->empty() ? "" : "its last writes may not be durable: ") + explain(fault));
}

Client::Slot& Client::take_slot(const Request& request, bool own) {
  Slot& slot = *free_.back();
  free_.pop_back();
  slot.request = request;
  slot.data.clear();
  if (gets_description(request.verb)) slot.data.push_back(std::as_writable_bytes(std::span(&answer_, 1)));
  slot.own = own;
  slot.order = ++last_order_;
  slot.deadline = now_ + options_.timeout;
  return slot;
}

void Client::submit(const Command& command) {
  Slot& slot = take_slot(
      {.verb = command.verb, .flags = command.flags, .length = command.length, .offset = command.offset},
      /*own=*/false);
  slot.data.assign(command.data.begin(), command.data.end());
  slot.context = command.context;
  waiting_.push_back(&slot);
  ++open_;
}

bool Client::turn() {
  results_.clear();
  if (is(State::ready)) send_waiting();
  std::array<Completion, 64> batch;
  const std::size_t count = endpoint_.poll(batch);
  now_ = Clock::now();
  for (const Completion& done : std::span(batch).first(count)) {
    if (const auto answer = caller_.take(done)) on_answer(*answer);
  }
  if (now_ >= next_expiry_check_ || fenced()) expire();

  const State before = state_;
  if (!fenced() && caller_.should_greet(now_)) {
    greet(is_writer() && !claim_ ? Verb::resume : Verb::describe);
  }
  if (is(State::replaying)) replay();
  if (is(State::ready) && is_writer()) flush_or_ping();
  return count > 0 || !results_.empty() || state_ != before;
}

// A request that the server gets late names a target that is gone by then, and an epoch that ends before the
// command is repeated.
void Client::send(Slot& slot) {
  if (!greets(slot.request.verb)) slot.request.ticket = description_.epoch;
  slot.log_end = unflushed_ ? unflushed_->end() : 0;
  const Buffers buffers(std::span(slot.data.data(), slot.data.size()));
  if (!caller_.call(&slot - slots_.data(), slot.request, buffers, access_for(slot.request.verb)))
    return repeat_later(slot);
  sent_.push_back(&slot);
}

// A change that has to wait holds back the later changes, but no read or flush.
void Client::send_waiting() {
  bool changes_wait = false;
  for (auto next = waiting_.begin(); next != waiting_.end() && is(State::ready);) {
    Slot& slot = **next;
    if (changes_data(slot.request.verb) && is_writer() && (changes_wait || !may_send(slot.request))) {
      changes_wait = true;
      ++next;
      continue;
    }
    next = waiting_.erase(next);
    send(slot);
  }
}

bool Client::may_send(const Request& change) const {
  std::size_t bytes = ReplayLog::bytes_of(change);
  for (const Slot* slot : sent_) {
    const Request& other = slot->request;
    if (!changes_data(other.verb)) continue;
    if (other.offset < change.offset + change.length && change.offset < other.offset + other.length)
      return false;
    bytes += ReplayLog::bytes_of(other);
  }
  return unflushed_->has_room(sent_.size() + 1, bytes);
}

void Client::replay() {
  while (is(State::replaying) && !to_replay_.empty() && sent_.size() < kOwnSlots) {
    Slot& slot = take_slot(to_replay_.back().request, /*own=*/true);
    for (const std::span<std::byte> piece : unflushed_->data_of(to_replay_.back())) {
      if (!piece.empty()) slot.data.push_back(piece);
    }
    to_replay_.pop_back();
    send(slot);
  }
  if (!is(State::replaying) || !sent_.empty()) return;
  state_ = State::ready;
  if (caller_.resume()) log_("I/O goes on");
}

// A flush starts when the log is half full, so that writes go on meanwhile. A ping tells the volume's
// progress, and lets an idle writer find out that the server has restarted, or that it has been fenced.
void Client::flush_or_ping() {
  const bool flushes =
      now_ >= flush_by_ || !unflushed_->has_room(ReplayLog::kEntries / 2, ReplayLog::kBytes / 2);
  if (flushing_or_pinging_ || (!flushes && now_ < ping_at_)) return;
  flushing_or_pinging_ = true;
  if (!flushes) ping_at_ = now_ + kPingDelay;
  send(take_slot({.verb = flushes ? Verb::flush : Verb::ping}, /*own=*/true));
}

void Client::time_out_now() {
  for (Slot& slot : slots_) {
    if (!slot.own) slot.deadline = now_;
  }
}

// A command that has been sent is first taken back, and the epoch with it, so that it cannot land later.
void Client::expire() {
  next_expiry_check_ = now_ + kExpiryPeriod;
  const auto late = [this](const Slot* slot) { return slot->deadline <= now_; };
  if (std::ranges::any_of(sent_, late)) caller_.interrupt(explain({Problem::timed_out}));
  std::erase_if(waiting_, [&](Slot* slot) {
    if (!fenced() && !late(slot)) return false;
    end(*slot, {fenced() ? Problem::fenced : Problem::timed_out});
    return true;
  });
}

void Client::on_answer(const service::Caller::Answer& answer) {
  Slot& slot = slots_[answer.slot];
  std::erase(sent_, &slot);
  if (!answer.given) return repeat_later(slot);
  if (answer.code != 0) return on_answer(slot, Fault::from_code(answer.code));
  const std::size_t length = gets_description(slot.request.verb) ? sizeof answer_
                             : slot.data.empty()                 ? 0
                                                                 : slot.request.length;
  on_answer(slot, {answer.length == length ? Problem::none : Problem::bad_request});
}

void Client::on_answer(Slot& slot, Fault fault) {
  const Request& request = slot.request;
  if (fault && (slot.own || fault.problem == Problem::old_epoch || fault.problem == Problem::busy)) {
    repeat_later(slot);
    // Only the next greeting tells why an epoch has ended.
    caller_.interrupt(fault.problem == Problem::old_epoch ? "" : explain(fault));
    if (fault.problem != Problem::old_epoch) caller_.back_off();
    return;
  }
  if (request.verb == Verb::ping) past_.progress = answer_.progress;
  if (!fault && changes_data(request.verb)) past_.author = past_.writer;
  // A durable change covers the log as a flush does. What is left there cannot overlap it.
  if (!fault && (request.verb == Verb::flush || request.verb == Verb::detach ||
                 (request.flags & Request::kDurable) != 0)) {
    unflushed_->trim(slot.log_end);
    flush_by_ = unflushed_->empty() ? Clock::time_point::max() : now_ + kFlushDelay;
  } else if (!fault && !slot.own && changes_data(request.verb)) {
    unflushed_->add(request, std::span(slot.data.data(), slot.data.size()));
    flush_by_ = std::min(flush_by_, now_ + kFlushDelay);
  }
  const Verb verb = request.verb;
  end(slot, fault);
  if (greets(verb) && is(State::greeting)) on_description(verb);
}

void Client::repeat_later(Slot& slot) {
  if (slot.own) return end(slot, {});
  waiting_.insert(std::ranges::upper_bound(waiting_, slot.order, {}, &Slot::order), &slot);
}

void Client::end(Slot& slot, Fault fault) {
  free_.push_back(&slot);
  if (slot.own) {
    flushing_or_pinging_ &= slot.request.verb != Verb::flush && slot.request.verb != Verb::ping;
    return;
  }
  results_.push_back({slot.context, fault});
  --open_;
}

}  // namespace tagwire::volume
