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
  switch (status) {
    case Status::ok: return stats.targets_completed;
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
    for_each_range(arguments, [&](Range range) {
      attempt.length = std::max(attempt.length, range.offset + std::min(range.length, ~range.offset));
    });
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

Exposures::Exposures(Context& context, const crypto::Entropy& entropy)
    : context_(context),
      keys_(entropy),
      pool_(context.limits.operations),
      targets_(context.limits.operations, context.hash_seed, crypto::random_number(entropy)),
      regions_(context.limits.operations, context.hash_seed, 0) {}

template <class Byte>
Exposed* Exposures::accept(const BasicBuffers<Byte>& buffers, const TargetOptions& options,
                           const Handed& handed, rma::TargetSpec& spec, Status& refusal) {
  const auto refuse = [&](Status status) { return refusal = status, nullptr; };
  if (!valid(options, std::is_const_v<Byte>)) return refuse(Status::invalid_argument);
  if (!context_.completions.has_room()) return refuse(Status::try_again);
  Channel* channel = is_any(options.peer) ? nullptr : context_.reach(options.peer);
  if (channel == nullptr && !is_any(options.peer)) return refuse(Status::overloaded);
  Memory memory;
  if (const Status status = memory.attach(buffers, context_.scratch); status != Status::ok)
    return refuse(status);

  const bool durable = context_.durable(memory, handed.backing);
  const bool persistent = options.level == Level::persistent;
  if (persistent && (options.access != Access::read
                         ? !durable
                         : channel != nullptr && (channel->features & wire::kPersistence) == 0)) {
    memory.release(context_.scratch);
    return refuse(Status::not_supported);
  }

  context_.completions.reserve();
  Exposed& target = *pool_.create();
  target.memory = memory;
  target.level = options.level;
  target.outcome.context = options.context;
  target.outcome.peer = options.peer;
  spec.peer = channel != nullptr ? id_of(*channel) : rma::PeerId::any;
  spec.length = handed.backing == Backing::direct ? memory.size() : std::min(handed.length, memory.size());
  target.backing = handed.backing;
  target.read_base = memory.size() - spec.length;
  spec.rights = static_cast<rma::Rights>(options.access) | (durable ? rma::kDurable : 0) |
                (persistent ? 0 : rma::kVolatile);
  const bool reached = channel == nullptr || context_.join(*channel, channel->targets, target, options.peer);
  refusal = reached ? Status::ok : Status::peer_restarted;
  return &target;
}

template <class Byte>
Exposed* Exposures::expose(const BasicBuffers<Byte>& buffers, const TargetOptions& options,
                           const Handed& handed, Status& refusal) {
  rma::TargetSpec spec;
  Exposed* target = accept(buffers, options, handed, spec, refusal);
  if (target == nullptr) return nullptr;
  spec.tag = options.tag ? static_cast<std::uint64_t>(*options.tag)
                         : (handed.name ? *handed.name : targets_.pick_tag());
  if (options.timeout) spec.deadline = after(context_.now(), *options.timeout);
  target->outcome.kind = Kind::target;
  target->outcome.tag = Tag{spec.tag};
  targets_.arm(*target, spec);
  return target;
}

template <class Byte>
Exposed* Exposures::open_region(const BasicBuffers<Byte>& buffers, const RegionOptions& options,
                                const Handed& handed, Status& refusal) {
  rma::TargetSpec spec{.standing = !options.single_use};
  Exposed* region =
      accept(buffers, {.peer = options.peer, .access = options.access, .context = options.context}, handed,
             spec, refusal);
  if (region == nullptr) return nullptr;
  spec.tag =
      options.key ? static_cast<std::uint64_t>(*options.key) : (handed.name ? *handed.name : keys_.next());
  region->reports = options.report;
  region->outcome.kind = Kind::region;
  region->outcome.tag = Tag{spec.tag};
  regions_.arm(*region, spec);
  return region;
}

template Exposed* Exposures::expose(const Buffers&, const TargetOptions&, const Handed&, Status&);
template Exposed* Exposures::expose(const ConstBuffers&, const TargetOptions&, const Handed&, Status&);
template Exposed* Exposures::open_region(const Buffers&, const RegionOptions&, const Handed&, Status&);
template Exposed* Exposures::open_region(const ConstBuffers&, const RegionOptions&, const Handed&, Status&);

Exposed* Exposures::claim(Channel& channel, const wire::Head& request, ConstBytes arguments, Code& refusal) {
  const rma::Claim claim =
      (request.keyed() ? regions_ : targets_).claim(attempt_for(channel, request, arguments));
  if (claim.target == nullptr) {
    refusal = code_for(claim.refusal);
    return nullptr;
  }

  auto& target = static_cast<Exposed&>(*claim.target);
  Completion& outcome = target.outcome;
  if (request.type != FrameType::finish) outcome.effect = Effect::possible;
  if (target.standing()) return &target;
  if (target.channel == nullptr) context_.adopt(channel, channel.targets, target);
  outcome.peer = channel.peer();
  outcome.access = outcome.access | access_of(request);
  if (request.type == FrameType::finish) {
    outcome.code = static_cast<std::uint32_t>(request.immediate);
    if (claim.first || outcome.code != 0) outcome.status = Status::declined;
  } else {
    outcome.offset = claim.first ? request.offset : std::min(outcome.offset, request.offset);
    if (request.has(wire::kHasImmediate)) outcome.immediate = request.immediate;
  }
  return &target;
}

void Exposures::complete(Exposed& target, Status status) {
  table_of(target).remove(target);
  target.outcome.status = status;
  if (target.outcome.kind == Kind::target) outcome_counter(context_.stats, status).add();
  if (status == Status::ok) target.outcome.effect = Effect::complete;
  context_.completions.push(target.outcome);
  target.memory.release(context_.scratch);
  pool_.destroy(target);
}

}  // namespace tagwire::ops
