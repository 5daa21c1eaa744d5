// The memory through which nbdkit's threads hand their requests to `tagwire volume attach`.
#pragma once

#include <semaphore.h>

#include <atomic>

#include "apps/volume/protocol.hpp"

namespace tagwire::volume {

struct NbdSlots {
  static constexpr std::size_t kCount = 64;
  // nbdkit's descriptors. The first is where it looks for a socket that listens.
  static constexpr int kListener = 3;
  static constexpr int kMemory = 4;
  static constexpr int kBell = 5;

  struct Slot {
    Request request;
    int error;
    sem_t done;
  };

  std::array<std::array<std::byte, kMaxTransfer>, kCount> data;
  std::atomic<std::uint64_t> posted;  // a bit for each slot; whoever sets the first rings the bell
  std::atomic<std::uint64_t> size;
  std::atomic<bool> ready;
  bool writable;
  std::uint32_t max_zeroing;
  std::array<Slot, kCount> slots;
};

}  // namespace tagwire::volume
