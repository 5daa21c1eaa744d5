// Carries hosts across a ring, between two processes that each have a host table of their own.
#pragma once

#include <vector>

#include "engine/base/host_table.hpp"

namespace tagwire::ipc {

// Both ends of a ring keep the hosts that it has named lately, in the same slots. In a cell, a slot stands in
// the place of a table's number. When the slot gets a new host, that host is written beside the cell. So a
// steady load takes no lock at either end.
class RingHosts {
 public:
  explicit RingHosts(base::HostTable& table) : table_(table) {}

  // For the producer: what to put in the cell for a number of its table.
  [[gnu::noinline]] std::uint32_t encode(std::uint32_t number, base::Host& beside) {
    const std::uint32_t slot = number % kSlots;
    if (held(slot).number() == number) return kFirst | slot;
    held(slot) = {table_, number};
    beside = table_.at(number).value_or(base::Host{});
    return kFirst | kNew | slot;
  }

  // For the consumer, which must see every cell in order. It gives 0 for a slot that has no host.
  [[gnu::noinline]] std::uint32_t decode(std::uint32_t in_cell, const base::Host& beside) {
    if ((in_cell & kNew) != 0) held(in_cell % kSlots) = {table_, base::Host(beside)};
    return held(in_cell % kSlots).number();
  }

 private:
  static constexpr std::uint32_t kFirst = 0xe0000000;
  static constexpr std::uint32_t kNew = 0x10000;
  static constexpr std::uint32_t kSlots = 4096;

  base::HeldHost& held(std::uint32_t slot) {
    if (slots_.empty()) slots_.resize(kSlots);
    return slots_[slot];
  }

  base::HostTable& table_;
  std::vector<base::HeldHost> slots_;
};

}  // namespace tagwire::ipc
