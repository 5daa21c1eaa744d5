// Sends a volume's commands, and after an interruption resumes, replays the log and repeats them.
#include "apps/volume/client.hpp"

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;
using service::Clock;

constexpr auto kPause = 100ms;
// Just above the peer timeout, which names the other causes.
constexpr auto kGreetingTimeout = 11s;
// After a refusal, which is not likely to pass as soon.
constexpr auto kLongPause = 1s;
// The longest that a change stays in the log, and that an idle writer goes without a word from the server.
constexpr auto kFlushDelay = 5s;
// For sends, whose failure shows in their targets, except that of an attachment.
constexpr std::uint64_t kGreetingContext = 1;

Access access_for(Verb verb) {
  if (verb == Verb::write) return Access::read;
  return verb == Verb::read || attaches(verb) ? Access::write : Access::finish;
}

}  // namespace

Client::Client(Node& node, const Options& options, Log log)
    : options_(options),
      log_(std::move(log)),
      writer_(options.read_only ? 0 : new_ticket()),
      endpoint_(node.endpoint({.max_operations = 4096, .max_peers = 16})) {
  if (!options.read_only) unflushed_.emplace(node);
  for (std::vector<Slot*>* list : {&free_, &waiting_, &sent_}) list->reserve(slots_.size());
  results_.reserve(kDepth);
  for (Slot& slot : slots_) free_.push_back(&slot);
  const auto give_up = now_ + options.timeout;
  turn_until([&] { return description_.size != 0 || !trouble_passes_ || now_ > give_up; });
  if (description_.size == 0) throw failure(trouble_.empty() ? explain({Problem::timed_out}) : trouble_);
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
  if (read_only() || in_doubt_) return;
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
  in_doubt_ = false;
  waiting_.push_back(&slot);
  ++open_;
}

bool Client::turn() {
  results_.clear();
  if (state_ == State::ready) send_waiting();
  std::array<Completion, 64> batch;
  const std::size_t count = endpoint_.poll(batch);
  now_ = Clock::now();
  for (const Completion& done : std::span(batch).first(count)) on_completion(done);
  if (now_ >= next_expiry_check_ || fenced()) expire();

  const State before = state_;
  if (state_ == State::interrupted && sent_.empty() && now_ >= next_attempt_) {
    state_ = State::attaching;
    Slot& slot = take_slot({.verb = description_.size == 0 ? Verb::attach : Verb::resume}, /*own=*/true);
    slot.data.push_back(std::as_writable_bytes(std::span(&answer_, 1)));
    send(slot);
  }
  if (state_ == State::replaying) replay();
  if (state_ == State::ready && !read_only()) flush_or_ping();
  return count > 0 || !results_.empty() || state_ != before;
}

// The request is copied by the call. A copy that the server gets late names a target that is gone by then,
// and an epoch that ends before the command is repeated.
void Client::send(Slot& slot) {
  const Peer server(options_.server);
  Request& request = slot.request;
  slot.target = endpoint_.expose(Buffers(std::span(slot.data.data(), slot.data.size())),
                                 {.peer = server,
                                  .access = access_for(request.verb),
                                  .context = static_cast<std::uint64_t>(&slot - slots_.data())});
  Status status = slot.target.status();
  if (slot.target) {
    sent_.push_back(&slot);
    slot.log_end = unflushed_ ? unflushed_->end() : 0;
    request.target = slot.target.tag();
    request.ticket = state_ == State::attaching ? writer_ : description_.epoch;
    const SendOptions copied{.level = Level::reusable};
    const SendOptions greeting{
        .level = Level::visible, .context = kGreetingContext, .timeout = kGreetingTimeout};
    // Until the first attachment, the slots hold nothing but that request.
    status =
        endpoint_
            .send(server, kRequestTag, std::span(&request, 1), description_.size == 0 ? greeting : copied)
            .status();
  } else {
    repeat_later(slot);
  }
  if (status != Status::ok) interrupt(status);
}

// A change that has to wait holds back the later changes, but no read or flush.
void Client::send_waiting() {
  bool changes_wait = false;
  for (auto next = waiting_.begin(); next != waiting_.end() && state_ == State::ready;) {
    Slot& slot = **next;
    if (changes_data(slot.request.verb) && !read_only() && (changes_wait || !may_send(slot.request))) {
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
  while (state_ == State::replaying && !to_replay_.empty() && sent_.size() < kOwnSlots) {
    Slot& slot = take_slot(to_replay_.back().request, /*own=*/true);
    for (const std::span<std::byte> piece : unflushed_->data_of(to_replay_.back())) {
      if (!piece.empty()) slot.data.push_back(piece);
    }
    to_replay_.pop_back();
    send(slot);
  }
  if (state_ != State::replaying || !sent_.empty()) return;
  state_ = State::ready;
  if (!std::exchange(trouble_, {}).empty()) log_("I/O goes on");
}

// A flush starts when the log is half full, so that writes go on meanwhile. A ping lets an idle writer find
// out that the server has restarted, or that it has been fenced.
void Client::flush_or_ping() {
  const bool flushes = !in_doubt_ && (now_ >= flush_by_ ||
                                      !unflushed_->has_room(ReplayLog::kEntries / 2, ReplayLog::kBytes / 2));
  if (flushing_or_pinging_ || (!flushes && now_ < ping_at_)) return;
  flushing_or_pinging_ = true;
  send(take_slot({.verb = flushes ? Verb::flush : Verb::ping}, /*own=*/true));
}

void Client::time_out_now() {
  for (Slot& slot : slots_) {
    if (!slot.own) slot.deadline = now_;
  }
}

// A command that has been sent is first taken back, and the epoch with it, so that it cannot land later.
void Client::expire() {
  next_expiry_check_ = now_ + (kPause / 2);
  const auto late = [this](const Slot* slot) { return slot->deadline <= now_; };
  if (std::ranges::any_of(sent_, late)) interrupt(explain({Problem::timed_out}));
  std::erase_if(waiting_, [&](Slot* slot) {
    if (!fenced() && !late(slot)) return false;
    end(*slot, {fenced() ? Problem::fenced : Problem::timed_out});
    return true;
  });
}

void Client::on_completion(const Completion& done) {
  if (done.kind == Kind::send && done.context == kGreetingContext && done.status == Status::expired)
    interrupt("it runs Tagwire, but takes no request; check that it is `tagwire volume serve`");
  if (done.kind != Kind::target) return;
  Slot& slot = slots_[done.context];
  std::erase(sent_, &slot);
  if (done.code != 0) return on_answer(slot, Fault::from_code(done.code));
  const std::size_t length = attaches(slot.request.verb) ? sizeof answer_
                             : slot.data.empty()         ? 0
                                                         : slot.request.length;
  if (done.status == Status::ok)
    return on_answer(slot, {done.length == length ? Problem::none : Problem::bad_request});
  repeat_later(slot);
  interrupt(done.status);
}

void Client::on_answer(Slot& slot, Fault fault) {
  const Request& request = slot.request;
  if (fault.problem == Problem::fenced) {
    state_ = State::fenced;
    log_(explain(fault));
    return end(slot, fault);
  }
  if (fault && (slot.own || fault.problem == Problem::old_epoch || fault.problem == Problem::busy)) {
    repeat_later(slot);
    interrupt(explain(fault));
    if (fault.problem != Problem::old_epoch) next_attempt_ = now_ + kLongPause;
    return;
  }
  ping_at_ = now_ + kFlushDelay;
  // A durable change covers the log as a flush does. What is left there cannot overlap it.
  if (!fault && (request.verb == Verb::flush || request.verb == Verb::detach ||
                 (request.flags & Request::kDurable) != 0)) {
    unflushed_->trim(slot.log_end);
    flush_by_ = unflushed_->empty() ? Clock::time_point::max() : now_ + kFlushDelay;
  } else if (!fault && !slot.own && changes_data(request.verb)) {
    unflushed_->add(request, std::span(slot.data.data(), slot.data.size()));
    flush_by_ = std::min(flush_by_, now_ + kFlushDelay);
  }
  if (attaches(request.verb) && state_ == State::attaching) on_attached();
  end(slot, fault);
}

void Client::on_attached() {
  if (description_.size == 0) {
    if (answer_.size == 0 || answer_.block_size == 0) return interrupt(explain({Problem::bad_request}));
    description_ = answer_;
    if (answer_.epoch == 0) writer_ = 0;
    in_doubt_ = answer_.may_have_lost_writes != 0;
    trouble_.clear();
  } else if ((read_only() && answer_.identity != description_.identity) || answer_.size < description_.size ||
             answer_.block_size != description_.block_size || (answer_.epoch == 0) != read_only()) {
    return interrupt("the server has another volume now, or has made it read-only; serve it as before");
  } else {
    // This tells the server that nothing is missing any more.
    flush_by_ = now_;
  }
  description_.epoch = answer_.epoch;
  if (unflushed_) to_replay_ = unflushed_->newest_parts();
  state_ = State::replaying;
}

// An attached client needs nothing from its user, so it leaves out the cure that the status comes with.
void Client::interrupt(Status status) {
  const std::string_view what = status == Status::daemon_lost ? "daemon" : "server";
  interrupt(
      description_.size == 0 ? std::string(describe(status))
                             : fmt::format("the {} is away ({})", what, name(status)),
      status == Status::daemon_lost || status == Status::peer_closed || status == Status::peer_restarted);
}

// Before the first attachment, only trouble that is `passing` is waited out.
void Client::interrupt(const std::string& reason, bool passing) {
  if (state_ == State::interrupted || fenced()) return;
  state_ = State::interrupted;
  next_attempt_ = now_ + kPause;
  for (const Slot* slot : sent_) endpoint_.revoke(slot->target);
  if (reason != trouble_ && description_.size != 0) log_("I/O waits, because " + reason);
  trouble_ = reason;
  trouble_passes_ = passing;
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
