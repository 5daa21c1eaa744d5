#include "engine/ops/target_service.hpp"

namespace tagwire::ops {
namespace {

using wire::Code;
using wire::FrameType;

static_assert(static_cast<rma::Rights>(tagwire::Access::read) == rma::kRead &&
              static_cast<rma::Rights>(tagwire::Access::write) == rma::kWrite);

rma::PeerId id_of(const Channel& channel) { return rma::PeerId{channel.serial}; }

Code code_for(rma::Refusal refusal) {
  if (refusal == rma::Refusal::wrong_access) return Code::access_denied;
  return refusal == rma::Refusal::out_of_bounds ? Code::out_of_bounds : Code::no_target;
}

Status check(const TargetOptions& options, bool constant) {
  const auto rights = static_cast<rma::Rights>(options.access);
  const rma::Rights possible = constant ? rma::kRead : rma::kRead | rma::kWrite;
  if (rights == 0 || (rights & ~possible) != 0 ||
      (!is_any(options.peer) && !Context::is_valid(options.peer)) ||
      (static_cast<std::uint64_t>(options.tag.value_or(Tag{})) & rma::TargetTable::kPickedBit) != 0 ||
      options.timeout.value_or(Duration::zero()) < Duration::zero()) {
    return Status::invalid_argument;
  }
  return options.level >= Level::persistent ? Status::not_supported : Status::ok;
}

}  // namespace

TargetService::TargetService(Context& context, std::uint64_t first_tag)
    : context_(context),
      by_id_(context.limits.inbound, context.hash_seed),
      targets_(context.limits.operations),
      accesses_(context.limits.inbound),
      table_(context.limits.operations, context.hash_seed, first_tag) {}

template <class Byte>
Target TargetService::expose(BasicBuffers<Byte> buffers, const TargetOptions& options) {
  if (const Status status = check(options, std::is_const_v<Byte>); status != Status::ok) return status;
  if (!context_.completions.has_room()) return Status::try_again;
  Channel* channel = is_any(options.peer) ? nullptr : context_.reach(options.peer);
  if (channel == nullptr && !is_any(options.peer)) return Status::overloaded;
  Memory memory;
  if (const Status status = memory.attach(buffers, context_.scratch); status != Status::ok) return status;

  context_.completions.reserve();
  const Tag tag = options.tag ? *options.tag : Tag{table_.pick_tag()};
  Exposed& target = *targets_.create();
  target.memory = memory;
  target.level = options.level;
  target.outcome = {.context = options.context, .kind = Kind::target, .peer = options.peer, .tag = tag};
  table_.arm(target, {.tag = static_cast<std::uint64_t>(tag),
                      .peer = channel != nullptr ? id_of(*channel) : rma::PeerId::any,
                      .length = memory.size(),
                      .rights = static_cast<rma::Rights>(options.access),
                      .deadline = options.timeout ? after(context_.now(), *options.timeout) : kNever});
  const Target handle(make_handle(Holder::targets, targets_.handle_of(target)), tag);

  if (channel != nullptr && !context_.join(*channel, channel->targets, target, options.peer)) {
    fail_target(target, Status::peer_restarted);
  } else if (waiting_ > 0) {
    serve_waiters(target);
  }
  return handle;
}

template Target TargetService::expose(Buffers, const TargetOptions&);
template Target TargetService::expose(ConstBuffers, const TargetOptions&);

rma::Claim TargetService::claim(Channel& channel, const wire::Head& request) {
  rma::Attempt attempt{.tag = request.tag, .peer = id_of(channel)};
  if (request.type != FrameType::finish) {
    attempt.needs = request.type == FrameType::read ? rma::kRead : rma::kWrite;
    attempt.offset = request.offset;
    attempt.length = request.length;
    attempt.more = request.has(wire::kMore);
  }
  const rma::Claim claim = table_.claim(attempt);
  if (claim.target == nullptr) return claim;

  auto& target = static_cast<Exposed&>(*claim.target);
  Completion& outcome = target.outcome;
  if (target.channel == nullptr) context_.adopt(channel, channel.targets, target);
  outcome.peer = channel.peer();
  if (request.type == FrameType::finish) {
    outcome.code = static_cast<std::uint32_t>(request.immediate);
    if (claim.first || outcome.code != 0) outcome.status = Status::declined;
  } else {
    outcome.effect = Effect::possible;
    outcome.offset = claim.first ? request.offset : std::min(outcome.offset, request.offset);
    if (request.has(wire::kHasImmediate)) outcome.immediate = request.immediate;
  }
  return claim;
}

Verdict TargetService::refuse(Channel& channel, const wire::Head& request, Code code) {
  context_.stats.operations_refused.add();
  context_.result(channel, request.id, code);
  return Verdict::accepted;
}

Verdict TargetService::on_head(Channel& channel, const wire::Frame& frame) {
  if (frame.level() == Level::persistent) return refuse(channel, frame, Code::not_supported);
  // Twice the peer's limit, because a read is over for the peer before its `done` gets here.
  if (accesses_.available() == 0 || channel.open_accesses >= 2 * Limits::kMaxRequests) {
    return refuse(channel, frame, Code::overloaded);
  }

  const rma::Claim claimed = claim(channel, frame);
  if (claimed.target == nullptr) {
    // A tag of the engine's is never given out again, so waiting for one would be in vain.
    const bool waits = claimed.refusal == rma::Refusal::no_target && frame.has(wire::kWait) &&
                       (frame.tag & rma::TargetTable::kPickedBit) == 0;
    return waits ? park(channel, frame) : refuse(channel, frame, code_for(claimed.refusal));
  }

  auto& target = static_cast<Exposed&>(*claimed.target);
  if (frame.type == FrameType::finish ||
      (frame.type == FrameType::write && frame.payload.size() == frame.length)) {
    target.memory.scatter(frame.offset, frame.payload);
    succeed(channel, frame, target);
    return Verdict::accepted;
  }
  Access& access = record(channel, frame);
  begin(access, target);
  return frame.type == FrameType::write ? place(access, 0, frame.payload) : Verdict::accepted;
}

TargetService::Access& TargetService::record(Channel& channel, const wire::Head& request) {
  Access& access = *accesses_.create();
  access.request = request;
  ++channel.open_accesses;
  context_.adopt(channel, channel.accesses, access);
  by_id_.insert(access, request.id, channel.serial);
  return access;
}

Verdict TargetService::park(Channel& channel, const wire::Frame& frame) {
  if (channel.waiting_accesses >= Limits::kMaxWaiting || waiting_ >= context_.limits.inbound / 2) {
    return refuse(channel, frame, Code::overloaded);
  }
  ++channel.waiting_accesses;
  ++waiting_;
  table_.wait(record(channel, frame), frame.tag, id_of(channel),
              after(context_.now(), context_.limits.wait_timeout));
  if (frame.type == FrameType::write && frame.payload.size() < frame.length) {
    context_.note(channel, FrameType::hold, frame.id, 0);
  }
  return Verdict::accepted;
}

void TargetService::serve_waiters(Exposed& target) {
  const std::uint64_t handle = targets_.handle_of(target);
  while (targets_.find(handle) != nullptr) {
    auto* access = static_cast<Access*>(table_.waiter_for(target));
    if (access == nullptr) return;
    Channel& channel = *access->channel;
    const wire::Head& request = access->request;
    const rma::Claim claimed = claim(channel, request);
    if (claimed.target == nullptr) {
      refuse(channel, request, code_for(claimed.refusal));
      erase(*access);
      continue;
    }
    stop_waiting(*access);
    begin(*access, static_cast<Exposed&>(*claimed.target));
    if (request.type == FrameType::write && request.length > 0) {
      context_.note(channel, FrameType::pull, request.id, request.length);
    } else if (request.type != FrameType::read) {
      succeed(*access);
    }
  }
}

void TargetService::stop_waiting(Access& access) {
  if (!access.waiting()) return;
  table_.stop_waiting(access);
  --access.channel->waiting_accesses;
  --waiting_;
}

void TargetService::begin(Access& access, Exposed& target) {
  access.target = &target;
  target.accesses.push_back(access);
  const wire::Head& request = access.request;
  if (request.type != FrameType::read) return;

  const Level level = std::max(target.level, request.level());
  access.head = {.type = FrameType::response,
                 .flags = static_cast<std::uint8_t>(level),
                 .id = request.id,
                 .length = request.length};
  access.owner = this;
  access.source = &target.memory;
  access.source_offset = request.offset;
  access.end = request.length;
  access.wants_prompt_ack = level < Level::visible;
  context_.send(*access.channel, access);
}

std::optional<Verdict> TargetService::on_data(Channel& channel, const wire::Frame& frame) {
  Access* access = by_id_.find(frame.id, channel.serial);
  if (access == nullptr) return std::nullopt;
  if (access->request.type != FrameType::write || !within(frame, access->request.length))
    return Verdict::violation;
  // A waiting write is pulled again from its start.
  return access->waiting() ? Verdict::accepted : place(*access, frame.value, frame.payload);
}

Verdict TargetService::place(Access& access, std::uint64_t offset, ConstBytes payload) {
  if (!access.arrived.add(offset, payload.size(), access.channel->runs)) return Verdict::no_room;
  access.target->memory.scatter(access.request.offset + offset, payload);
  if (access.arrived.prefix() == access.request.length) succeed(access);
  return Verdict::accepted;
}

Verdict TargetService::on_done(Channel& channel, const wire::Frame& frame) {
  const auto outcome = wire::Outcome::unpack(frame.value);
  for (std::uint32_t index = 0; index < outcome.count; ++index) {
    Access* access = by_id_.find(frame.id + index, channel.serial);
    if (access == nullptr) continue;
    if (access->request.type != FrameType::read || access->waiting()) return Verdict::violation;
    if (outcome.code != Code::ok) {
      abort(*access, wire::status_of(outcome.code));
    } else if (access->head_written && access->sent == access->end) {
      succeed(*access);
    } else {
      return Verdict::violation;
    }
  }
  return Verdict::accepted;
}

void TargetService::on_drained(Outbound& outbound) {
  auto& access = static_cast<Access&>(outbound);
  if (access.withdrawn) return accesses_.destroy(access);
  if (access.head.level() < Level::visible) succeed(access);
}

void TargetService::succeed(Access& access) {
  Channel& channel = *access.channel;
  Exposed& target = *access.target;
  const wire::Head request = access.request;
  erase(access);
  succeed(channel, request, target);
}

void TargetService::succeed(Channel& channel, const wire::Head& request, Exposed& target) {
  if (request.type != FrameType::read) context_.result(channel, request.id, Code::ok);
  if (request.type != FrameType::finish) target.outcome.length += request.length;
  if (table_.release(target)) end(target, target.outcome.status, Code::ok);
}

void TargetService::on_cancel(Channel& channel, std::uint64_t id) {
  if (Access* access = by_id_.find(id, channel.serial)) abort(*access, Status::aborted);
}

// The initiator has given up, which spends the target.
void TargetService::abort(Access& access, Status status) {
  Exposed* target = access.target;
  erase(access);
  if (target != nullptr) end(*target, status, Code::aborted);
}

void TargetService::erase(Access& access) {
  stop_waiting(access);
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
    Access& access = target.accesses.front();
    context_.result(*access.channel, access.request.id, code);
    erase(access);
  }
  table_.remove(target);
  target.outcome.status = status;
  if (status == Status::ok) target.outcome.effect = Effect::complete;
  context_.completions.push(target.outcome);
  target.memory.release(context_.scratch);
  targets_.destroy(target);
}

bool TargetService::revoke(std::uint64_t slot) {
  Exposed* target = targets_.find(slot);
  if (target != nullptr) end(*target, Status::revoked, Code::revoked);
  return target != nullptr;
}

void TargetService::revoke_all() {
  targets_.for_each([this](Exposed& target) { end(target, Status::revoked, Code::revoked); });
}

void TargetService::expire() {
  while (rma::Target* target = table_.expired_target(context_.now())) {
    end(static_cast<Exposed&>(*target), Status::expired, Code::expired);
  }
  while (auto* access = static_cast<Access*>(table_.expired_waiter(context_.now()))) {
    refuse(*access->channel, access->request, Code::no_target);
    erase(*access);
  }
}

void TargetService::fail_target(ChannelMember& member, Status status) {
  end(static_cast<Exposed&>(member), status, Code::revoked);
}

void TargetService::fail_access(ChannelMember& member) { erase(static_cast<Access&>(member)); }

}  // namespace tagwire::ops
