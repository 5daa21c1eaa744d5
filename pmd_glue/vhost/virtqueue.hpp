// A split virtqueue in the memory of a guest that is not trusted.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

struct rte_vhost_inflight_info_split;  // NOLINT(readability-identifier-naming): DPDK's name

namespace tagwire::pmd_glue {

struct GuestRegion {
  std::uint64_t guest_address = 0;
  std::span<std::byte> bytes;
  int file = -1;  // from which `bytes` are mapped
  std::uint64_t file_offset = 0;
};

// One request of the guest's, as pieces of its memory.
struct DescriptorChain {
  std::uint16_t head = 0;
  // False if the guest has broken a rule. `writable` then either is empty or still ends where the chain does.
  bool valid = true;
  std::vector<std::span<std::byte>> readable;
  std::vector<std::span<std::byte>> writable;
};

// The guest may change its rings at any moment. So each value is read once, and is checked before it is used.
class Virtqueue {
 public:
  // QEMU's largest queue. A chain may not have more descriptors.
  static constexpr std::size_t kMaxDescriptors = 1024;

  struct Layout {
    void* descriptors = nullptr;
    void* available = nullptr;
    void* used = nullptr;
    std::uint16_t size = 0;
    int interrupt = -1;  // an eventfd
    // QEMU keeps this record of the open requests, so that a back end that has restarted can repeat them.
    rte_vhost_inflight_info_split* open_requests = nullptr;
    // While the guest migrates, DPDK's number for the connection, which has the log of changed pages.
    std::optional<int> logged_by;
  };

  // It goes on from what the rings and the record say. `memory` must outlive it.
  Virtqueue(const Layout& layout, std::span<const GuestRegion> memory);

  // The guest has put its rings outside its memory, or nonsense in them. It has to reset the device.
  [[nodiscard]] bool broken() const { return broken_; }
  [[nodiscard]] std::uint16_t next_used() const { return next_used_; }

  // False if there is no request.
  bool take(DescriptorChain& chain);
  void complete(std::uint16_t head, std::uint32_t bytes_written);
  // It is taken again when the queue next starts. Take no other until then.
  void leave_open(std::uint16_t head) { to_repeat_.push_back(head); }
  // Every request must be completed or left open. The rings alone then tell any back end how to go on.
  void stop();
  // Tells the guest of the completions since the last call, unless it has asked not to be told.
  void interrupt();
  // Whether the guest should kick for each request. Returns whether one is waiting.
  bool ask_for_kicks(bool wanted);

 private:
  [[nodiscard]] std::span<std::byte> translate(std::uint64_t address, std::uint64_t length) const;
  bool append(std::vector<std::span<std::byte>>& pieces, std::uint64_t address, std::uint64_t length) const;
  bool walk(DescriptorChain& chain) const;
  void log_change(const void* start, std::size_t length) const;

  Layout layout_;
  std::span<const GuestRegion> memory_;
  std::vector<std::uint16_t> to_repeat_;
  DescriptorChain completed_;
  std::uint16_t next_available_ = 0;
  std::uint16_t next_used_ = 0;
  bool owes_interrupt_ = true;  // an earlier back end may have left one out
  bool broken_ = false;
};

}  // namespace tagwire::pmd_glue
