// Turns the C API's `tw_work` into the engine's work descriptor.
//
// It refuses only what a descriptor cannot express. `ops::check` decides whether the result makes sense.
#pragma once

#include <cstring>

#include "engine/base/address_table.hpp"
#include "engine/base/failure.hpp"
#include "engine/base/work.hpp"
#include "rma/target_table.hpp"

namespace tagwire::api {

using base::Verb;
using base::Work;

// A flag of the C API is the descriptor's own bit, or that bit one byte higher where two flags share it.
constexpr std::uint8_t fold_flags(std::uint32_t flags) {
  return static_cast<std::uint8_t>(flags | (flags >> 8));
}
static_assert(fold_flags(TW_FENCE) == Work::kFence && fold_flags(TW_MORE) == Work::kMore &&
              fold_flags(TW_WAIT | TW_PATIENT) == Work::kWait &&
              fold_flags(TW_NOTICE | TW_REPORT) == Work::kNotice &&
              fold_flags(TW_IMMEDIATE) == Work::kHasValue &&
              fold_flags(TW_UNTAGGED | TW_REGION) == Work::kNoTag &&
              fold_flags(TW_SINGLE_USE) == Work::kSingleUse && fold_flags(TW_OWN_TAG) == 0);

[[gnu::noinline]] inline bool set_host(base::WorkRequest& out) {
  const std::optional<base::Host> host = base::AddressTable::of_process().at(out.work.ip);
  if (host) out.set_host(*host);
  return host.has_value();
}

inline base::Refusal set_peer(tw_peer peer, base::WorkRequest& out) {
  const Address address = tw_detail::from_c(peer.address);
  out.work.ip = address.ip;
  out.work.port = address.port;
  out.work.identity = peer.identity;
  if (peer.address <= TW_ANY_ADDRESS && (base::is_ipv4(address.ip) || set_host(out))) return {};
  return {"the peer's address is unknown; get one from tw_address_parse"};
}

// Appends `count` elements to the payload. False if they are missing, or more than `most`.
inline bool append(base::WorkRequest& out, const void* data, std::size_t count, std::size_t width,
                   std::size_t most) {
  if (count == 0) return true;
  if (data == nullptr || count > most) return false;
  std::memcpy(&out.room[out.work.payload], data, count * width);
  out.work.payload += static_cast<std::uint16_t>(count * width);
  return true;
}

inline base::Refusal translate_opening(const tw_work& in, Work& work) {
  if (in.access > UINT8_MAX) return {"the access is unknown; combine values of enum tw_access"};
  work.access_bits = static_cast<std::uint8_t>(in.access);
  if (in.verb != TW_EXPOSE) return {};
  if ((in.flags & TW_OWN_TAG) != 0 && (in.tag & rma::TargetTable::kPickedBit) != 0)
    return {"a target's own tag is too large; keep it below 2^63"};
  return {};
}

inline base::Refusal translate_atomic(const tw_work& in, base::WorkRequest& out) {
  if (in.atomic_op > TW_ATOMIC_MASKED_SWAP || in.atomic_type > static_cast<std::uint32_t>(NumberType::f64))
    return {
        "the atomic's operation or type is unknown; give one of enum tw_atomic_op and of enum "
        "tw_number_type"};
  out.work.atomic_op = static_cast<AtomicOp>(in.atomic_op);
  out.work.number_type = static_cast<NumberType>(in.atomic_type);
  const std::size_t compared = compares(out.work.atomic_op) ? in.operands_length : 0;
  if (!append(out, in.operands, in.operands_length, 1, TW_MAX_ATOMIC_BYTES) ||
      !append(out, in.compare, compared, 1, TW_MAX_ATOMIC_BYTES))
    return {"an atomic's operands are missing or too long; give up to 128 bytes"};
  return {};
}

// A field that is set to no purpose is a mistake, and a later release may give it a meaning.
inline bool sets_unused_field(const tw_work& in, Verb verb) {
  const auto unless = [](bool used, std::uint64_t field) { return used ? 0 : field; };
  const base::VerbTraits& traits = base::traits_of(verb);
  const bool opens = traits.role == base::VerbTraits::Role::opens;
  const bool claimed = verb == Verb::receive_claimed;
  const bool tagged = opens ? (in.flags & TW_OWN_TAG) != 0 : !claimed && (in.flags & TW_UNTAGGED) == 0;
  return (unless(tagged, in.tag) |
          unless((traits.flags & TW_REGION) != 0 || verb == Verb::open_region, in.offset) |
          unless((in.flags & TW_IMMEDIATE) != 0, in.immediate) |
          unless(verb == Verb::receive || verb == Verb::receive_many, in.ignore) |
          unless(verb == Verb::receive_many, in.min_free) | unless(claimed, in.message) |
          unless(opens, in.access) | unless(verb == Verb::send, in.target) |
          unless(verb == Verb::finish, in.code) | unless(verb == Verb::atomic, in.operands_length) |
          unless(verb == Verb::commit, in.range_count)) != 0;
}

// `verb` is `in.verb`, which the caller has found to be an operation.
inline base::Refusal translate(const tw_work& in, Verb verb, base::WorkRequest& out) {
  Work& work = out.work;
  work.verb = verb;
  const base::VerbTraits& traits = base::traits_of(verb);
  if ((in.flags & ~traits.flags) != 0)
    return {"a flag is unknown, or is not for this verb; see the table in api.md"};
  if (in.level > (traits.default_level != TW_LEVEL_DEFAULT ? TW_LEVEL_PERSISTENT : TW_LEVEL_DEFAULT))
    return {"the level is unknown, or this verb has none; give one of enum tw_level, or 0"};
  if (in.timeout_ns != 0 && verb != Verb::expose && traits.role != base::VerbTraits::Role::initiates)
    return {"a receive or a region has no timeout; leave it at 0, and cancel it", Status::not_supported};
  if (sets_unused_field(in, verb))
    return {
        "a field is set that this verb does not use, such as a tag without TW_OWN_TAG or an immediate "
        "without "
        "TW_IMMEDIATE; leave it at 0, or add its flag"};
  if (const base::Refusal refusal = set_peer(in.peer, out)) return refusal;
  const std::uint32_t level = in.level != TW_LEVEL_DEFAULT ? in.level : std::uint32_t{traits.default_level};
  work.level = static_cast<Level>(std::max(level, 1U) - 1);
  work.flags = fold_flags(in.flags);
  work.name = in.tag;
  work.offset = in.offset;
  work.value = in.immediate;
  work.buffer = base::segment_of(in.buffer, in.length);
  work.timeout = Duration(in.timeout_ns);
  out.context = in.context;

  if (in.list_count > 0) [[unlikely]] {
    static_assert(sizeof(iovec) == sizeof(Range));
    if (!traits.takes_list || in.length > 0 ||
        !append(out, in.list, in.list_count, sizeof(iovec), TW_MAX_SEGMENTS))
      return {
          "the list is null or too long, or this verb takes none; give either a buffer or up to 64 segments"};
    work.flags |= Work::kList;
  }
  switch (verb) {
    case Verb::send: work.offset = in.target; return {};
    case Verb::receive_many: work.value = in.min_free; [[fallthrough]];
    case Verb::receive: work.offset = in.ignore; return {};
    case Verb::receive_claimed: work.name = in.message; return {};
    case Verb::expose:
    case Verb::open_region: return translate_opening(in, work);
    case Verb::atomic: return translate_atomic(in, out);
    case Verb::commit:
      if (append(out, in.ranges, in.range_count, sizeof(tw_range), TW_MAX_COMMIT_RANGES)) return {};
      return {"a commit's ranges are null or too many; give 1 to 16"};
    case Verb::finish: work.value = in.code; return {};
    default: return {};
  }
}

}  // namespace tagwire::api
