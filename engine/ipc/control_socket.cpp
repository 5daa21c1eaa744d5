// Sends and receives one control message, and passes its descriptors as ancillary data.
#include "engine/ipc/control_socket.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

namespace tagwire::ipc {
namespace {

constexpr std::size_t kMaxDescriptors = 8;  // that are taken from one message

struct Envelope {
  Envelope(void* text, std::size_t size) : vector{text, size} {}
  iovec vector;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control{};
  msghdr header{.msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.data()};
};

// Nothing if the kernel reports any of `faults`.
std::optional<std::string> receive(int socket, std::size_t most, std::vector<pmd_glue::UniqueFd>& descriptors,
                                   int flags, int faults) {
  const auto room = std::make_unique_for_overwrite<char[]>(most);
  Envelope envelope(room.get(), most);
  envelope.header.msg_controllen = envelope.control.size();
  const auto attempt = [&] {
    return recvmsg(socket, &envelope.header, flags | MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  };
  ssize_t size = attempt();
  // A refusal that was sent before our request was read lies behind this error.
  if (size < 0 && errno == ECONNRESET) size = attempt();
  if (size < 0) return std::nullopt;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
      descriptors.emplace_back(number);
    }
  }
  if (size == 0 || (envelope.header.msg_flags & faults) != 0) return std::nullopt;
  return std::string(room.get(), static_cast<std::size_t>(size));
}

}  // namespace

sockaddr_un socket_address(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.empty() || path.size() >= sizeof address.sun_path || path.find('\0') != std::string::npos)
    throw Error(Error::Kind::configuration,
                "socket '" + path + "': a socket cannot have this path; choose one of 1 to 107 bytes");
  path.copy(address.sun_path, path.size());
  return address;
}

bool send_message(int socket, std::string_view text, std::span<const int> descriptors) {
  Envelope envelope(const_cast<char*>(text.data()), text.size());
  std::vector<cmsghdr> control(descriptors.empty() ? 0 : 2 + (descriptors.size_bytes() / sizeof(cmsghdr)));
  if (!descriptors.empty()) {
    envelope.header.msg_control = control.data();
    envelope.header.msg_controllen = CMSG_SPACE(descriptors.size_bytes());
    cmsghdr* const rights = CMSG_FIRSTHDR(&envelope.header);
    rights->cmsg_len = CMSG_LEN(descriptors.size_bytes());
    rights->cmsg_level = SOL_SOCKET;
    rights->cmsg_type = SCM_RIGHTS;
    std::memcpy(CMSG_DATA(rights), descriptors.data(), descriptors.size_bytes());
  }
  return sendmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_NOSIGNAL) >= 0;
}

std::optional<std::string> receive_message(int socket, std::size_t most,
                                           std::vector<pmd_glue::UniqueFd>& descriptors) {
  return receive(socket, most, descriptors, 0, MSG_TRUNC);
}

std::optional<std::string> receive_request(int socket, std::vector<pmd_glue::UniqueFd>& descriptors) {
  auto text = receive(socket, kMaxRequest, descriptors, MSG_PEEK, MSG_TRUNC | MSG_CTRUNC);
  if (text) recv(socket, nullptr, 0, MSG_DONTWAIT);
  return text;
}

}  // namespace tagwire::ipc
