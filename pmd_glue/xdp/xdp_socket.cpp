// Moves frames through an XDP socket's four rings, which libxdp sets up.
#include "pmd_glue/xdp/xdp_socket.hpp"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <unistd.h>

#include <bit>
#include <cstring>
#include <system_error>

namespace tagwire::pmd_glue {
namespace {

void require(int result) {
  if (result != 0) throw std::system_error(-result, std::generic_category());
}

// A ring's mapping starts on the page that has its producer index, and ends with its entries.
template <class Entry, class Ring>
void keep_from_children(const Ring& ring) {
  auto* const index = reinterpret_cast<std::byte*>(ring.producer);
  std::byte* const start = index - (reinterpret_cast<std::uintptr_t>(index) % getpagesize());
  const std::byte* const end = static_cast<std::byte*>(ring.ring) + (ring.size * sizeof(Entry));
  madvise(start, end - start, MADV_DONTFORK);
}

}  // namespace

XdpSocket::XdpSocket(const std::string& interface, const Spec& spec) : spec_(spec) {
  const std::size_t size = std::size_t{spec.slot_size} * (spec.receive_slots + spec.transmit_slots);
  void* const memory = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(memory == MAP_FAILED ? -errno : 0);
  memory_.reset(static_cast<std::byte*>(memory), [size](std::byte* each) { munmap(each, size); });
  // After a fork, the kernel's pages must stay this process's.
  madvise(memory, size, MADV_DONTFORK);

  const std::uint32_t ring = std::bit_ceil(spec.receive_slots);
  const xsk_umem_config rings{
      .fill_size = ring, .comp_size = std::max(spec.transmit_slots, 1U), .frame_size = spec.slot_size};
  xsk_umem* umem = nullptr;
  require(xsk_umem__create(&umem, memory, size, &fill_, &completed_, &rings));
  umem_.reset(umem);
  fcntl(xsk_umem__fd(umem), F_SETFD, FD_CLOEXEC);
  std::uint32_t index = 0;
  xsk_ring_prod__reserve(&fill_, spec.receive_slots, &index);
  for (std::uint64_t slot = 0; slot < spec.receive_slots; ++slot)
    *xsk_ring_prod__fill_addr(&fill_, index++) = slot * spec.slot_size;
  xsk_ring_prod__submit(&fill_, spec.receive_slots);
  for (std::uint64_t slot = 0; slot < spec.transmit_slots; ++slot)
    free_.push_back((spec.receive_slots + slot) * spec.slot_size);

  const xsk_socket_config settings{.rx_size = ring,
                                   .tx_size = spec.transmit_slots,
                                   .libxdp_flags = XSK_LIBXDP_FLAGS__INHIBIT_PROG_LOAD,
                                   .bind_flags = XDP_COPY};
  xsk_socket* socket = nullptr;
  require(xsk_socket__create(&socket, interface.c_str(), spec.queue, umem, &received_,
                             spec.transmit_slots > 0 ? &sending_ : nullptr, &settings));
  socket_.reset(socket);

  // A child that had the descriptor, or any of the rings, would keep the queue from the next socket.
  unshared_.emplace(descriptor());
  keep_from_children<std::uint64_t>(fill_);
  keep_from_children<std::uint64_t>(completed_);
  keep_from_children<xdp_desc>(received_);
  if (spec.transmit_slots > 0) keep_from_children<xdp_desc>(sending_);

  // The kernel's copies count against this until the NIC has sent them.
  const auto buffer = static_cast<int>(spec.transmit_slots * spec.slot_size);
  setsockopt(descriptor(), SOL_SOCKET, SO_SNDBUFFORCE, &buffer, sizeof buffer);
}

xdp_statistics XdpSocket::kernel_counts() const {
  xdp_statistics counts{};
  socklen_t size = sizeof counts;
  getsockopt(descriptor(), SOL_XDP, XDP_STATISTICS, &counts, &size);
  return counts;
}

std::size_t XdpSocket::receive(rte_mempool* pool, rte_mbuf** frames, std::size_t most) {
  std::uint32_t from = 0;
  const std::uint32_t count = xsk_ring_cons__peek(&received_, static_cast<std::uint32_t>(most), &from);
  if (count == 0) return 0;
  // The ring has room for every slot, but the kernel may not have said yet that it has read these. So no
  // room is asked for.
  std::uint32_t to = std::exchange(fill_.cached_prod, fill_.cached_prod + count);
  std::size_t taken = 0;
  for (std::uint32_t left = count; left > 0; --left) {
    const xdp_desc slot = *xsk_ring_cons__rx_desc(&received_, from++);
    *xsk_ring_prod__fill_addr(&fill_, to++) = slot.addr & ~std::uint64_t{spec_.slot_size - 1};
    rte_mbuf* const frame = rte_pktmbuf_alloc(pool);
    if (frame == nullptr || slot.len > rte_pktmbuf_tailroom(frame)) {
      rte_pktmbuf_free(frame);
      ++dropped;
      continue;
    }
    std::memcpy(data_of(frame), at(slot.addr), slot.len);
    set_size(frame, slot.len);
    frames[taken++] = frame;
  }
  xsk_ring_cons__release(&received_, count);
  xsk_ring_prod__submit(&fill_, count);
  return taken;
}

void XdpSocket::take_completed() {
  std::uint32_t index = 0;
  const std::uint32_t count = xsk_ring_cons__peek(&completed_, spec_.transmit_slots, &index);
  for (std::uint32_t left = count; left > 0; --left)
    free_.push_back(*xsk_ring_cons__comp_addr(&completed_, index++));
  xsk_ring_cons__release(&completed_, count);
}

bool XdpSocket::push(rte_mbuf* frame) {
  if (free_.empty()) take_completed();
  std::uint32_t index = 0;
  // A full ring needs a call too. The interface may have been down at the last.
  unsent_ = true;
  if (free_.empty() || xsk_ring_prod__reserve(&sending_, 1, &index) == 0) return false;
  *xsk_ring_prod__tx_desc(&sending_, index) = {.addr = free_.back(), .len = frame->data_len};
  std::memcpy(at(free_.back()), data_of(frame), frame->data_len);
  free_.pop_back();
  xsk_ring_prod__submit(&sending_, 1);
  return true;
}

bool XdpSocket::flush() {
  if (!unsent_) return true;
  // A call stops after some frames, at a full queue, and at a frame that the NIC has dropped.
  for (std::uint32_t room = 0; unsent_;) {
    const bool passing = send(descriptor(), nullptr, 0, MSG_DONTWAIT) < 0 &&
                         (errno == EAGAIN || errno == EBUSY || errno == ENOBUFS);
    const std::uint32_t before = std::exchange(room, xsk_prod_nb_free(&sending_, spec_.transmit_slots));
    unsent_ = passing && room < spec_.transmit_slots;
    if (room == before) break;
  }
  // The slots that were used last are in the cache.
  take_completed();
  return !unsent_;
}

}  // namespace tagwire::pmd_glue
