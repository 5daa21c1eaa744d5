// The address and the control messages that go with one datagram through `sendmmsg` or `recvmmsg`.
#pragma once

#include <sys/socket.h>

#include <cstring>
#include <span>

#include "pmd_glue/ip/ip.hpp"

namespace tagwire::pmd_glue {

struct Envelope {
  msghdr header(std::span<std::byte> bytes) {
    vector = {bytes.data(), bytes.size()};
    return {&address, sizeof address, &vector, 1, control.data(), control.size(), 0};
  }

  SocketAddress address;
  iovec vector;
  alignas(cmsghdr) std::array<char, 192> control;
};

template <class T>
void add_control(msghdr& header, int level, int type, const T& value) {
  auto* entry = reinterpret_cast<cmsghdr*>(static_cast<char*>(header.msg_control) + header.msg_controllen);
  std::memset(entry, 0, CMSG_SPACE(sizeof value));
  entry->cmsg_len = CMSG_LEN(sizeof value);
  entry->cmsg_level = level;
  entry->cmsg_type = type;
  std::memcpy(CMSG_DATA(entry), &value, sizeof value);
  header.msg_controllen += CMSG_SPACE(sizeof value);
}

template <class T>
T control_value(const cmsghdr& entry) {
  T value;
  std::memcpy(&value, CMSG_DATA(&entry), sizeof value);
  return value;
}

}  // namespace tagwire::pmd_glue
