// Opens targets and regions, claims them for peers' requests, and reports their completions.
#include "engine/ops/exposures.hpp"

namespace tagwire::ops {
namespace {

using wire::Code;
using wire::FrameType;

static_assert(static_cast<rma::Rights>(Access::read) == rma::kRead &&
              static_cast<rma::Rights>(Access::write) == rma::kWrite &&
              static_cast<rma::Rights>(Access::atomic) == rma::kAtomic);

Code code_for(rma::Refusal refusal) {
  switch (refusal) {
    case rma::Refusal::wrong_access: return Code::access_denied;
    case rma::Refusal::out_of_bounds: return Code::out_of_bounds;
    case rma::Refusal::wrong_level: return Code::not_supported;
    default: return Code::no_target;
  }
}

telemetry::Counter& outcome_counter(base::Stats& stats, Status status) {
  if (status == Status::ok) [[likely]]
    return stats.targets_completed;
  switch (status) {
    case Status::declined: return stats.targets_declined;
    case Status::aborted: return stats.targets_aborted;
    case Status::revoked: return stats.targets_revoked;
    case Status::expired: return stats.targets_expired;
    default: return stats.targets_failed;
  }
}

rma::Attempt attempt_for(const Channel& channel, const wire::Head& request, ConstBytes arguments) {
  rma::Attempt attempt{.tag = request.tag, .peer = id_of(channel)};
  if (request.type == FrameType::finish) return attempt;
  const rma::Rights durable = request.level() == Level::persistent ? rma::kDurable : 0;
  if (request.type == FrameType::commit) {
    attempt.needs = durable;
    attempt.offset = UINT64_MAX;
    std::uint64_t end = 0;
    for_each_range(arguments, [&](Range range) {
      attempt.offset = std::min(attempt.offset, range.offset);
      end = std::max(end, range.offset + std::min(range.length, ~range.offset));
    });
    attempt.length = end - attempt.offset;
    return attempt;
  }
  if (request.type == FrameType::read) {
    attempt.needs = (channel.features & wire::kPersistence) != 0 ? rma::kRead : rma::kRead | rma::kVolatile;
  } else {
    attempt.needs = (request.type == FrameType::write ? rma::kWrite : rma::kAtomic) | durable;
  }
  attempt.offset = request.offset;
  attempt.length = extent_of(request);
  attempt.more = request.has(wire::kMore);
  return attempt;
}

}  // namespace

Exposures::Exposures(Context& context)
    : context_(context),
      pool_(context.limits.operations),
      targets_(context.limits.operations, context.hash_seed),
      regions_(context.limits.operations, context.hash_seed) {}

Exposed* Exposures::open(const WorkRequest& request, Status& refusal) {
  const Work& work = request.work;
  const auto refuse = [&](Status status) { return refusal = status, nullptr; };
  if (!context_.completions.has_room()) return refuse(Status::try_again);
  Channel* channel = is_any(work.peer()) ? nullptr : context_.reach(request);
  if (channel == nullptr && !is_any(work.peer())) return refuse(Status::overloaded);
  Memory memory;
  if (!memory.attach(request, context_.scratch)) return refuse(Status::try_again);

  const bool region = work.verb == Verb::open_region;
  const bool durable = context_.durable(memory);
  const bool persistent = !region && work.level == Level::persistent;
  if (persistent &&
      (work.lets_peer_change() ? !durable
                               : channel != nullptr && (channel->features & wire::kPersistence) == 0)) {
    memory.release(context_.scratch);
    return refuse(Status::not_supported);
  }

  context_.completions.reserve();
  Exposed& target = *pool_.create();
  target.memory = memory;
  target.level = region ? Level::visible : work.level;
  target.reports = work.has(Work::kNotice);
  target.needs_data = (work.access_bits & TW_ACCESS_FINISH) == 0;
  target.outcome = base::to_c({.context = request.context,
                               .kind = region ? Kind::region : Kind::target,
                               .peer = work.peer(),
                               .tag = Tag{work.name}});
  refusal = channel == nullptr ? Status::ok : context_.join(*channel, channel->targets, target, request);

  const int rights = (work.access_bits & static_cast<int>(Access::all)) | (durable ? rma::kDurable : 0) |
                     (persistent ? 0 : rma::kVolatile);
  const bool expires = !region && work.timeout != Duration::zero();
  const bool stands = region && !work.has(Work::kSingleUse);
  table_of(target).arm(target, {.tag = work.name,
                                .peer = channel != nullptr ? id_of(*channel) : rma::PeerId::any,
                                .length = memory.size(),
                                .rights = static_cast<rma::Rights>(rights),
                                .deadline = expires ? after(context_.now(), work.timeout) : kNever,
                                .state = stands ? rma::TargetState::standing : rma::TargetState::armed,
                                .origin = region ? work.offset : 0});
  return &target;
}

Exposed* Exposures::claim(Channel& channel, const wire::Head& request, ConstBytes arguments, Code& refusal) {
  const rma::Claim claim =
      (request.keyed() ? regions_ : targets_).claim(attempt_for(channel, request, arguments));
  if (claim.target == nullptr) {
    refusal = code_for(claim.refusal);
    return nullptr;
  }

  auto& target = static_cast<Exposed&>(*claim.target);
  tw_completion& outcome = target.outcome;
  if (request.type != FrameType::finish) outcome.effect = TW_EFFECT_POSSIBLE;
  if (target.standing()) return &target;
  if (target.channel == nullptr) {
    context_.adopt(channel, channel.targets, target);
    outcome.peer.address = pack(channel.address);
  }
  outcome.peer.identity = channel.identity;
  outcome.access |= static_cast<std::uint8_t>(access_of(request));
  if (request.type == FrameType::finish) {
    outcome.code = static_cast<std::uint32_t>(request.immediate);
    if ((claim.first && target.needs_data) || outcome.code != 0) outcome.status = TW_DECLINED;
  } else {
    const std::uint64_t offset = request.offset - target.origin();
    outcome.offset = claim.first ? offset : std::min(outcome.offset, offset);
    if (request.has(wire::kHasImmediate)) {
      outcome.has_immediate = 1;
      outcome.immediate = request.immediate;
    }
  }
  return &target;
}

void Exposures::complete(Exposed& target, Status status) {
  table_of(target).remove(target);
  target.outcome.status = static_cast<tw_status>(status);
  if (target.outcome.kind == TW_KIND_TARGET) outcome_counter(context_.stats, status).add();
  if (status == Status::ok) target.outcome.effect = TW_EFFECT_COMPLETE;
  context_.complete(target.outcome);
  target.memory.release(context_.scratch);
  pool_.destroy(target);
}

}  // namespace tagwire::ops
