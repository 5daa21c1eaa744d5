// The system calls that connect, listen on, accept from and remove Unix sockets.
#include "pmd_glue/os/unix_socket.hpp"

#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <array>
#include <cerrno>
#include <cstring>

namespace tagwire::pmd_glue {
namespace {

UniqueFd open_with(const std::string& path, int (*attach)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (fd && attach(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) fd.reset();
  return fd;
}

}  // namespace

UniqueFd connect_unix(const std::string& path) { return open_with(path, connect); }

UniqueFd listen_unix(const std::string& path) {
  UniqueFd fd = open_with(path, bind);
  if (fd && listen(fd.get(), 4) != 0) fd.reset();
  return fd;
}

UniqueFd accept_unix(const UniqueFd& listener) {
  return UniqueFd(accept4(listener.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
}

void remove_socket(const std::string& path) {
  struct stat status{};
  if (lstat(path.c_str(), &status) == 0 && S_ISSOCK(status.st_mode)) unlink(path.c_str());
}

void remove_dead_socket(const std::string& path) {
  if (!connect_unix(path) && errno == ECONNREFUSED) remove_socket(path);
}

Relayed relay(const UniqueFd& from, const UniqueFd& to, std::uint16_t& type) {
  std::array<char, 256> bytes{};
  alignas(cmsghdr) std::array<char, CMSG_LEN(sizeof(int))> control{};
  iovec vector{bytes.data(), bytes.size()};
  msghdr message{};
  message.msg_iov = &vector;
  message.msg_iovlen = 1;
  message.msg_control = control.data();
  message.msg_controllen = control.size();

  const ssize_t size = recvmsg(from.get(), &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  if (size < 0 && (errno == EAGAIN || errno == EINTR)) return Relayed::nothing;
  if (size <= 0) return Relayed::hang_up;

  int carried = -1;
  if (const cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr && header->cmsg_type == SCM_RIGHTS) {
    std::memcpy(&carried, CMSG_DATA(header), sizeof carried);
  }
  const UniqueFd ours(carried);
  std::memcpy(&type, bytes.data(), sizeof type);
  vector.iov_len = static_cast<std::size_t>(size);
  return !to || sendmsg(to.get(), &message, MSG_NOSIGNAL) == size ? Relayed::message : Relayed::hang_up;
}

}  // namespace tagwire::pmd_glue
