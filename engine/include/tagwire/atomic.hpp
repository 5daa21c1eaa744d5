// Atomic operations on a peer's numbers.
#pragma once

#include <tagwire/tagwire.h>

#include <bit>
#include <cstdint>
#include <span>
#include <type_traits>

namespace tagwire::inline tw_v2 {

// tagwire.h explains them.
enum class AtomicOp : std::uint8_t {
  add,
  swap,
  compare_swap,
  min,
  max,
  bit_and,
  bit_or,
  bit_xor,
  swap_if_ne,
  swap_if_le,
  swap_if_lt,
  swap_if_ge,
  swap_if_gt,
  masked_swap
};
// Whether the operation takes `compare`.
constexpr bool compares(AtomicOp op) { return op == AtomicOp::compare_swap || op >= AtomicOp::swap_if_ne; }
enum class NumberType : std::uint8_t { i8, u8, i16, u16, i32, u32, i64, u64, f32, f64 };

// The most that one call takes in `operands`.
inline constexpr std::size_t kMaxAtomicBytes = TW_MAX_ATOMIC_BYTES;

template <class T>
  requires(std::is_arithmetic_v<T> && sizeof(T) <= 8)
inline constexpr auto kNumberType =
    static_cast<NumberType>(std::is_floating_point_v<T>
                                ? 8 + (sizeof(T) / 8)
                                : (2 * std::countr_zero(sizeof(T))) + (std::is_signed_v<T> ? 0 : 1));

// One operation on each of some consecutive numbers. The call copies `operands` and `compare`.
struct Atomic {
  AtomicOp op = AtomicOp::add;
  NumberType type = NumberType::u64;
  std::span<const std::byte> operands{};
  std::span<const std::byte> compare{};  // as long, for an operation that compares
  std::span<std::byte> fetched{};        // as long, or empty: gets the old values by the completion

  // For one number. They refer to their arguments, so use them inside the call.
  template <class T>
  static Atomic of(AtomicOp op, const T& operand, T* fetched = nullptr) {
    return {.op = op,
            .type = kNumberType<T>,
            .operands = std::as_bytes(std::span(&operand, 1)),
            .fetched = std::as_writable_bytes(std::span(fetched, fetched != nullptr ? 1 : 0))};
  }
  template <class T>
  static Atomic compare_swap(const T& expected, const T& desired, T* fetched = nullptr) {
    Atomic atomic = of(AtomicOp::compare_swap, desired, fetched);
    atomic.compare = std::as_bytes(std::span(&expected, 1));
    return atomic;
  }
};

}  // namespace tagwire::inline tw_v2
