// Opens the UDP sockets of a link, with the options that they all have.
#pragma once

#include "pmd_glue/os/unique_fd.hpp"
#include "pmd_glue/socket/socket_home.hpp"

namespace tagwire::pmd_glue {

bool set_option(const UniqueFd& fd, int level, int name, int value);
// The address that a socket is bound to, or none.
UdpAddress name_of(int socket);

// A socket that cannot be had is not open, and `errno` says why.
struct SocketMaker {
  // An IPv6 socket serves both families, on a kernel that has IPv6.
  [[nodiscard]] int family() const;

  [[nodiscard]] UniqueFd make(int of_family) const;
  // It is set up to send, and not bound yet.
  [[nodiscard]] UniqueFd make_sender(int of_family) const;
  // A sender at that port of the home's address.
  [[nodiscard]] UniqueFd make_bound(std::uint16_t port, bool shares = false) const;
  // Sets it up to receive runs, and their ECN marks.
  void make_receiver(const UniqueFd& fd, int of_family) const;

  std::shared_ptr<const SocketHome> home;
  std::uint8_t dscp = 0;
  bool local_only = false;  // it hears only what comes through loopback
};

}  // namespace tagwire::pmd_glue
