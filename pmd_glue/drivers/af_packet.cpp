// `af_packet:IFACE`: DPDK on packet sockets, one for each core.
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <linux/if_packet.h>
#include <netinet/in.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <fmt/format.h>

#include "pmd_glue/dpdk/eth_port.hpp"
#include "pmd_glue/drivers/shared_port_driver.hpp"

namespace tagwire::pmd_glue {
namespace {

// The kernel's TCP would otherwise fill the ring, and keep an idle core awake.
void ignore_tcp(int socket) {
  std::array<sock_filter, 9> steps{
      {BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 2 * ETH_ALEN), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 0, 2),
       BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 9), BPF_STMT(BPF_JMP | BPF_JA, 2),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IPV6, 0, 3),
       BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 6),
       BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_TCP, 0, 1), BPF_STMT(BPF_RET | BPF_K, 0),
       BPF_STMT(BPF_RET | BPF_K, ~0U)}};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

// Each ring holds a full congestion window.
constexpr std::size_t frames_per_ring(std::size_t room) { return room > 2048 ? 384 : 1024; }

PortSpec spec_for(const DriverOptions& options, std::size_t room) {
  return {.link = options.link,
          .device = EthPort::unique_name("net_af_packet"),
          .arguments = fmt::format("iface={},qpairs={},framesz={},blocksz={},framecnt={}", options.argument,
                                   options.cpus.size(), room, 4 * room, frames_per_ring(room)),
          .cpus = options.cpus,
          .pool = {.frame_room = room},
          .packet_sockets = true};
}

// A second view of the driver's transmit ring. The kernel leaves a frame that the interface refuses at the
// head of that ring, and tries it again for ever. A veth refuses one that is too large for its other end.
class TransmitRing {
 public:
  TransmitRing(int socket, std::size_t room) : socket_(socket), room_(room), frames_(frames_per_ring(room)) {
    // The receive ring comes first.
    const std::size_t size = 2 * frames_ * room_;
    if (void* const start = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED, socket, 0);
        start != MAP_FAILED)
      rings_.reset(static_cast<std::byte*>(start), [size](std::byte* each) { munmap(each, size); });
  }

  [[nodiscard]] int socket() const { return socket_; }

  // Sends the rest of the ring, and returns how many frames it has dropped. Each gets a second try first.
  std::size_t drop_refused() {
    std::size_t dropped = 0;
    for (std::size_t refused = frames_, left = 2 * frames_; rings_ && left > 0; --left) {
      const std::size_t head = find_head();
      if (head == frames_) break;
      if (std::exchange(refused, head) == head) {
        // The kernel passes over a frame whose length is impossible.
        frame(head).tp_len = 0x10000 + static_cast<std::uint32_t>(room_);
        ++dropped;
      }
      if (send(socket_, nullptr, 0, MSG_DONTWAIT) >= 0 || errno != ENOBUFS) break;
    }
    return dropped;
  }

 private:
  [[nodiscard]] tpacket2_hdr& frame(std::size_t index) const {
    return *reinterpret_cast<tpacket2_hdr*>(rings_.get() + ((frames_ + (index % frames_)) * room_));
  }
  [[nodiscard]] bool waits(std::size_t index) const {
    return std::atomic_ref(frame(index).tp_status).load() == TP_STATUS_SEND_REQUEST;
  }
  // The first frame that waits to be sent, or `frames_` if none does.
  [[nodiscard]] std::size_t find_head() const {
    std::size_t index = 0;
    while (index < frames_ && (!waits(index) || waits(index + frames_ - 1))) ++index;
    return index;
  }

  int socket_;
  std::size_t room_;
  std::size_t frames_;
  std::shared_ptr<std::byte> rings_;
};

class AfPacket final : public SharedPortDriver {
 public:
  explicit AfPacket(const DriverOptions& options)
      : SharedPortDriver(options, options.argument), port_(spec_for(options, frame_room_for(mtu))) {
    // On a virtual interface it sees a kernel's datagrams before anything has cut them apart.
    takes_joined = false;
    open_port();
  }
  Port& port() override { return port_; }
  std::size_t drop_refused(std::uint16_t queue) override {
    return queue < rings_.size() ? rings_[queue].drop_refused() : 0;
  }

  // An interface that goes down leaves an error on each socket, which would fail its next send.
  const char* watch() override {
    const char* const fault = SharedPortDriver::watch();
    for (const TransmitRing& ring : rings_) {
      int error = 0;
      socklen_t size = sizeof error;
      if (!carrier()) getsockopt(ring.socket(), SOL_SOCKET, SO_ERROR, &error, &size);
    }
    return fault;
  }

 private:
  void open_again() override { open_port(); }

  void open_port() {
    rings_.clear();
    // DPDK sets the interface's MAC address as it starts the port, and the kernel then forgets all
    // neighbours.
    const std::vector<Station> entered = kernel().permanent_neighbours(interface_index);
    port_.open();
    for (const Station& station : entered) kernel().add_permanent_neighbour(interface_index, station);
    for (std::size_t queue = 0; queue < port_.queues(); ++queue) {
      for (const int socket : port_.sockets(static_cast<std::uint16_t>(queue))) {
        ignore_tcp(socket);
        rings_.emplace_back(socket, frame_room_for(mtu));
      }
    }
  }

  EthPort port_;
  std::vector<TransmitRing> rings_;
};

}  // namespace

std::unique_ptr<PortDriver> open_af_packet(const DriverOptions& options) {
  return std::make_unique<AfPacket>(options);
}

}  // namespace tagwire::pmd_glue
