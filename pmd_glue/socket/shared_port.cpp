// Binds a socket for each member of a port, and has the kernel steer each datagram by its session id.
#include "pmd_glue/socket/shared_port.hpp"

#include <linux/filter.h>

#include <map>

namespace tagwire::pmd_glue {
namespace {

struct SharedPorts {
  std::mutex mutex;
  std::map<std::tuple<Ip, int, std::uint16_t>, std::weak_ptr<SharedPort>>
      all;  // by address, interface and port
};

// It is never destroyed, since an endpoint may outlive `main`.
SharedPorts& shared_ports() {
  static auto* const kPorts = new SharedPorts;
  return *kPorts;
}

// It does what `Share::member_for` does.
bool steer(const UniqueFd& socket, std::size_t members) {
  constexpr std::uint16_t kLoad = BPF_LD | BPF_B | BPF_ABS;
  constexpr std::uint16_t kIf = BPF_JMP | BPF_JEQ | BPF_K;
  std::array<sock_filter, 10> steps{{BPF_STMT(kLoad, 0), BPF_JUMP(kIf, Share::kReject, 0, 1),
                                     BPF_STMT(kLoad, 1), BPF_JUMP(kIf, Share::kInitiate, 3, 0),
                                     BPF_JUMP(kIf, Share::kDetour, 2, 0), BPF_STMT(kLoad, 2),
                                     BPF_STMT(BPF_JMP | BPF_JA, 1), BPF_STMT(kLoad, 3),
                                     BPF_STMT(BPF_ALU | BPF_MOD | BPF_K, static_cast<std::uint32_t>(members)),
                                     BPF_STMT(BPF_RET | BPF_A, 0)}};
  const sock_fprog program{.len = steps.size(), .filter = steps.data()};
  return setsockopt(socket.get(), SOL_SOCKET, SO_ATTACH_REUSEPORT_CBPF, &program, sizeof program) == 0;
}

}  // namespace

SharedPort::Seat::~Seat() {
  const std::scoped_lock lock(shared_ports().mutex);
  port_->taken_ &= ~(std::uint64_t{1} << member_);
  port_.reset();
}

bool SharedPort::bind(const SocketMaker& maker, std::uint16_t& port, std::size_t members) {
  // A socket that shares would bind beside those of a second server, so one that does not goes first.
  if (const UniqueFd alone = maker.make_bound(port)) {
    port = name_of(alone.get()).port;
  } else {
    return false;
  }
  while (sockets_.size() < members) {
    if (!sockets_.emplace_back(maker.make_bound(port, /*shares=*/true))) return false;
  }
  return steer(sockets_.front(), members);
}

std::unique_ptr<SharedPort::Seat> SharedPort::join(const SocketMaker& maker, std::uint16_t port,
                                                   Share share) {
  auto& [mutex, all] = shared_ports();
  const std::scoped_lock lock(mutex);
  std::erase_if(all, [](const auto& each) { return each.second.expired(); });
  const auto found = all.find({maker.home->bound, maker.home->interface, port});
  const std::shared_ptr<SharedPort> shared =
      found != all.end() ? found->second.lock() : std::make_shared<SharedPort>();
  if (found == all.end() && !shared->bind(maker, port, share.members)) return nullptr;
  all[{maker.home->bound, maker.home->interface, port}] = shared;
  const std::uint64_t bit = std::uint64_t{1} << share.member;
  errno = EADDRINUSE;
  if (shared->sockets_.size() != share.members || (shared->taken_ & bit) != 0) return nullptr;
  auto seat = std::make_unique<Seat>(shared, share.member);
  shared->taken_ |= bit;
  return seat;
}

}  // namespace tagwire::pmd_glue
