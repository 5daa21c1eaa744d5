// Sends and receives one control message, and passes its descriptors as ancillary data.
#include "engine/ipc/control_socket.hpp"

#include <sys/socket.h>

#include <array>
#include <cstring>
#include <memory>

namespace tagwire::ipc {
namespace {

constexpr std::size_t kMaxDescriptors = 8;

struct Envelope {
  Envelope(void* text, std::size_t size) : vector{text, size} {}
  iovec vector;
  alignas(cmsghdr) std::array<char, CMSG_SPACE(kMaxDescriptors * sizeof(int))> control{};
  msghdr header{.msg_iov = &vector, .msg_iovlen = 1, .msg_control = control.data()};
};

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
  if (!descriptors.empty()) {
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
                                           std::vector<pmd_glue::UniqueFd>* descriptors) {
  const auto room = std::make_unique_for_overwrite<char[]>(most);
  Envelope envelope(room.get(), most);
  envelope.header.msg_controllen = descriptors != nullptr ? envelope.control.size() : 0;
  const auto receive = [&] { return recvmsg(socket, &envelope.header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC); };
  ssize_t size = receive();
  // A refusal that was sent before our request was read lies behind this error.
  if (size < 0 && errno == ECONNRESET) size = receive();
  if (size <= 0) return std::nullopt;
  if (const cmsghdr* rights = CMSG_FIRSTHDR(&envelope.header);
      rights != nullptr && rights->cmsg_type == SCM_RIGHTS) {
    for (std::size_t at = 0; CMSG_LEN(at) < rights->cmsg_len; at += sizeof(int)) {
      int number = -1;
      std::memcpy(&number, CMSG_DATA(rights) + at, sizeof number);
      descriptors->emplace_back(number);
    }
  }
  if ((envelope.header.msg_flags & MSG_TRUNC) != 0) return std::nullopt;
  return std::string(room.get(), static_cast<std::size_t>(size));
}

}  // namespace tagwire::ipc
