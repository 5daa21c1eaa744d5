// Sends a volume's commands, and after an interruption resumes, replays the log and repeats them.
#include "apps/volume/client/client.hpp"

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;
using service::Clock;

constexpr auto kExpiryPeriod = 50ms;
// The longest that a change stays in the log.
constexpr auto kFlushDelay = 5s;
constexpr auto kPingDelay = 1s;
constexpr auto kFullDiskPause = 250ms;

constexpr EndpointOptions kLane{.max_operations = 4096, .max_peers = 16};
constexpr std::size_t kMaxLanes = 4;
// So many commands in a row take one lane, so that they still share packets.
constexpr std::size_t kRun = 8;

// No call may be under way on the endpoint.
std::optional<std::uint8_t> thread_reached_by(Endpoint& endpoint, Address server) {
  std::uint8_t number = 0;
  if (!endpoint.read(Peer(server), kThreadKey, std::span(&number, 1), {.timeout = 1s})) return std::nullopt;
  Completion done;
  while (done.kind != Kind::read) endpoint.wait({&done, 1}, 1s);
  return done.status == Status::ok ? std::optional(number) : std::nullopt;
}

Access access_for(Verb verb) {
  if (verb == Verb::write) return Access::read;
  return verb == Verb::read || gets_description(verb) ? Access::write : Access::finish;
}

}  // namespace

Client::Client(Node& node, const Options& options, Log log)
    : options_(options),
      log_(std::move(log)),
      caller_(service::kVolume, options.server, slots_.size(),
              [this](const std::string& reason) { log_("I/O waits, because " + reason); }) {
  lanes_.all.reserve(kMaxLanes);
  lanes_.all.push_back(node.endpoint(kLane));
  for (std::vector<Slot*>* list : {&free_, &waiting_, &sent_}) list->reserve(slots_.size());
  results_.reserve(kDepth);
  for (Slot& slot : slots_) free_.push_back(&slot);
  const auto give_up = now_ + options.timeout;
  turn_until([&] {
    return description_.size != 0 || now_ > give_up || caller_.cause() != service::Caller::Cause::restart;
  });
  if (description_.size == 0) throw failure(trouble());
  open_lanes(node);
  if (description_.read_only != 0) options_.role = Role::reader;
  if (read_only()) return;
  if (const std::string objection = objection_to_taking(); !objection.empty() && role() != Role::heir)
    throw failure(objection);
  unflushed_.emplace(node);
  if (description_.writer_is == Description::Writer::none && !take({})) throw failure(refusal_);
}

// An endpoint comes to any of the server's threads by chance.
void Client::open_lanes(Node& node) {
  const std::size_t threads = description_.threads;
  const auto first = threads > 1 ? thread_reached_by(lanes_.all.front(), options_.server) : std::nullopt;
  if (!first) return;
  std::vector reached{*first};
  for (int tries = 0; tries < 32 && reached.size() < std::min(threads, kMaxLanes); ++tries) {
    Endpoint lane = node.endpoint(kLane);
    const auto thread = thread_reached_by(lane, options_.server);
    if (!thread) return;
    if (std::ranges::count(reached, *thread) > 0) continue;
    reached.push_back(*thread);
    lanes_.all.push_back(std::move(lane));
  }
}

bool Client::take(const Past& guest) {
  claim(guest);
  const auto give_up = Clock::now() + options_.timeout;
  turn_until([&] { return !claim_ || now_ > give_up; });
  if (claim_) throw failure(trouble());
  return refusal_.empty();
}

std::string Client::trouble() const {
  return server_is_away() ? caller_.trouble() : explain({Problem::timed_out});
}

Error Client::failure(const std::string& problem) const {
  return {Error::Kind::system,
          fmt::format("volume {}{}{}: {}", options_.name, options_.name.empty() ? "" : " at ",
                      options_.server.to_string(), problem)};
}

template <class Condition>
void Client::turn_until(Condition done) {
  service::Waiter waiter(endpoints(), {});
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
  if (const Fault fault = results_.back().fault;
      (fenced() && !passed_on()) || (fault && !unflushed_->empty()))
    throw failure((unflushed_->empty() ? "" : "its last writes may not be durable: ") + explain(fault));
}

Client::Slot& Client::take_slot(const Request& request, bool own) {
  Slot& slot = *free_.back();
  free_.pop_back();
  slot.request = request;
  slot.request.volume = options_.name.empty() ? description_.identity : name_number_;
  if (options_.name.empty()) slot.request.flags |= Request::kAnyVolume;
  slot.not_before = {};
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
  const std::size_t count = lanes_.poll(batch);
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
  if (is(State::ready) && (is_writer() || read_only())) flush_or_ping();
  return count > 0 || !results_.empty() || state_ != before;
}

// A request that the server gets late names a target that is gone by then, and an epoch that ends before the
// command is repeated.
void Client::send(Slot& slot) {
  if (!greets(slot.request.verb)) slot.request.ticket = description_.epoch;
  slot.log_end = unflushed_ ? unflushed_->end() : 0;
  const Buffers buffers(std::span(slot.data.data(), slot.data.size()));
  const std::size_t lane = slot.own || open_ <= kRun ? 0 : slot.order / kRun % lanes_.all.size();
  if (!caller_.call(lanes_.all[lane], &slot - slots_.data(), slot.request, buffers,
                    access_for(slot.request.verb)))
    return repeat_later(slot);
  sent_.push_back(&slot);
}

// A change that has to wait holds back the later changes, but no read or flush.
void Client::send_waiting() {
  bool changes_wait = false;
  for (auto next = waiting_.begin(); next != waiting_.end() && is(State::ready);) {
    Slot& slot = **next;
    if (slot.not_before > now_) {
      ++next;
      continue;
    }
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
// size and progress, and lets an idle writer find out that the server has restarted, or that it has been
// fenced.
void Client::flush_or_ping() {
  const bool flushes = is_writer() && (now_ >= flush_by_ || (resting_ && !unflushed_->empty()) ||
                                       !unflushed_->has_room(ReplayLog::kEntries / 2, ReplayLog::kBytes / 2));
  if (flushing_or_pinging_ || (!flushes && now_ < ping_at_)) return;
  flushing_or_pinging_ = true;
  if (!flushes) ping_at_ = now_ + kPingDelay;
  send(take_slot(
      {.verb = flushes ? Verb::flush : Verb::ping, .flags = resting_ ? Request::kRests : std::uint8_t{0}},
      /*own=*/true));
}

void Client::set_resting(bool resting) {
  if (std::exchange(resting_, resting) != resting) ping_at_ = now_;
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
  if (fault && (slot.own || fault.problem == Problem::old_epoch || fault.problem == Problem::busy ||
                fault.problem == Problem::no_volume)) {
    repeat_later(slot);
    // Only the next greeting tells why an epoch has ended.
    caller_.interrupt(fault.problem == Problem::old_epoch ? "" : explain(fault));
    if (fault.problem != Problem::old_epoch) caller_.back_off();
    return;
  }
  if (fault.problem == Problem::disk && service::is_disk_full(fault.error_number) &&
      role() != Role::benchmark)
    return wait_for_room(slot, fault);
  if (request.verb == Verb::ping) {
    past_.progress = answer_.progress;
    description_.size = std::max(description_.size, answer_.size);
  }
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

// The other commands go on, since a discard may make room.
void Client::wait_for_room(Slot& slot, Fault fault) {
  if (std::exchange(disk_full_until_, now_ + 10s) < now_) log_("I/O waits, because " + explain(fault));
  slot.not_before = now_ + kFullDiskPause;
  repeat_later(slot);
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
