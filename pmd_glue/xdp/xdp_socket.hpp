// An XDP socket on one queue of a NIC, with frame memory of its own.
#pragma once

#include <xdp/xsk.h>

#include <atomic>
#include <memory>
#include <optional>
#include <vector>

#include "pmd_glue/dpdk/mbufs.hpp"
#include "pmd_glue/os/forks.hpp"

namespace tagwire::pmd_glue {

// The NIC never gets that memory: the kernel copies each frame. In zero-copy mode the host's frames would
// need these slots too. Intel's drivers then drop those that are longer than the slot size that they have
// worked out, and stop the whole queue when this process falls behind.
//
// Frames are also copied between its memory and DPDK's buffers. So a slot goes back to the kernel at once,
// and a socket needs few. All but its counts are for one core.
class XdpSocket {
 public:
  struct Spec {
    std::uint32_t queue = 0;
    std::uint32_t slot_size = 0;
    std::uint32_t receive_slots = 0;
    std::uint32_t transmit_slots = 0;  // a power of two, or 0 for a socket that only receives
  };

  // Throws `std::system_error`.
  XdpSocket(const std::string& interface, const Spec& spec);
  XdpSocket(const XdpSocket&) = delete;
  XdpSocket& operator=(const XdpSocket&) = delete;

  [[nodiscard]] int descriptor() const { return xsk_socket__fd(socket_.get()); }
  [[nodiscard]] xdp_statistics kernel_counts() const;

  std::size_t receive(rte_mempool* pool, rte_mbuf** frames, std::size_t most);
  // False if it has no room. The frame leaves with `flush`.
  bool push(rte_mbuf* frame);
  // False if the kernel could not take all for now.
  bool flush();

  std::atomic<std::uint64_t> dropped{0};  // for lack of a buffer that holds the frame

 private:
  [[nodiscard]] std::byte* at(std::uint64_t offset) const { return memory_.get() + offset; }
  void take_completed();

  Spec spec_;
  bool unsent_ = false;
  xsk_ring_cons received_{};
  xsk_ring_prod fill_{};
  xsk_ring_prod sending_{};
  xsk_ring_cons completed_{};
  std::vector<std::uint64_t> free_;  // transmit slots
  std::shared_ptr<std::byte> memory_;
  std::unique_ptr<xsk_umem, int (*)(xsk_umem*)> umem_{nullptr, xsk_umem__delete};
  std::unique_ptr<xsk_socket, void (*)(xsk_socket*)> socket_{nullptr, xsk_socket__delete};
  std::optional<ClosedInChild> unshared_;
};

}  // namespace tagwire::pmd_glue
