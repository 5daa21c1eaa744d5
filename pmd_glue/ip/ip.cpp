// Reads and writes IP addresses and prefixes as text.
#include "pmd_glue/ip/ip.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <charconv>
#include <cstring>

namespace tagwire::pmd_glue {

std::optional<Ip> Ip::parse(std::string_view text) {
  const std::string terminated(text);
  if (text.find('\0') != std::string_view::npos) return std::nullopt;
  if (in_addr number{}; inet_pton(AF_INET, terminated.c_str(), &number) == 1) return v4(ntohl(number.s_addr));
  const addrinfo hints{.ai_flags = AI_NUMERICHOST, .ai_family = AF_INET6};
  addrinfo* found = nullptr;
  if (text.find(':') == std::string_view::npos ||
      getaddrinfo(terminated.c_str(), nullptr, &hints, &found) != 0)
    return std::nullopt;
  const Ip ip = SocketAddress::read(found->ai_addr, found->ai_addrlen).value_or(UdpAddress{}).ip;
  freeaddrinfo(found);
  return ip;
}

std::string Ip::to_string() const {
  const SocketAddress address = SocketAddress::of({*this});
  std::array<char, NI_MAXHOST> text{};
  getnameinfo(&address.any, address.size(), text.data(), text.size(), nullptr, 0, NI_NUMERICHOST);
  return text.data();
}

Prefix::Prefix(const Ip& address, unsigned length) : ip_(address), length_(length) {
  Ip::Octets mask{};
  for (unsigned bit = 0; bit < std::min(length + (address.is_v4() ? 96 : 0), 128U); ++bit)
    mask[bit / 8] |= static_cast<std::uint8_t>(0x80U >> (bit % 8));
  mask_ = std::bit_cast<Ip::Words>(mask);
  // One that names no interface is on every interface.
  if (address.is_link_local() && address.scope() == 0) mask_[0] &= 0xffffffff;
}

std::optional<Prefix> Prefix::parse(std::string_view text) {
  const std::size_t slash = text.find('/');
  const auto ip = Ip::parse(text.substr(0, slash));
  if (!ip) return std::nullopt;
  const unsigned longest = ip->is_v4() ? 32 : 128;
  unsigned length = longest;
  if (slash != std::string_view::npos) {
    const auto [end, error] = std::from_chars(text.begin() + slash + 1, text.end(), length);
    if (error != std::errc() || end != text.end() || length > longest) return std::nullopt;
  }
  return Prefix(*ip, length);
}

std::string UdpAddress::to_string() const {
  std::string text(ip.is_v4() ? "" : "[");
  return text.append(ip.to_string()).append(ip.is_v4() ? ":" : "]:").append(std::to_string(port));
}

std::optional<UdpAddress> SocketAddress::read(const void* bytes, std::size_t size) {
  SocketAddress copy{.v6 = {}};
  if (bytes == nullptr || size < sizeof copy.v4) return std::nullopt;
  std::memcpy(&copy, bytes, sizeof copy.v4);
  if (copy.any.sa_family == AF_INET) return copy.address();
  if (copy.any.sa_family != AF_INET6 || size < sizeof copy.v6) return std::nullopt;
  std::memcpy(&copy, bytes, sizeof copy.v6);
  return copy.address();
}

}  // namespace tagwire::pmd_glue
