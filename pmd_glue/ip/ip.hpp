// IPv4 and IPv6 addresses as values. Nothing here sends or receives, so the protocol may use it too.
#pragma once

#include <netinet/in.h>

#include <array>
#include <bit>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace tagwire::pmd_glue {

// The IP and UDP headers. An MTU less this is the largest datagram.
inline constexpr std::uint32_t kIpv4UdpOverhead = 28;
inline constexpr std::uint32_t kIpv6UdpOverhead = 48;

// An IPv4 address is kept as the IPv6 address ::ffff:a.b.c.d. A link-local IPv6 address keeps the index of
// its interface in bytes 4 to 7, which are zero on the wire. The default is ::, which stands for no address.
class Ip {
 public:
  using Octets = std::array<std::uint8_t, 16>;

  constexpr Ip() = default;
  constexpr explicit Ip(const Octets& octets) : words_(std::bit_cast<Words>(octets)) {}
  // The number is in host byte order.
  static constexpr Ip v4(std::uint32_t number) {
    Ip ip;
    ip.words_[1] = (std::uint64_t{__builtin_bswap32(number)} << 32) | kMapped;
    return ip;
  }
  // Reads a numeric address, such as 192.0.2.1, fd00::2 or fe80::2%eth0.
  static std::optional<Ip> parse(std::string_view text);

  [[nodiscard]] bool is_v4() const {
    return words_[0] == 0 && static_cast<std::uint32_t>(words_[1]) == kMapped;
  }
  [[nodiscard]] std::uint32_t to_v4() const { return ntohl(static_cast<std::uint32_t>(words_[1] >> 32)); }
  [[nodiscard]] Octets octets() const { return std::bit_cast<Octets>(words_); }
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] std::uint32_t udp_overhead() const { return is_v4() ? kIpv4UdpOverhead : kIpv6UdpOverhead; }

  // False for :: and for 0.0.0.0.
  explicit operator bool() const { return (words_[0] | (words_[1] & ~std::uint64_t{kMapped})) != 0; }
  [[nodiscard]] bool is_loopback() const {
    return is_v4() ? to_v4() >> 24 == IN_LOOPBACKNET : words_ == Words{0, std::uint64_t{1} << 56};
  }
  [[nodiscard]] bool is_multicast() const { return is_v4() ? IN_MULTICAST(to_v4()) : octets()[0] == 0xff; }
  // Whether it is in fe80::/64, where an address means something on one interface only.
  [[nodiscard]] bool is_link_local() const { return static_cast<std::uint32_t>(words_[0]) == 0x80fe; }
  [[nodiscard]] std::uint32_t scope() const {
    return is_link_local() ? static_cast<std::uint32_t>(words_[0] >> 32) : 0;
  }
  [[nodiscard]] Ip with_scope(std::uint32_t interface) const {
    Ip ip = *this;
    if (is_link_local()) ip.words_[0] = (std::uint64_t{interface} << 32) | 0x80fe;
    return ip;
  }

  // For small caches. Its high bits are the best mixed, and a sender can choose addresses that collide.
  [[nodiscard]] std::uint64_t hash() const {
    return (words_[0] ^ __builtin_bswap64(words_[1])) * 0x9e3779b97f4a7c15;
  }
  bool operator==(const Ip& other) const {
    return ((words_[0] ^ other.words_[0]) | (words_[1] ^ other.words_[1])) == 0;
  }
  auto operator<=>(const Ip& other) const { return octets() <=> other.octets(); }

 private:
  friend class Prefix;
  using Words = std::array<std::uint64_t, 2>;
  static constexpr std::uint32_t kMapped = 0xffff0000;
  static_assert(std::endian::native == std::endian::little);

  Words words_{};
};

// A network, such as 10.1.0.0/16. It may keep the bits of one host.
class Prefix {
 public:
  constexpr Prefix() = default;
  // `length` counts within the address's own family.
  Prefix(const Ip& address, unsigned length);
  // Reads IP[/LENGTH]. Without a length it is that one address.
  static std::optional<Prefix> parse(std::string_view text);

  [[nodiscard]] const Ip& ip() const { return ip_; }
  [[nodiscard]] unsigned length() const { return length_; }
  bool operator==(const Prefix&) const = default;
  [[nodiscard]] bool is_one_address() const { return length_ == (ip_.is_v4() ? 32 : 128); }
  [[nodiscard]] bool contains(const Ip& other) const {
    return (((other.words_[0] ^ ip_.words_[0]) & mask_[0]) |
            ((other.words_[1] ^ ip_.words_[1]) & mask_[1])) == 0 &&
           other.is_v4() == ip_.is_v4();
  }

 private:
  Ip ip_;
  Ip::Words mask_{};
  unsigned length_ = 0;
};

struct UdpAddress {
  // IP:PORT, or [IP]:PORT for IPv6.
  [[nodiscard]] std::string to_string() const;
  bool operator==(const UdpAddress&) const = default;

  Ip ip;
  std::uint16_t port = 0;
};

// The two ends of a datagram, as this host sees them. The local port is the endpoint's.
struct AddressPair {
  bool operator==(const AddressPair&) const = default;

  UdpAddress remote;
  Ip local{};             // to send without one lets the route choose
  std::uint8_t link = 0;  // of the node's
};

// An address as the socket calls take it.
union SocketAddress {
  // `family` is AF_INET or AF_INET6. An IPv6 socket takes IPv4 addresses too.
  static SocketAddress of(const UdpAddress& address, int family) {
    if (family == AF_INET) return {.v4 = {AF_INET, htons(address.port), {htonl(address.ip.to_v4())}, {}}};
    return {.v6 = {AF_INET6, htons(address.port), 0,
                   std::bit_cast<in6_addr>(address.ip.with_scope(0).octets()), address.ip.scope()}};
  }
  static SocketAddress of(const UdpAddress& address) {
    return of(address, address.ip.is_v4() ? AF_INET : AF_INET6);
  }
  // Nothing unless the bytes hold a whole address of one of the two families.
  static std::optional<UdpAddress> read(const void* bytes, std::size_t size);

  [[nodiscard]] socklen_t size() const { return any.sa_family == AF_INET ? sizeof v4 : sizeof v6; }
  [[nodiscard]] UdpAddress address() const {
    if (any.sa_family == AF_INET) return {Ip::v4(ntohl(v4.sin_addr.s_addr)), ntohs(v4.sin_port)};
    return {Ip(std::bit_cast<Ip::Octets>(v6.sin6_addr)).with_scope(v6.sin6_scope_id), ntohs(v6.sin6_port)};
  }

  sockaddr any;
  sockaddr_in v4;
  sockaddr_in6 v6;
};

}  // namespace tagwire::pmd_glue
