// Atomic operations on numbers in memory.
#pragma once

#include <cstdint>
#include <span>

namespace tagwire::rma {

// The numbers of both go on the wire.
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
enum class NumberType : std::uint8_t { i8, u8, i16, u16, i32, u32, i64, u64, f32, f64 };

// The size of one number, or 0 if the operation does not exist for that type.
std::size_t atomic_width(AtomicOp op, NumberType type);

// Applies each operand to the number at its place in `memory`, and replaces it by that number's old value.
// `compare` is for the operations that compare or mask. An aligned number changes atomically for the CPUs
// too.
void apply_atomic(AtomicOp op, NumberType type, std::byte* memory, std::span<std::byte> operands,
                  const std::byte* compare);

}  // namespace tagwire::rma
