// Computes each atomic operation for each number type, chosen through a table of the types.
#include "rma/atomic.hpp"

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cstring>

namespace tagwire::rma {
namespace {

// `Bits` is the unsigned integer of the number's size, so signed sums wrap too.
template <class Number, class Bits>
Bits combine(AtomicOp op, Bits old, Bits operand, Bits compare) {
  const auto old_number = std::bit_cast<Number>(old);
  const auto number = std::bit_cast<Number>(operand);
  const auto compared = std::bit_cast<Number>(compare);
  switch (op) {
    case AtomicOp::add:
      if constexpr (std::is_floating_point_v<Number>) return std::bit_cast<Bits>(old_number + number);
      return static_cast<Bits>(old + operand);
    case AtomicOp::swap: return operand;
    case AtomicOp::compare_swap: return old == compare ? operand : old;
    case AtomicOp::min: return number < old_number ? operand : old;
    case AtomicOp::max: return number > old_number ? operand : old;
    case AtomicOp::bit_and: return old & operand;
    case AtomicOp::bit_or: return old | operand;
    case AtomicOp::bit_xor: return old ^ operand;
    case AtomicOp::swap_if_ne: return compared != old_number ? operand : old;
    case AtomicOp::swap_if_le: return compared <= old_number ? operand : old;
    case AtomicOp::swap_if_lt: return compared < old_number ? operand : old;
    case AtomicOp::swap_if_ge: return compared >= old_number ? operand : old;
    case AtomicOp::swap_if_gt: return compared > old_number ? operand : old;
    case AtomicOp::masked_swap: return static_cast<Bits>((operand & compare) | (old & ~compare));
  }
  return old;
}

template <class Number, class Bits>
void apply(AtomicOp op, std::byte* memory, std::span<std::byte> operands, const std::byte* compare) {
  const auto load = [](const std::byte* at) {
    Bits bits;
    std::memcpy(&bits, at, sizeof bits);
    return bits;
  };
  for (std::size_t at = 0; at < operands.size(); at += sizeof(Bits)) {
    const auto next = [&](Bits old) {
      return combine<Number>(
          op, old, load(&operands[at]),
          op == AtomicOp::compare_swap || op >= AtomicOp::swap_if_ne ? load(compare + at) : Bits{});
    };
    Bits old{};
    if (reinterpret_cast<std::uintptr_t>(memory) % sizeof(Bits) == 0) {
      const std::atomic_ref<Bits> number(*reinterpret_cast<Bits*>(memory + at));
      for (old = number.load(std::memory_order_relaxed); !number.compare_exchange_weak(old, next(old));) {
      }
    } else {
      old = load(memory + at);
      const Bits bits = next(old);
      std::memcpy(memory + at, &bits, sizeof bits);
    }
    std::memcpy(&operands[at], &old, sizeof old);
  }
}

struct TypeEntry {
  std::size_t width;
  void (*apply)(AtomicOp, std::byte*, std::span<std::byte>, const std::byte*);
};

template <class Number, class Bits = std::make_unsigned_t<Number>>
constexpr TypeEntry kEntry{sizeof(Number), apply<Number, Bits>};

constexpr std::array kTypes{kEntry<std::int8_t>,          kEntry<std::uint8_t>,  kEntry<std::int16_t>,
                            kEntry<std::uint16_t>,        kEntry<std::int32_t>,  kEntry<std::uint32_t>,
                            kEntry<std::int64_t>,         kEntry<std::uint64_t>, kEntry<float, std::uint32_t>,
                            kEntry<double, std::uint64_t>};

}  // namespace

std::size_t atomic_width(AtomicOp op, NumberType type) {
  const bool on_bits = (op >= AtomicOp::bit_and && op <= AtomicOp::bit_xor) || op == AtomicOp::masked_swap;
  const bool exists = op <= AtomicOp::masked_swap && type <= (on_bits ? NumberType::u64 : NumberType::f64);
  return exists ? kTypes[static_cast<std::size_t>(type)].width : 0;
}

void apply_atomic(AtomicOp op, NumberType type, std::byte* memory, std::span<std::byte> operands,
                  const std::byte* compare) {
  kTypes[static_cast<std::size_t>(type)].apply(op, memory, operands, compare);
}

}  // namespace tagwire::rma
