// `af_packet:IFACE`: DPDK on packet sockets, one for each core.
#include <linux/filter.h>
#include <linux/if_ether.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <fmt/format.h>

#include "pmd_glue/drivers/shared_port_driver.hpp"

namespace tagwire::pmd_glue {
namespace {

// The kernel's TCP would otherwise fill the ring, and keep an idle core awake.
void ignore_tcp(int socket) {
  std::array<sock_filter, 6> steps{{BPF_STMT(BPF_LD | BPF_H | BPF_ABS, 2 * ETH_ALEN),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ETH_P_IP, 0, 3),
                                    BPF_STMT(BPF_LD | BPF_B | BPF_ABS, ETH_HLEN + 9),
                                    BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, IPPROTO_TCP, 0, 1),
                                    BPF_STMT(BPF_RET | BPF_K, 0), BPF_STMT(BPF_RET | BPF_K, ~0U)}};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
}

// Each ring holds a full congestion window.
PortSpec spec_for(const DriverOptions& options, std::size_t room) {
  return {.link = options.link,
          .device = Port::unique_name("net_af_packet"),
          .arguments = fmt::format("iface={},qpairs={},framesz={},blocksz={},framecnt={}", options.argument,
                                   options.cpus.size(), room, 4 * room, room > 2048 ? 384 : 1024),
          .cpus = options.cpus,
          .pool = {.frame_room = room},
          .sockets = NewDescriptors::Kind::packet_socket};
}

class AfPacket final : public SharedPortDriver {
 public:
  explicit AfPacket(const DriverOptions& options)
      : SharedPortDriver(options, options.argument), port_(spec_for(options, frame_room_for(mtu))) {
    for (const int socket : port_.sockets()) ignore_tcp(socket);
    port_.start_or_throw();
  }
  Port& port() override { return port_; }

  // An interface that goes down leaves an error on each socket, which would fail its next send.
  void watch() override {
    SharedPortDriver::watch();
    for (const int socket : port_.sockets()) {
      int error = 0;
      socklen_t size = sizeof error;
      if (!carrier()) getsockopt(socket, SOL_SOCKET, SO_ERROR, &error, &size);
    }
  }

 private:
  Port port_;
};

}  // namespace

std::unique_ptr<PortDriver> open_af_packet(const DriverOptions& options) {
  return std::make_unique<AfPacket>(options);
}

}  // namespace tagwire::pmd_glue
