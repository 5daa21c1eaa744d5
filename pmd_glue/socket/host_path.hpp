// The way between a DPDK link and the other programs of its host, when it shares the kernel's address.
#pragma once

#include "pmd_glue/net/frame.hpp"

namespace tagwire::pmd_glue {

// The kernel delivers such datagrams through loopback, which the port never sees. So each endpoint has a
// socket too, which hears only those. The socket also keeps other programs from taking the UDP port, and the
// kernel from answering the port's own datagrams with ICMP errors.
class HostPath {
 public:
  using Sockets = std::vector<std::unique_ptr<Binding>>;  // one for each address

  // The first two throw `LinkError`.
  HostPath(const std::string& link, const LinkAddresses& addresses, int interface, std::uint32_t mtu);
  Sockets bind(PortWish wish);
  void listen(const Sockets& sockets);
  void forget(const Sockets& sockets);
  [[nodiscard]] std::vector<int> descriptors() const;

  // Whether it was an address of this host when the link opened.
  bool leads_to(const Ip& ip) { return ip != last_outside_ && search(ip); }
  // False if there is no room.
  bool send(std::uint16_t from_port, const UdpAddress& to, std::span<const std::byte> payload);
  void flush() {
    if (unflushed_) flush_all();
  }

  // A look is a system call, so it is rare unless this path has been used lately.
  bool wants_look() { return --polls_left_ <= 0; }
  void look_next_time() { polls_left_ = 0; }
  std::span<const Arrival> receive();

 private:
  bool search(const Ip& ip);
  void flush_all();

  std::vector<std::unique_ptr<Link>> links_;  // IPv4 first
  std::vector<Ip> host_addresses_;
  Ip last_outside_;
  bool unflushed_ = false;
  int polls_left_ = 0;
  int eager_looks_ = 0;
  std::size_t next_ = 0;
};

}  // namespace tagwire::pmd_glue
