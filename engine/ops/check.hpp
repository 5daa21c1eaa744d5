// The one check of a work descriptor, for everything that does not depend on an endpoint's state.
//
// The C API runs it on each call in every mode, and the daemon runs it again because it trusts no client.
// The engine relies on it, and checks nothing twice.
#pragma once

#include "engine/base/failure.hpp"
#include "engine/ops/heads.hpp"

namespace tagwire::ops {

inline bool is_any(const Peer& peer) { return pack(peer.address()) == TW_ANY_ADDRESS; }
inline bool is_one_or_any(const Peer& peer) { return peer.address().ip != 0 && peer.address().port != 0; }

inline constexpr base::Refusal kNoPeer{
    "the peer has no address or no port; give both, or TW_ANY_ADDRESS where that is allowed"};

inline constexpr base::Refusal kNegativeTimeout{"the timeout is negative; give 0 for none"};

// A process has no memory above user space, and none at null, which the subtraction wraps to the top.
inline bool could_be_memory(Range segment) {
  return (((segment.offset - 1) | segment.length) >> 56) == 0 || segment.length == 0;
}

[[gnu::noinline]] inline bool could_be_memory(const WorkRequest& list) {
  return std::ranges::all_of(list.segments(), [](Range each) { return could_be_memory(each); });
}

inline base::Refusal check_opening(const Work& work) {
  const Access possible = work.verb == Verb::expose ? Access::all | Access::finish : Access::all;
  if (work.access() == Access{} || (work.access() | possible) != possible)
    return {"the access is missing or unknown; allow reads, writes or atomics, or for a target a finish"};
  if (work.timeout < Duration::zero()) return kNegativeTimeout;
  if (work.offset > INT64_MAX) return {"a region's offset is too large; keep it below 2^63"};
  return {};
}

[[gnu::noinline]] inline base::Refusal check_arguments(const Work& work) {
  const wire::Head head = head_of(work, work.verb);
  if (work.payload > wire::kMaxArguments || !well_formed(head)) {
    return {work.verb == Verb::commit
                ? "a commit needs ranges; give 1 to 16"
                : "the atomic's operation and type do not go together, or its operands are not "
                  "whole numbers of 1 to 128 bytes in all; check them"};
  }
  if (fetches(head) && work.buffer.length != extent_of(head))
    return {"an atomic's buffer is not as long as its operands; make it so, or leave it empty"};
  return {};
}

// `verb` is the request's own, and must be that of an operation. It is passed apart so that it can be a
// constant.
inline base::Refusal check(const WorkRequest& request, Verb verb) {
  const Work& work = request.work;
  const base::VerbTraits& traits = base::traits_of(verb);
  if (!is_one_or_any(work.peer()) && verb != Verb::receive_claimed) return kNoPeer;
  if (traits.role == base::VerbTraits::Role::initiates) {
    if (is_any(work.peer())) return {"this verb cannot go to any peer; name one"};
    if (work.timeout < Duration::zero()) return kNegativeTimeout;
  }
  if (work.level > Level::persistent) return {"the level is unknown; give one of enum tw_level"};
  const bool listed = work.has(Work::kList);
  if (listed && (!traits.takes_list || work.payload % sizeof(Range) != 0))
    return {"this verb takes no list; give one buffer"};
  if (!(listed ? could_be_memory(request) : could_be_memory(work.buffer)))
    return {"a buffer starts at null or is longer than memory; check its address and length"};
  if (traits.data == base::VerbTraits::Data::none && work.buffer.length != 0)
    return {"this verb carries no data; leave its buffer empty"};
  if (verb >= Verb::write && work.has(Work::kNoTag) && work.has(Work::kMore | Work::kWait))
    return {"`more` and `wait` are for targets; leave them out for a region"};

  switch (verb) {
    case Verb::send:
      if (work.level == Level::persistent)
        return {"a send cannot be persistent; use a write", Status::not_supported};
      return {};
    case Verb::receive_many:
      if (work.buffer.length < std::max<std::uint64_t>(work.value, 1))
        return {"the buffer is empty or shorter than min_free; give a larger one"};
      return {};
    case Verb::receive_claimed:
      if (work.name == 0) return {"the message has not been claimed; claim it first"};
      return {};
    case Verb::write:
      if (work.has(Work::kNotice) && work.level != Level::persistent)
        return {"only a persistent write has a notice; raise its level, or leave the flag out"};
      return {};
    case Verb::expose:
    case Verb::open_region: return check_opening(work);
    case Verb::atomic:
    case Verb::commit: return check_arguments(work);
    default: return {};
  }
}

}  // namespace tagwire::ops
