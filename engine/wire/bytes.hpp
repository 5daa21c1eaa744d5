// Little-endian integers at any alignment. Callers check the bounds, once for a whole header.
#pragma once

#include <bit>
#include <concepts>
#include <cstring>

#include "engine/base/types.hpp"

namespace tagwire::wire {

static_assert(std::endian::native == std::endian::little);

template <std::unsigned_integral T>
T take(const std::byte*& cursor) {
  T value;
  std::memcpy(&value, cursor, sizeof value);
  cursor += sizeof value;
  return value;
}

template <std::unsigned_integral T>
void put(std::byte*& cursor, std::type_identity_t<T> value) {
  std::memcpy(cursor, &value, sizeof value);
  cursor += sizeof value;
}

}  // namespace tagwire::wire
