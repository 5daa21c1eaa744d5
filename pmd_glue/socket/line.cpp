// Elects the busiest peer, opens its socket beside the endpoint's own, and closes it without a loss.
#include "pmd_glue/socket/line.hpp"

#include <netinet/udp.h>
#include <sys/epoll.h>

#include <tuple>

namespace tagwire::pmd_glue {
namespace {

// Each arrival costs more while its socket is in an epoll set, and so does putting it there.
constexpr int kLooksWatched = 64;
constexpr std::uint16_t kDiscardPort = 9;

bool connect_to(const UniqueFd& fd, const UdpAddress& to) {
  const SocketAddress address = SocketAddress::of(to);
  return connect(fd.get(), &address.any, address.size()) == 0;
}

}  // namespace

bool Line::vote(int socket, const AddressPair& to) {
  if (socket != socket_ || to != to_) {
    lead_ -= 2;
    if (lead_ > 0) return false;
    give_up();
    socket_ = socket;
    to_ = to;
  }
  count_hit();
  if (lead_ < kLead || state_ != State::closed || maker_.local_only) return false;
  if (open()) return true;
  // Whatever is in the way is likely to last.
  lead_ = -64 * kLead;
  return false;
}

[[gnu::cold]] bool Line::open() {
  // A port that members share must stay open to them.
  int shared = 0;
  if (socklen_t size = sizeof shared;
      getsockopt(socket_, SOL_SOCKET, SO_REUSEPORT, &shared, &size) != 0 || shared != 0)
    return false;
  const int family = to_.remote.ip.is_v4() ? AF_INET : AF_INET6;
  UdpAddress own{to_.local ? to_.local : maker_.home->bound, name_of(socket_).port};
  // With no address of its own, it would take datagrams for any until it is connected.
  if (const UniqueFd router = own.ip ? UniqueFd() : maker_.make(family);
      router && connect_to(router, to_.remote))
    own.ip = name_of(router.get()).ip;
  UniqueFd fd = own.ip ? maker_.make_sender(family) : UniqueFd();
  if (!fd) return false;
  maker_.make_receiver(fd, family);

  // The port is open to this user's other sockets only for as long as it takes to bind.
  const auto share = [&](int on) {
    for (const int each : {socket_, fd.get()}) setsockopt(each, SOL_SOCKET, SO_REUSEPORT, &on, sizeof on);
  };
  const SocketAddress address = SocketAddress::of(own, family);
  share(1);
  const bool bound = bind(fd.get(), &address.any, address.size()) == 0;
  share(0);
  if (!bound || !connect_to(fd, to_.remote)) return false;
  fd_ = std::move(fd);
  not_in_child_.emplace(fd_.get());
  own_ = own;
  segment_ = 0;
  state_ = State::open;
  return true;
}

bool Line::send(std::span<const std::byte> run, std::size_t segment) {
  const bool suits = run.size() > segment ? segment_ == segment : segment_ == 0 || run.size() <= segment_;
  if (!suits) segment_ = segment;
  if ((suits || set_option(fd_, IPPROTO_UDP, UDP_SEGMENT, static_cast<int>(segment))) &&
      ::send(fd_.get(), run.data(), run.size(), 0) >= 0)
    return true;
  if (errno != EAGAIN) give_up();
  return false;
}

// From here on the peer's datagrams go to the endpoint's own socket, and the line closes once it is empty.
void Line::give_up() {
  lead_ = 0;
  if (state_ != State::open) return;
  std::ignore = connect_to(fd_, {to_.remote.ip, kDiscardPort});
  state_ = State::draining;
}

void Line::forget(int socket) {
  if (socket != socket_ && (!fd_ || name_of(socket).port != own_.port)) return;
  close();
  socket_ = -1;
  lead_ = 0;
}

void Line::on_look(bool found_any) {
  if (state_ == State::draining && !found_any) return close();
  if (!found_any || looks_watched_ == 0) return;
  if (--looks_watched_ == 0) unwatch();
}

void Line::watch() {
  if (!fd_ || std::exchange(looks_watched_, kLooksWatched) > 0) return;
  epoll_event readable{.events = EPOLLIN, .data = {.u32 = 0}};
  if (epoll_ctl(sleepers_, EPOLL_CTL_ADD, fd_.get(), &readable) != 0) close();
}

void Line::unwatch() { epoll_ctl(sleepers_, EPOLL_CTL_DEL, fd_.get(), nullptr); }

void Line::close() {
  give_up();
  if (std::exchange(looks_watched_, 0) > 0) unwatch();
  not_in_child_.reset();
  fd_.reset();
  state_ = State::closed;
}

}  // namespace tagwire::pmd_glue
