// The sockets of a UDP port that several endpoints of this process share.
#pragma once

#include "pmd_glue/socket/udp_socket.hpp"

namespace tagwire::pmd_glue {

// The kernel picks a socket by its place in the order of binding, which changes when one closes. So the first
// member binds those of all, and they last until the last has left.
class SharedPort {
 public:
  // One member's place.
  class Seat {
   public:
    Seat(std::shared_ptr<SharedPort> port, std::size_t member) : port_(std::move(port)), member_(member) {}
    Seat(const Seat&) = delete;
    Seat& operator=(const Seat&) = delete;
    ~Seat();
    [[nodiscard]] const UniqueFd& socket() const { return port_->sockets_[member_]; }

   private:
    std::shared_ptr<SharedPort> port_;
    std::size_t member_;
  };

  // It takes a free port for 0. Null with the reason in `errno`, which is EADDRINUSE if the place is taken or
  // the others count differently. Any thread may call it.
  static std::unique_ptr<Seat> join(const SocketMaker& maker, std::uint16_t port, Share share);

 private:
  bool bind(const SocketMaker& maker, std::uint16_t& port, std::size_t members);

  std::vector<UniqueFd> sockets_;
  std::uint64_t taken_ = 0;  // a bit for each member
};

}  // namespace tagwire::pmd_glue
