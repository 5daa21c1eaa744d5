// An operation goes: claim (or wait for a target), move its bytes, land, flush if it is to be persistent,
// succeed. A whole write to volatile memory does all that within its frame, and needs no record.
#include "engine/ops/target_service.hpp"

namespace tagwire::ops {
namespace {

using wire::Code;
using wire::FrameType;
using Action = Backing::Job::Action;

Range range_of(const wire::Head& request) { return {request.offset, extent_of(request)}; }

Level level_of(const wire::Head& request, const Exposed& target) {
  return std::max(request.level(), target.level);
}

}  // namespace

TargetService::TargetService(Context& context)
    : context_(context),
      by_id_(context.limits.inbound, context.hash_seed),
      arguments_(context.limits.inbound),
      accesses_(context.limits.inbound),
      exposures_(context) {}

[[gnu::flatten, gnu::noinline]] Operation TargetService::open(const WorkRequest& request) {
  Status status{};
  Exposed* target = exposures_.open(request, status);
  if (target == nullptr) return status;
  const Operation operation(make_handle(Holder::targets, exposures_.slot_of(*target)));
  if (status != Status::ok) {
    fail_target(*target, status);
  } else if (waiting_ > 0 && target->outcome.kind == TW_KIND_TARGET) {
    serve_waiters(*target);
  }
  return operation;
}

Verdict TargetService::refuse(Channel& channel, const wire::Head& request, Code code) {
  if (!request.probes()) context_.stats.operations_refused.add();
  context_.result(channel, request.id, code);
  return Verdict::accepted;
}

Verdict TargetService::on_head(Channel& channel, const wire::Frame& frame) {
  if ((frame.features() & ~channel.features) != 0 || !well_formed(frame))
    return refuse(channel, frame, Code::not_supported);
  // Twice the peer's limit, because a read is over for the peer before its `done` gets here.
  if (accesses_.available() == 0 || channel.open_accesses >= 2 * Limits::kMaxRequests) {
    return refuse(channel, frame, Code::overloaded);
  }

  Code refusal{};
  Exposed* target = exposures_.claim(channel, frame, frame.payload, refusal);
  if (target == nullptr) {
    // A tag of the engine's is never given out again, so waiting for one would be in vain.
    const bool waits = refusal == Code::no_target && frame.has(wire::kWait) &&
                       (frame.tag & rma::TargetTable::kPickedBit) == 0;
    return waits ? park(channel, frame) : refuse(channel, frame, refusal);
  }

  if (target->origin() != 0) [[unlikely]]
    return start_from_origin(channel, frame, *target);
  return start(channel, frame, *target);
}

// From here on, offsets count from the region's first byte.
[[gnu::noinline]] Verdict TargetService::start_from_origin(Channel& channel, wire::Frame frame,
                                                           Exposed& region) {
  Arguments ranges;
  if (frame.type == FrameType::commit) {
    std::byte* out = ranges.data();
    for_each_range(frame.payload, [&](Range range) {
      wire::put<std::uint64_t>(out, range.offset - region.origin());
      wire::put<std::uint64_t>(out, range.length);
    });
    frame.payload = std::span(ranges).first(frame.payload.size());
  } else {
    frame.offset -= region.origin();
  }
  return start(channel, frame, region);
}

Verdict TargetService::start(Channel& channel, const wire::Frame& frame, Exposed& target) {
  const bool notifies = target.notifies(frame);
  // A region that stands is no different for having been claimed.
  if (notifies && !context_.has_room_unasked()) return refuse(channel, frame, Code::overloaded);
  if (notifies) context_.completions.reserve();
  if (frame.type == FrameType::finish ||
      (frame.type == FrameType::write && frame.payload.size() == frame.length &&
       level_of(frame, target) != Level::persistent)) {
    context_.put(target.memory, frame.offset, frame.payload);
    succeed(channel, frame, target);
    return Verdict::accepted;
  }
  Access& access = record(channel, frame);
  access.owes_report = notifies;
  attach(access, target);
  if (frame.type == FrameType::write) return place(access, 0, frame.payload);
  begin(access);
  return Verdict::accepted;
}

TargetService::Access& TargetService::record(Channel& channel, const wire::Frame& frame) {
  Access& access = *accesses_.create();
  access.request = static_cast<const wire::Head&>(frame);
  if (frame.type >= FrameType::atomic) {
    access.arguments = arguments_.create();
    std::ranges::copy(frame.payload, access.arguments->begin());
  }
  ++channel.open_accesses;
  context_.adopt(channel, channel.accesses, access);
  by_id_.insert(access, frame.id, channel.serial);
  return access;
}

[[gnu::noinline]] Verdict TargetService::park(Channel& channel, const wire::Frame& frame) {
  if (channel.waiting_accesses >= Limits::kMaxWaiting || waiting_ >= context_.limits.inbound / 2) {
    return refuse(channel, frame, Code::overloaded);
  }
  ++channel.waiting_accesses;
  ++waiting_;
  exposures_.targets().wait(record(channel, frame), frame.tag, id_of(channel),
                            after(context_.now(), context_.limits.wait_timeout));
  if (frame.type == FrameType::write && frame.payload.size() < frame.length) {
    context_.note(channel, FrameType::hold, frame.id, 0);
  }
  return Verdict::accepted;
}

[[gnu::noinline]] void TargetService::serve_waiters(Exposed& target) {
  const std::uint64_t slot = exposures_.slot_of(target);
  while (exposures_.find(slot) != nullptr) {
    auto* access = static_cast<Access*>(exposures_.targets().waiter_for(target));
    if (access == nullptr) return;
    Code refusal{};
    if (Exposed* claimed = exposures_.claim(*access->channel, access->request, {}, refusal)) {
      stop_waiting(*access);
      attach(*access, *claimed);
      begin(*access);
    } else {
      refuse(*access->channel, access->request, refusal);
      erase(*access);
    }
  }
}

void TargetService::stop_waiting(Access& access) {
  if (!access.waiting()) return;
  exposures_.targets().stop_waiting(access);
  --access.channel->waiting_accesses;
  --waiting_;
}

void TargetService::attach(Access& access, Exposed& target) {
  access.target = &target;
  target.accesses.push_back(access);
}

// For all but a write that comes with its data.
[[gnu::noinline]] void TargetService::begin(Access& access) {
  const wire::Head& request = access.request;
  Exposed& target = *access.target;
  switch (request.type) {
    case FrameType::read: return serve_read(access);
    case FrameType::write:
      return request.length > 0 ? context_.note(*access.channel, FrameType::pull, request.id, request.length)
                                : land(access);
    case FrameType::atomic:
      if (target.memory.backed()) return start_backed_atomic(access);
      apply(op_of(request), type_of(request), access.payload(), target.memory, range_of(request));
      return land(access);
    case FrameType::commit: ++target.waiting_commits; return run_commits(target);
    default: return succeed(access);
  }
}

void TargetService::serve_read(Access& access) {
  const Exposed& target = *access.target;
  // Nobody here waits for a plain read of a region, so the reader need not report it.
  const bool heeded = !target.standing() || access.owes_report;
  respond(access, target.memory, access.request.offset,
          heeded ? level_of(access.request, target) : Level::received);
}

void TargetService::start_backed_atomic(Access& access) {
  const std::uint64_t slot = accesses_.handle_of(access);
  access.awaits_atomic = true;
  if (!context_.backing->start({Action::atomic, access.target->outcome.context, range_of(access.request),
                                make_handle(Holder::accesses, slot), op_of(access.request),
                                type_of(access.request), access.payload()}))
    on_answer(slot, /*succeeded=*/false);
}

Channel* TargetService::channel_of(std::uint64_t slot) const {
  const Access* access = accesses_.find(slot);
  return access != nullptr && !access->withdrawn() ? access->channel : nullptr;
}

void TargetService::on_answer(std::uint64_t slot, bool succeeded, ConstBytes fetched) {
  Access* access = accesses_.find(slot);
  if (access == nullptr || access->withdrawn()) return;
  if (!std::exchange(access->awaits_atomic, false)) return on_flushed(*access, succeeded);
  if (!succeeded) {
    refuse(*access->channel, access->request, Code::overloaded);
    return abort(*access, Status::overloaded);
  }
  std::ranges::copy(fetched.first(std::min(fetched.size(), access->payload().size())),
                    access->payload().begin());
  land(*access);
}

void TargetService::respond(Access& access, const Memory& source, std::uint64_t offset, Level level) {
  access.end = extent_of(access.request);
  access.head = {.type = FrameType::response,
                 .flags = static_cast<std::uint8_t>(level),
                 .id = access.request.id,
                 .length = access.end};
  access.owner = this;
  access.source = &source;
  access.source_offset = offset;
  access.wants_prompt_ack = level < Level::visible && access.target != nullptr && !access.target->standing();
  context_.send(*access.channel, access);
}

std::optional<Verdict> TargetService::on_data(Channel& channel, const wire::Frame& frame) {
  Access* access = by_id_.find(frame.id, channel.serial);
  if (access == nullptr) return std::nullopt;
  if (access->request.type != FrameType::write || !within(frame, access->request.length))
    return Verdict::violation;
  // A waiting write is pulled again from its start. One that is being flushed is visible, so a
  // repeated piece could undo a later write.
  if (access->waiting() || access->flushing.started) return Verdict::accepted;
  return place(*access, frame.value, frame.payload);
}

Verdict TargetService::place(Access& access, std::uint64_t offset, ConstBytes payload) {
  if (!access.arrived.add(offset, payload.size(), access.channel->runs)) return Verdict::no_room;
  Exposed& target = *access.target;
  context_.put(target.memory, access.request.offset + offset, payload);
  if (access.arrived.prefix() < access.request.length) return Verdict::accepted;
  land_write(access);
  return Verdict::accepted;
}

[[gnu::noinline]] void TargetService::land_write(Access& access) {
  Exposed& target = *access.target;
  // Only a standing region has those, and it outlasts the write.
  const bool commits_wait = target.waiting_commits > 0;
  land(access);
  if (commits_wait) run_commits(target);
}

void TargetService::land(Access& access) {
  if (level_of(access.request, *access.target) != Level::persistent) return succeed(access);
  if ((access.request.extra & wire::kNotice) != 0)
    context_.note_placed(*access.channel, access.target->memory, FrameType::visible, access.request.id, 0);
  flush(access);
}

void TargetService::flush(Access& access) {
  const auto add = [&](Range range) {
    const Exposed& target = *access.target;
    context_.flush(access.flushing, target.memory,
                   {Action::flush, target.outcome.context, range,
                    make_handle(Holder::accesses, accesses_.handle_of(access))});
  };
  // One more than there are, so that none at all ends it too.
  access.flushing = {.left = 1, .started = true};
  if (access.request.type == FrameType::commit) {
    for_each_range(access.payload(), add);
  } else {
    add(range_of(access.request));
  }
  on_flushed(access, true);
}

void TargetService::on_flushed(Access& access, bool succeeded) {
  if (!access.flushing.note(succeeded)) return;
  (access.flushing.failed ? context_.stats.flushes_failed : context_.stats.flushes_done).add();
  if (!access.flushing.failed) return succeed(access);
  context_.result(*access.channel, access.request.id, Code::flush_failed);
  abort(access, Status::flush_failed);
}

// Starts each commit that has no unfinished write of its own peer before it.
void TargetService::run_commits(Exposed& region) {
  const auto lands_later = [](const Hook<OfTarget>& each, const Channel* channel) {
    const auto& other = static_cast<const Access&>(each);
    return other.channel == channel && other.request.type == FrameType::write && !other.flushing.started;
  };
  for (auto next = region.accesses.begin();;) {
    const auto place = next++;
    auto& commit = static_cast<Access&>(*place);
    const bool waits = commit.request.type == FrameType::commit && !commit.flushing.started;
    // Its flush may end it, and a single-use region with it.
    const bool last = next == region.accesses.end();
    if (waits && std::none_of(region.accesses.begin(), place,
                              [&](const auto& each) { return lands_later(each, commit.channel); })) {
      --region.waiting_commits;
      flush(commit);
    }
    if (last) return;
  }
}

[[gnu::noinline]] Verdict TargetService::on_done(Channel& channel, const wire::Frame& frame) {
  const auto outcome = wire::Outcome::unpack(frame.value);
  for (std::uint32_t index = 0; index < outcome.count; ++index) {
    Access* access = by_id_.find(frame.id + index, channel.serial);
    if (access == nullptr) continue;
    if (access->request.type != FrameType::read || access->waiting()) return Verdict::violation;
    if (outcome.code != Code::ok) {
      abort(*access, wire::status_of(outcome.code));
    } else if ((access->head_written() && access->sent == access->end) || access->sent_once) {
      succeed(*access);
    } else {
      return Verdict::violation;
    }
  }
  return Verdict::accepted;
}

void TargetService::on_drained(Outbound& outbound) {
  auto& access = static_cast<Access&>(outbound);
  if (access.withdrawn()) return accesses_.destroy(access);
  if (access.target == nullptr) return erase(access);
  if (access.head.level() < Level::visible) succeed(access);
}

void TargetService::succeed(Access& access) {
  Channel& channel = *access.channel;
  Exposed& target = *std::exchange(access.target, nullptr);
  const wire::Head request = access.request;
  access.owes_report = false;
  if (fetches(request)) {
    unlist<OfTarget>(access);
    access.fetched = Memory(access.payload());
    respond(access, access.fetched, 0, Level::received);
  } else {
    erase(access);
  }
  succeed(channel, request, target);
}

void TargetService::succeed(Channel& channel, const wire::Head& request, Exposed& target) {
  if (request.type <= FrameType::read)
    (request.type == FrameType::read ? context_.stats.bytes_sent : context_.stats.bytes_received)
        .add(request.length);
  if (request.type != FrameType::read && !fetches(request))
    context_.note_placed(channel, target.memory, FrameType::result, request.id);
  if (!target.standing()) {
    if (request.type != FrameType::finish) target.outcome.length += extent_of(request);
    if (exposures_.release(target)) end(target, static_cast<Status>(target.outcome.status), Code::ok);
  } else if (target.notifies(request)) {
    context_.complete(
        base::to_c({.context = target.outcome.context,
                    .kind = Kind::access,
                    .effect = Effect::complete,
                    .access = access_of(request),
                    .peer = Peer({target.host != 0 ? target.host : channel.address.ip, channel.address.port},
                                 channel.identity),
                    .tag = Tag{target.outcome.tag},
                    .length = extent_of(request),
                    .offset = request.offset,
                    .immediate = request.optional_immediate(),
                    .last = false}));
  }
}

void TargetService::on_cancel(Channel& channel, std::uint64_t id) {
  if (Access* access = by_id_.find(id, channel.serial)) abort(*access, Status::aborted);
}

// The operation has failed, which spends its target. A region that stands goes on.
[[gnu::cold, gnu::noinline]] void TargetService::abort(Access& access, Status status) {
  Exposed* target = access.target;
  const bool held_commits = access.request.type == FrameType::write && !access.flushing.started;
  erase(access);
  if (target == nullptr) return;
  if (!target->standing())
    return end(*target, status, status == Status::flush_failed ? Code::flush_failed : Code::aborted);
  if (held_commits && target->waiting_commits > 0) run_commits(*target);
}

[[gnu::noinline]] void TargetService::erase(Access& access) {
  stop_waiting(access);
  if (access.owes_report) context_.completions.unreserve();
  if (access.request.type == FrameType::commit && !access.flushing.started) --access.target->waiting_commits;
  if (access.arguments != nullptr) arguments_.destroy(*access.arguments);
  --access.channel->open_accesses;
  by_id_.erase(access);
  unlist<OfChannel>(access);
  unlist<OfTarget>(access);
  Outbox::withdraw(access);
  access.arrived.release(access.channel->runs);
  if (access.frames == 0) accesses_.destroy(access);
}

// Operations still under way are told `code`.
void TargetService::end(Exposed& target, Status status, Code code) {
  while (!target.accesses.empty()) {
    auto& access = static_cast<Access&>(target.accesses.front());
    context_.result(*access.channel, access.request.id, code);
    erase(access);
  }
  exposures_.complete(target, status);
}

void TargetService::end_with_request(std::uint64_t handle, Status status) {
  Exposed* target = holder_of(handle) == Holder::targets ? exposures_.find(slot_of(handle)) : nullptr;
  if (target != nullptr) end(*target, status, Code::revoked);
}

bool TargetService::revoke(std::uint64_t slot) {
  Exposed* target = exposures_.find(slot);
  if (target != nullptr) end(*target, Status::revoked, Code::revoked);
  return target != nullptr;
}

void TargetService::revoke_all() {
  exposures_.for_each([this](Exposed& target) { end(target, Status::revoked, Code::revoked); });
}

void TargetService::expire() {
  while (rma::Target* target = exposures_.targets().expired_target(context_.now())) {
    end(static_cast<Exposed&>(*target), Status::expired, Code::expired);
  }
  while (auto* access = static_cast<Access*>(exposures_.targets().expired_waiter(context_.now()))) {
    refuse(*access->channel, access->request, Code::no_target);
    erase(*access);
  }
}

[[gnu::cold, gnu::noinline]] void TargetService::fail_target(ChannelMember& member, Status status) {
  end(static_cast<Exposed&>(member), status, Code::revoked);
}

void TargetService::fail_access(ChannelMember& member) { erase(static_cast<Access&>(member)); }

}  // namespace tagwire::ops
