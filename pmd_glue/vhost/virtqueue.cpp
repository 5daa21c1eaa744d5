// Walks and checks a guest's descriptor chains, and fills the used ring.
#include "pmd_glue/vhost/virtqueue.hpp"

#define VIRTIO_RING_NO_LEGACY
#include <linux/virtio_ring.h>

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

#include <rte_vhost.h>

namespace tagwire::pmd_glue {
namespace {

template <class T>
T load(T& shared) {
  return std::atomic_ref(shared).load(std::memory_order_acquire);
}
template <class T>
void store(T& shared, std::type_identity_t<T> value) {
  std::atomic_ref(shared).store(value, std::memory_order_release);
}

// The fence keeps the compiler from reading the guest's copy again.
vring_desc snapshot(const void* shared) {
  vring_desc descriptor;
  std::memcpy(&descriptor, shared, sizeof descriptor);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return descriptor;
}

bool lies_in(std::span<const GuestRegion> memory, const void* start, std::size_t length,
             std::size_t alignment) {
  const auto address = reinterpret_cast<std::uintptr_t>(start);
  return address % alignment == 0 && std::ranges::any_of(memory, [&](const GuestRegion& region) {
           const std::uintptr_t offset = address - reinterpret_cast<std::uintptr_t>(region.bytes.data());
           return offset < region.bytes.size() && length <= region.bytes.size() - offset;
         });
}

vring_avail& available_of(const Virtqueue::Layout& layout) {
  return *static_cast<vring_avail*>(layout.available);
}
vring_used& used_of(const Virtqueue::Layout& layout) { return *static_cast<vring_used*>(layout.used); }

}  // namespace

// DPDK checks where a ring starts, but keeps one that runs past the end of its region.
Virtqueue::Virtqueue(const Layout& layout, std::span<const GuestRegion> memory)
    : layout_(layout), memory_(memory) {
  const std::size_t size = layout.size;
  broken_ = !std::has_single_bit(size) ||
            !lies_in(memory, layout.descriptors, size * sizeof(vring_desc), VRING_DESC_ALIGN_SIZE) ||
            !lies_in(memory, layout.available, sizeof(vring_avail) + (size * sizeof(__u16)),
                     VRING_AVAIL_ALIGN_SIZE) ||
            !lies_in(memory, layout.used, sizeof(vring_used) + (size * sizeof(vring_used_elem)),
                     VRING_USED_ALIGN_SIZE);
  if (broken_) return;
  auto*& record = layout_.open_requests;
  if (record != nullptr && record->desc_num < size) record = nullptr;
  for (std::uint16_t head = 0; record != nullptr && head < size; ++head) {
    if (record->desc[head].inflight != 0) to_repeat_.push_back(head);
  }
  next_used_ = load(used_of(layout_).idx);
  next_available_ = static_cast<std::uint16_t>(next_used_ + to_repeat_.size());
  if (record != nullptr) record->used_idx = next_used_;
}

bool Virtqueue::take(DescriptorChain& chain) {
  if (broken_) return false;
  if (!to_repeat_.empty()) {
    chain.head = to_repeat_.back();
    to_repeat_.pop_back();
  } else {
    vring_avail& ring = available_of(layout_);
    const auto waiting = static_cast<std::uint16_t>(load(ring.idx) - next_available_);
    if (waiting == 0) return false;
    chain.head = load(ring.ring[next_available_++ & (layout_.size - 1)]);
    broken_ = waiting > layout_.size || chain.head >= layout_.size;
    if (broken_) return false;
    if (layout_.open_requests != nullptr) store(layout_.open_requests->desc[chain.head].inflight, 1);
  }
  chain.valid = true;
  chain.readable.clear();
  chain.writable.clear();
  if (!walk(chain)) {
    chain.valid = false;
    chain.writable.clear();
  }
  return true;
}

// As much as lies in one region, which is nothing for an address outside the guest's memory.
std::span<std::byte> Virtqueue::translate(std::uint64_t address, std::uint64_t length) const {
  for (const GuestRegion& region : memory_) {
    const std::uint64_t offset = address - region.guest_address;
    if (offset < region.bytes.size())
      return region.bytes.subspan(offset, std::min(length, region.bytes.size() - offset));
  }
  return {};
}

bool Virtqueue::append(std::vector<std::span<std::byte>>& pieces, std::uint64_t address,
                       std::uint64_t length) const {
  while (length > 0) {
    const std::span<std::byte> piece = translate(address, length);
    if (piece.empty()) return false;
    pieces.push_back(piece);
    address += piece.size();
    length -= piece.size();
  }
  return true;
}

// Returns whether it has come to a last descriptor that lies in the guest's memory.
bool Virtqueue::walk(DescriptorChain& chain) const {
  std::span table(static_cast<std::byte*>(layout_.descriptors), layout_.size * sizeof(vring_desc));
  bool indirect = false;
  for (std::size_t index = chain.head, count = 0; count <= kMaxDescriptors; ++count) {
    if (index >= table.size() / sizeof(vring_desc)) return false;
    const vring_desc descriptor = snapshot(&table[index * sizeof(vring_desc)]);
    if ((descriptor.flags & VRING_DESC_F_INDIRECT) != 0) {
      table = translate(descriptor.addr, descriptor.len);
      if (std::exchange(indirect, true) || table.size() != descriptor.len) return false;
      index = 0;
      continue;
    }
    const bool writable = (descriptor.flags & VRING_DESC_F_WRITE) != 0;
    const bool fits = (writable || chain.writable.empty()) && descriptor.len > 0 &&
                      append(writable ? chain.writable : chain.readable, descriptor.addr, descriptor.len);
    if ((descriptor.flags & VRING_DESC_F_NEXT) == 0) return fits;
    chain.valid &= fits;
    index = descriptor.next;
  }
  return false;
}

// The order of the stores is that of the vhost-user specification. If this process dies between two of them,
// DPDK mends the record when the next one starts.
void Virtqueue::complete(std::uint16_t head, std::uint32_t bytes_written) {
  if (layout_.logged_by) {
    completed_.head = head;
    completed_.readable.clear();
    completed_.writable.clear();
    walk(completed_);
    for (const std::span<std::byte> piece : completed_.writable) log_change(piece.data(), piece.size());
  }
  vring_used& ring = used_of(layout_);
  auto* const record = layout_.open_requests;
  ring.ring[next_used_++ & (layout_.size - 1)] = {head, bytes_written};
  if (record != nullptr) store(record->last_inflight_io, head);
  store(ring.idx, next_used_);
  if (record != nullptr) {
    store(record->desc[head].inflight, 0);
    store(record->used_idx, next_used_);
  }
  owes_interrupt_ = true;
}

// QEMU's record does not migrate with the guest. So the open requests go back into the available ring, in the
// places of the last that were taken. If this process dies meanwhile, those that are still in the record are
// the first there, and the next process skips just as many.
void Virtqueue::stop() {
  if (broken_) return;
  interrupt();
  ask_for_kicks(true);
  for (std::size_t index = 0; index < to_repeat_.size(); ++index)
    store(available_of(layout_).ring[(next_used_ + index) & (layout_.size - 1)], to_repeat_[index]);
  for (; !to_repeat_.empty() && layout_.open_requests != nullptr; to_repeat_.pop_back())
    store(layout_.open_requests->desc[to_repeat_.back()].inflight, 0);
  // A migration ends only after the queues have stopped, so this is soon enough for the rings.
  log_change(layout_.available, sizeof(vring_avail) + (layout_.size * sizeof(__u16)));
  log_change(layout_.used, sizeof(vring_used) + (layout_.size * sizeof(vring_used_elem)));
}

void Virtqueue::log_change(const void* start, std::size_t length) const {
  for (const GuestRegion& region : memory_) {
    const std::uintptr_t offset =
        reinterpret_cast<std::uintptr_t>(start) - reinterpret_cast<std::uintptr_t>(region.bytes.data());
    if (layout_.logged_by && offset < region.bytes.size())
      rte_vhost_log_write(*layout_.logged_by, region.guest_address + offset, length);
  }
}

void Virtqueue::interrupt() {
  if (broken_ || !std::exchange(owes_interrupt_, false)) return;
  std::atomic_thread_fence(std::memory_order_seq_cst);
  if ((load(available_of(layout_).flags) & VRING_AVAIL_F_NO_INTERRUPT) == 0)
    eventfd_write(layout_.interrupt, 1);
}

bool Virtqueue::ask_for_kicks(bool wanted) {
  if (broken_) return false;
  store(used_of(layout_).flags, wanted ? 0 : VRING_USED_F_NO_NOTIFY);
  std::atomic_thread_fence(std::memory_order_seq_cst);
  return load(available_of(layout_).idx) != next_available_;
}

}  // namespace tagwire::pmd_glue
