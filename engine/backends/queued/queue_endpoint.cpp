#include "engine/backends/queued/queue_endpoint.hpp"

#include <sstream>

#include "engine/base/stats.hpp"

namespace tagwire::backends {
namespace {

using namespace ipc;
using ops::Backing;
using ops::flag_if;
using os::Backoff;
using wire::FrameType;

template <class Name = std::uint64_t>
Work work_for(Verb verb, const Peer& peer, Name name = {}, unsigned flags = 0) {
  return {.verb = verb,
          .flags = static_cast<std::uint8_t>(flags),
          .port = peer.address().port,
          .ip = peer.address().ip,
          .identity = peer.identity(),
          .name = static_cast<std::uint64_t>(name)};
}

Work matching_work(Verb verb, const Peer& peer, std::optional<Tag> tag, std::uint64_t ignore) {
  Work work = work_for(verb, peer, tag.value_or(Tag{}), flag_if(!tag, kNoTag));
  work.offset = ignore;
  return work;
}

Work rma_work(Verb verb, const Peer& peer, ops::Place place, const RmaOptions& options) {
  Work work =
      work_for(verb, peer, place.name,
               flag_if(place.keyed, kNoTag) | flag_if(options.fence, kFence) | flag_if(options.more, kMore) |
                   flag_if(options.wait, kWait) | flag_if(options.notice, kNotice) |
                   flag_if(options.immediate.has_value(), kHasValue));
  work.level = options.level;
  work.offset = options.offset;
  work.value = options.immediate.value_or(0);
  return work;
}

bool valid_with(const Peer& peer, wire::Head head, ConstBytes payload) {
  head.length = payload.size();
  return ops::valid(peer, head);
}

}  // namespace

QueueEndpoint::QueueEndpoint(std::shared_ptr<QueueNode> node, QueueNode::Lease lease, Handles handles)
    : EndpointBackend(handles.address),
      node_(std::move(node)),
      pending_(handles.max_operations, node_->heap()),
      lease_(std::move(lease)),
      queues_(std::move(handles)),
      mappings_(*node_),
      submitter_(queues_, pending_, node_->heap() != nullptr ? node_->heap()->window() : Window()),
      reader_(queues_, pending_),
      bounces_(queues_, pending_, reader_, mappings_) {}

QueueEndpoint::~QueueEndpoint() {
  helper_.reset();
  queues_.ask({.verb = Verb::abandon});
}

template <class Byte>
Operation QueueEndpoint::post(Work work, std::uint64_t context, const BasicBuffers<Byte>& buffers, Use use,
                              ConstBytes payload) {
  const auto guard = enter();
  if (closed_ || queues_.lost()) return closed_ ? Status::closed : Status::daemon_lost;
  return submitter_.post(work, context, buffers, use, payload);
}

const Answer* QueueEndpoint::ask(const Work& question) {
  const auto guard = enter();
  // A caller that does nothing but ask is never away, so its helper would not stand in.
  if (helper_) bounces_.run();
  return queues_.ask(question);
}

Operation QueueEndpoint::send(const Peer& peer, std::optional<Tag> tag, const ConstBuffers& data,
                              const SendOptions& options) {
  if (!ops::is_one(peer)) return Status::invalid_argument;
  if (options.level >= Level::persistent) return Status::not_supported;
  Work work =
      work_for(Verb::send, peer, tag.value_or(Tag{}),
               flag_if(!tag, kNoTag) | flag_if(options.fence, kFence) | flag_if(options.patient, kWait) |
                   flag_if(options.immediate.has_value(), kHasValue));
  work.level = options.level;
  work.value = options.immediate.value_or(0);
  return post(work, options.context, data, Use::source);
}

Operation QueueEndpoint::receive(std::optional<Tag> tag, const Buffers& buffer,
                                 const ReceiveOptions& options) {
  if (!ops::is_one_or_any(options.peer)) return Status::invalid_argument;
  return post(matching_work(Verb::receive, options.peer, tag, options.ignore), options.context, buffer,
              Use::sink);
}

Operation QueueEndpoint::receive(const Message& claimed, const Buffers& buffer, std::uint64_t context) {
  if (claimed.handle == 0) return Status::invalid_argument;
  return post(work_for(Verb::receive_claimed, claimed.peer, claimed.handle), context, buffer, Use::sink);
}

Operation QueueEndpoint::receive_many(std::optional<Tag> tag, Bytes buffer,
                                      const ReceiveManyOptions& options) {
  if (!ops::valid(buffer, options)) return Status::invalid_argument;
  Work work = matching_work(Verb::receive_many, options.peer, tag, options.ignore);
  work.value = options.min_free;
  return post(work, options.context, Buffers(buffer), Use::sink);
}

std::optional<Message> QueueEndpoint::peek(Tag tag, const ReceiveOptions& options, bool claim) {
  const Answer* answer =
      ask(matching_work(claim ? Verb::claim : Verb::peek, options.peer, tag, options.ignore));
  if (answer == nullptr || !answer->yes) return std::nullopt;
  const Completion found = answer->message.completion(0);
  return Message{found.peer, found.tag, found.length, found.immediate, found.offset};
}

bool QueueEndpoint::discard(const Message& claimed) {
  const Answer* answer = ask({.verb = Verb::discard, .name = claimed.handle});
  return answer != nullptr && answer->yes;
}

template <class Byte>
bool QueueEndpoint::durable(const BasicBuffers<Byte>& buffers) {
  const auto guard = enter();
  const rma::PersistentMappings& mappings = mappings_.get();
  return !mappings.empty() && std::ranges::all_of(buffers.segments(), [&](ConstBytes run) {
    return run.empty() || mappings.find(run) != nullptr;
  });
}

// A program that uses only shared buffers gets no thread.
bool QueueEndpoint::start_helper(bool flushing) try {
  if (!helper_)
    helper_ =
        std::make_unique<ProgressThread>([this] { return turn_for_caller(); }, queues_.service.descriptor());
  const auto guard = enter();
  if (flushing) bounces_.start_flushing();
  return true;
} catch (const Error&) {
  return false;
}

Duration QueueEndpoint::turn_for_caller() {
  const Duration allowed = bounces_.run();
  if (allowed == Backoff::kSpin) helper_backoff_.reset();
  const Time now = queues_.now();
  const Duration pause = std::min(allowed, helper_backoff_.next(now));
  if (pause <= Backoff::kYield) return pause;
  // So that a file which has been let go of is unmapped.
  mappings_.get();
  queues_.look(now);
  queues_.service.ask();
  return bounces_.run() == Backoff::kSpin ? Backoff::kSpin : pause;
}

template <class Byte>
Operation QueueEndpoint::open_to_peer(Work work, const BasicBuffers<Byte>& buffers,
                                      const TargetOptions& options) {
  if (!ops::valid(options, std::is_const_v<Byte>)) return Status::invalid_argument;
  const bool copied = !submitter_.reaches(buffers);
  const bool needs_flush = options.level == Level::persistent && options.access != Access::read;
  const bool flushable = (copied || needs_flush) && durable(buffers);
  if (needs_flush && !flushable) return Status::not_supported;
  if (copied && !start_helper(flushable)) return Status::overloaded;
  work.level = options.level;
  work.detail =
      nibbles(options.access, copied ? (flushable ? Backing::durable_copy : Backing::copy) : Backing::direct);
  const bool both = (options.access | Access::read_write) == options.access;
  return post(work, options.context, buffers, both ? Use::open_both : Use::open);
}

template <class Byte>
Target QueueEndpoint::arm(const BasicBuffers<Byte>& buffers, const TargetOptions& options) {
  const Tag tag = options.tag ? *options.tag : Tag{next_tag_++ | rma::TargetTable::kPickedBit};
  Work work = work_for(Verb::expose, options.peer, tag, flag_if(options.timeout.has_value(), kHasValue));
  work.value = static_cast<std::uint64_t>(options.timeout.value_or(Duration::zero()).count());
  const Operation operation = open_to_peer(work, buffers, options);
  return operation ? Target(operation.handle(), tag) : operation.status();
}

template <class Byte>
Region QueueEndpoint::open(const BasicBuffers<Byte>& buffers, const RegionOptions& options) {
  const Key key = options.key ? *options.key : Key{keys_.next()};
  const Operation operation =
      open_to_peer(work_for(Verb::open_region, options.peer, key,
                            flag_if(options.single_use, kSingleUse) | flag_if(options.report, kNotice)),
                   buffers, {.peer = options.peer, .access = options.access, .context = options.context});
  return operation ? Region(operation.handle(), key) : operation.status();
}

Target QueueEndpoint::expose(const Buffers& buffer, const TargetOptions& options) {
  return arm(buffer, options);
}
Target QueueEndpoint::expose_constant(const ConstBuffers& data, const TargetOptions& options) {
  return arm(data, options);
}
Region QueueEndpoint::open_region(const Buffers& buffer, const RegionOptions& options) {
  return open(buffer, options);
}
Region QueueEndpoint::open_constant_region(const ConstBuffers& data, const RegionOptions& options) {
  return open(data, options);
}

Operation QueueEndpoint::write(const Peer& peer, ops::Place place, const ConstBuffers& data,
                               const RmaOptions& options) {
  if (!ops::valid(peer, ops::rma_head(FrameType::write, place, options))) return Status::invalid_argument;
  return post(rma_work(Verb::write, peer, place, options), options.context, data, Use::source);
}

// Any read may turn out to be `persistent`, if its target asks for that.
Operation QueueEndpoint::read(const Peer& peer, ops::Place place, const Buffers& buffer,
                              const RmaOptions& options) {
  if (!ops::valid(peer, ops::rma_head(FrameType::read, place, options))) return Status::invalid_argument;
  const bool flushable = durable(buffer);
  if (options.level >= Level::persistent && !flushable) return Status::not_supported;
  Work work = rma_work(Verb::read, peer, place, options);
  if (!submitter_.reaches(buffer)) {
    if (flushable && !start_helper(/*flushing=*/true)) return Status::overloaded;
    work.detail = nibbles(0, flushable ? Backing::durable_copy : Backing::copy);
  }
  return post(work, options.context, buffer, Use::sink);
}

Operation QueueEndpoint::atomic(const Peer& peer, ops::Place place, const Atomic& atomic,
                                const RmaOptions& options) {
  if (!ops::valid(atomic)) return Status::invalid_argument;
  ops::Arguments room;
  const ConstBytes payload = ops::payload_of(atomic, room);
  if (!valid_with(peer, ops::rma_head(FrameType::atomic, place, options, ops::extra_for(atomic)), payload))
    return Status::invalid_argument;
  Work work = rma_work(Verb::atomic, peer, place, options);
  work.detail = nibbles(atomic.op, atomic.type);
  return post(work, options.context, Buffers(atomic.fetched), Use::sink, payload);
}

Operation QueueEndpoint::commit(const Peer& peer, Key key, std::span<const Range> ranges,
                                const CommitOptions& options) {
  if (ranges.empty() || ranges.size() > kMaxCommitRanges || !ops::is_one(peer))
    return Status::invalid_argument;
  return post(work_for(Verb::commit, peer, key, flag_if(options.fence, kFence)), options.context, Buffers(),
              Use::source, std::as_bytes(ranges));
}

Operation QueueEndpoint::finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) {
  if (!ops::is_one(peer)) return Status::invalid_argument;
  Work work =
      work_for(Verb::finish, peer, tag, flag_if(options.fence, kFence) | flag_if(options.wait, kWait));
  work.value = code;
  return post(work, options.context, Buffers(), Use::source);
}

bool QueueEndpoint::cancel(const Operation& operation) {
  const auto guard = enter();
  Entry* const entry = pending_.entries().find(operation.handle());
  if (entry == nullptr) return false;
  const std::uint32_t slot = pending_.entries().index_of(*entry);
  const Answer* answer = queues_.ask({.verb = Verb::cancel, .slot = slot});
  if (answer == nullptr || !answer->yes) return false;
  entry->released = entry->kind != Kind::release || entry->copy.empty() || !reader_.owes_message(slot);
  return entry->released;
}

std::optional<PublicKey> QueueEndpoint::public_key(const Peer& peer) {
  const Answer* answer = ask(work_for(Verb::public_key, peer));
  return answer != nullptr && answer->yes ? std::optional(answer->public_key) : std::nullopt;
}

std::optional<Path> QueueEndpoint::path(const Peer& peer) {
  const Answer* answer = ask(work_for(Verb::path, peer));
  if (answer == nullptr || !answer->yes) return std::nullopt;
  return Path{static_cast<std::uint32_t>(answer->mtu), Duration(answer->round_trip_ns), answer->window};
}

Counters QueueEndpoint::counters() {
  Counters counters;
  base::Stats().for_each([&](const char* name, const telemetry::Counter&) { counters[name] = 0; });
  const Answer* answer = ask({.verb = Verb::counters});
  std::istringstream lines(answer != nullptr ? answer->text.data() : "");
  for (std::string name; lines >> name;) lines >> counters[name];
  return counters;
}

void QueueEndpoint::ready_descriptor() {
  queues_.completions.ask();
  // The caller may have been woken by the hang-up.
  queues_.look(queues_.now());
  if (queues_.lost() && pending_.empty()) queues_.mute(queues_.completions);
}

std::size_t QueueEndpoint::reap(std::span<Completion> completions) {
  const bool backlogged = queues_.backlogged();
  if (const std::size_t count = reader_.reap(completions); count > 0) return count;
  if (backlogged && !completions.empty()) queues_.ask({.verb = Verb::sync});
  queues_.look_for_loss(queues_.now());
  if (watched_) {
    ready_descriptor();
    if (completions.empty() && reader_.ready()) queues_.ask({.verb = Verb::sync});
  }
  return reader_.reap(completions);
}

std::size_t QueueEndpoint::poll(std::span<Completion> completions, std::optional<Duration> timeout) {
  std::size_t count = 0;
  {
    const auto guard = enter();
    if (helper_) {
      bounces_.run();
      helper_->note_turn();
    }
    if (timeout && !reader_.ready()) {
      const Time deadline = after(queues_.now(), std::max(*timeout, Duration::zero()));
      queues_.wait_until([this] { return reader_.ready(); }, [this] { return bounces_.run(); }, deadline,
                         /*for_completions=*/true);
      // With nothing under way, a lost daemon leaves nothing to wait for but the time.
      while (queues_.lost() && !reader_.ready() && queues_.now() < deadline)
        os::idle_for(deadline - queues_.now());
    }
    count = reap(completions);
  }
  if (count == 0 && watched_ && helper_) helper_->call();
  return count;
}

int QueueEndpoint::descriptor() {
  const auto guard = enter();
  // The last poll may have come before this call, and asked for no bell.
  if (!waits_by_request_ && !std::exchange(watched_, true)) reap({});
  return queues_.completions.descriptor();
}

bool QueueEndpoint::prepare_wait() {
  waits_by_request_ = true;
  watched_ = false;
  {
    const auto guard = enter();
    ready_descriptor();
    if (reader_.ready()) return false;
  }
  if (helper_) helper_->call();
  return true;
}

void QueueEndpoint::close() {
  const auto guard = enter();
  closed_ = true;
  queues_.ask({.verb = Verb::close}, [this] { return bounces_.run(); });
}

}  // namespace tagwire::backends
