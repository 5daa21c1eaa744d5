// A connected socket for the peer that gets most of a link's traffic.
#pragma once

#include <optional>
#include <span>

#include "pmd_glue/os/forks.hpp"
#include "pmd_glue/socket/udp_socket.hpp"

namespace tagwire::pmd_glue {

// The kernel looks up no route for a connected socket's datagrams, in either direction, and they need no
// address or control message. It shares the port of the endpoint's own socket, so the peer sees no
// difference, and that socket takes over again at the first trouble.
class Line {
 public:
  // It is to wake those who sleep on the epoll set `sleepers`.
  Line(const SocketMaker& maker, int sleepers) : maker_(maker), sleepers_(sleepers) {}

  // Counts a run that `socket` is to send to these ends. True if the line can send it.
  bool serves(int socket, const AddressPair& to) {
    return state_ == State::open && socket == socket_ && to == to_ ? count_hit() : vote(socket, to);
  }
  // Sends datagrams of `segment` bytes, of which the last may be shorter. If that fails but for a full queue,
  // the line is given up.
  bool send(std::span<const std::byte> run, std::size_t segment);
  // The peer's session is trying other routes, or the socket has failed.
  void give_up();
  void give_up_on(const UdpAddress& peer) {
    if (peer == to_.remote) give_up();
  }
  // That socket is about to close.
  void forget(int socket);

  [[nodiscard]] bool is_open() const { return state_ == State::open; }
  // While it has one, datagrams come there, for that port and local address.
  [[nodiscard]] const UniqueFd& descriptor() const { return fd_; }
  [[nodiscard]] std::uint16_t port() const { return own_.port; }
  [[nodiscard]] const Ip& local() const { return own_.ip; }
  // Call after each look at it.
  void on_look(bool found_any);
  // Call before a sleep.
  void watch();

 private:
  enum class State : std::uint8_t { closed, open, draining };

  // A peer gets the line when it has had this many more runs than twice those of all others.
  static constexpr int kLead = 256;

  bool count_hit() {
    lead_ += lead_ < kLead ? 1 : 0;
    return true;
  }
  bool vote(int socket, const AddressPair& to);
  bool open();
  void unwatch();
  void close();

  const SocketMaker& maker_;
  int sleepers_;
  State state_ = State::closed;
  int socket_ = -1;
  AddressPair to_;
  int lead_ = 0;
  UniqueFd fd_;
  // A copy that outlived the line would go on taking the peer's datagrams.
  std::optional<ClosedInChild> not_in_child_;
  UdpAddress own_;
  std::size_t segment_ = 0;
  int looks_watched_ = 0;  // how many more, with no sleep, until it leaves the epoll set
};

}  // namespace tagwire::pmd_glue
