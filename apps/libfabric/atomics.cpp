// FI_ATOMIC.
#include "apps/libfabric/atomics.hpp"

#include "apps/libfabric/remote_access.hpp"

namespace tagwire::fabric {
namespace {

static_assert(FI_INT8 == static_cast<int>(NumberType::i8) && FI_UINT64 == static_cast<int>(NumberType::u64) &&
              FI_DOUBLE == static_cast<int>(NumberType::f64));

using List = std::span<const fi_ioc>;
using Room = std::array<std::byte, kMaxAtomicBytes>;

std::size_t width_of(fi_datatype type) {
  return type >= FI_FLOAT ? 4U << (type - FI_FLOAT) : 1U << (type / 2);
}

// `form` is 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC.
std::optional<AtomicOp> op_for(fi_datatype type, fi_op op, std::uint64_t form) {
  const auto only_if = [](bool holds, AtomicOp own) { return holds ? std::optional(own) : std::nullopt; };
  if (type > FI_DOUBLE) return std::nullopt;
  if ((form == FI_COMPARE_ATOMIC) != (op >= FI_CSWAP && op <= FI_MSWAP)) return std::nullopt;
  switch (op) {
    case FI_CSWAP: return AtomicOp::compare_swap;
    case FI_CSWAP_NE: return AtomicOp::swap_if_ne;
    case FI_CSWAP_LE: return AtomicOp::swap_if_le;
    case FI_CSWAP_LT: return AtomicOp::swap_if_lt;
    case FI_CSWAP_GE: return AtomicOp::swap_if_ge;
    case FI_CSWAP_GT: return AtomicOp::swap_if_gt;
    case FI_MSWAP: return only_if(type < FI_FLOAT, AtomicOp::masked_swap);
    case FI_MIN: return AtomicOp::min;
    case FI_MAX: return AtomicOp::max;
    case FI_SUM: return AtomicOp::add;
    case FI_ATOMIC_WRITE: return AtomicOp::swap;
    case FI_BOR: return only_if(type < FI_FLOAT, AtomicOp::bit_or);
    case FI_BAND: return only_if(type < FI_FLOAT, AtomicOp::bit_and);
    case FI_BXOR: return only_if(type < FI_FLOAT, AtomicOp::bit_xor);
    // With zeros, on integers of the same width.
    case FI_ATOMIC_READ: return only_if(form == FI_FETCH_ATOMIC, AtomicOp::bit_or);
    default: return std::nullopt;
  }
}

template <std::uint64_t Form>
int check_valid(fid_ep* /*endpoint*/, fi_datatype type, fi_op op, std::size_t* count) {
  if (!op_for(type, op, Form)) return -FI_EOPNOTSUPP;
  if (count != nullptr) *count = kMaxAtomicBytes / width_of(type);
  return 0;
}

// Nothing if it is too long.
std::optional<std::span<const std::byte>> gather(List list, std::size_t width, Room& room) {
  std::size_t size = 0;
  for (const fi_ioc& each : list) {
    if (each.count > (room.size() - size) / width) return std::nullopt;
    std::copy_n(static_cast<const std::byte*>(each.addr), each.count * width, room.data() + size);
    size += each.count * width;
  }
  return std::span(room).first(size);
}

std::span<std::byte> keep_results(List results, std::size_t width, Posting& posting, Posting::Copy& room) {
  static_assert(sizeof(Room) + (kMaxVectors * sizeof(iovec)) <= sizeof room);
  for (const fi_ioc& each : results) {
    const iovec vector{each.addr, each.count * width};
    std::memcpy(&room[sizeof(Room) + (posting.size++ * sizeof vector)], &vector, sizeof vector);
  }
  return room;
}

struct Operands {
  fi_datatype type;
  fi_op op;
  List values;
  List results{};
  List compared{};
};

ssize_t run(fid_ep* handle, const Operands& given, const RemoteAccess& call) {
  const bool fetches = !given.results.empty();
  const auto op = op_for(given.type, given.op,
                         !given.compared.empty() ? FI_COMPARE_ATOMIC : (fetches ? FI_FETCH_ATOMIC : 0));
  if (!op) return -FI_EOPNOTSUPP;
  if (given.results.size() > kMaxVectors) return -FI_EINVAL;
  const std::size_t width = width_of(given.type);
  const bool only_reads = given.op == FI_ATOMIC_READ;
  Room values{};
  Room compared;
  const auto operands = gather(only_reads ? List() : given.values, width, values);
  const auto compare = gather(given.compared, width, compared);
  std::size_t fetched = 0;
  for (const fi_ioc& each : given.results) fetched += std::min(each.count, values.size() + 1) * width;
  if (!operands || !compare || fetched > values.size()) return -FI_EMSGSIZE;
  Atomic atomic{*op, static_cast<NumberType>(given.type), *operands, *compare};
  if (fetches) atomic.fetched = {static_cast<std::byte*>(given.results[0].addr), fetched};
  if (only_reads) {
    atomic.operands = std::span(values).first(atomic.fetched.size());
    if (given.type >= FI_FLOAT) atomic.type = width == 4 ? NumberType::u32 : NumberType::u64;
  }
  return transfer(handle, [&](RdmEndpoint& endpoint) {
    return access_remotely(
        endpoint, call, FI_ATOMIC | (fetches ? FI_READ : FI_WRITE),
        only_reads ? std::nullopt : std::optional(atomic.operands.size()),
        [&](Posting& posting, const Peer& peer, auto place, const RmaOptions& options) {
          if (given.results.size() > 1)
            atomic.fetched =
                keep_results(given.results, width, posting, endpoint.room_for(posting)).first(fetched);
          return endpoint.engine().atomic(peer, place, atomic, options);
        });
  });
}

// The last arguments of most calls.
ssize_t run_lists(fid_ep* handle, List values, List results, List compared, fi_addr_t peer,
                  std::uint64_t offset, std::uint64_t key, fi_datatype type, fi_op op, void* context) {
  return run(handle, {type, op, values, results, compared},
             {peer, offset, key, 0, context, transmit_flags_of(handle)});
}

ssize_t run_with_flags(fid_ep* handle, const fi_msg_atomic* call, List results, List compared,
                       std::uint64_t flags) {
  if (call->rma_iov_count != 1) return -FI_EINVAL;
  return run(
      handle, {call->datatype, call->op, {call->msg_iov, call->iov_count}, results, compared},
      {call->addr, call->rma_iov->addr, call->rma_iov->key, call->data, call->context, flags & ~kSilent});
}

std::array<fi_ioc, 1> numbers(const void* start, std::size_t count) {
  return {{{const_cast<void*>(start), count}}};
}

}  // namespace

void scatter_results(const Posting::Copy& room, std::size_t count) {
  const std::byte* next = room.data();
  for (std::size_t index = 0; index < count; ++index) {
    iovec vector{};
    std::memcpy(&vector, &room[sizeof(Room) + (index * sizeof vector)], sizeof vector);
    std::copy_n(std::exchange(next, next + vector.iov_len), vector.iov_len,
                static_cast<std::byte*>(vector.iov_base));
  }
}

int query_atomic(fid_domain* /*domain*/, fi_datatype type, fi_op op, fi_atomic_attr* out,
                 std::uint64_t flags) {
  const std::uint64_t form = flags & ~FI_TAGGED;
  if (form != 0 && form != FI_FETCH_ATOMIC && form != FI_COMPARE_ATOMIC) return -FI_EBADFLAGS;
  if (!op_for(type, op, form)) return -FI_EOPNOTSUPP;
  *out = {.count = kMaxAtomicBytes / width_of(type), .size = width_of(type)};
  return 0;
}

fi_ops_atomic& atomic_table() {
  static fi_ops_atomic table{
      .size = sizeof table,
      .write = [](auto ep, auto values, auto count, auto,
                  auto... rest) { return run_lists(ep, numbers(values, count), {}, {}, rest...); },
      .writev = [](auto ep, auto values, auto, auto count,
                   auto... rest) { return run_lists(ep, {values, count}, {}, {}, rest...); },
      .writemsg = [](auto ep, auto call, auto flags) { return run_with_flags(ep, call, {}, {}, flags); },
      .inject =
          [](auto ep, auto values, auto count, auto peer, auto offset, auto key, auto type, auto op) {
            return run(ep, {type, op, numbers(values, count)},
                       {peer, offset, key, 0, nullptr, inject_flags_of(ep)});
          },
      .readwrite =
          [](auto ep, auto values, auto count, auto, auto results, auto, auto... rest) {
            return run_lists(ep, numbers(values, count), numbers(results, count), {}, rest...);
          },
      .readwritev =
          [](auto ep, auto values, auto, auto count, auto results, auto, auto result_count, auto... rest) {
            return run_lists(ep, {values, count}, {results, result_count}, {}, rest...);
          },
      .readwritemsg = [](auto ep, auto call, auto results, auto, auto count,
                         auto flags) { return run_with_flags(ep, call, {results, count}, {}, flags); },
      .compwrite =
          [](auto ep, auto values, auto count, auto, auto compared, auto, auto results, auto, auto... rest) {
            return run_lists(ep, numbers(values, count), numbers(results, count), numbers(compared, count),
                             rest...);
          },
      .compwritev =
          [](auto ep, auto values, auto, auto count, auto compared, auto, auto compared_count, auto results,
             auto, auto result_count, auto... rest) {
            return run_lists(ep, {values, count}, {results, result_count}, {compared, compared_count},
                             rest...);
          },
      .compwritemsg =
          [](auto ep, auto call, auto compared, auto, auto compared_count, auto results, auto, auto count,
             auto flags) {
            return run_with_flags(ep, call, {results, count}, {compared, compared_count}, flags);
          },
      .writevalid = check_valid<0>,
      .readwritevalid = check_valid<FI_FETCH_ATOMIC>,
      .compwritevalid = check_valid<FI_COMPARE_ATOMIC>};
  return table;
}

}  // namespace tagwire::fabric
