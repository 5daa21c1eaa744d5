#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>

namespace tagwire::pmd_glue {

// IPv4 and UDP headers: an MTU less this is the largest datagram.
inline constexpr std::size_t kIpUdpOverhead = 28;
inline constexpr std::uint32_t kMinMtu = 576;
inline constexpr std::uint32_t kMaxMtu = 9000;

// In host byte order.
struct UdpAddress {
  std::uint32_t ip = 0;
  std::uint16_t port = 0;
  bool operator==(const UdpAddress&) const = default;
};

struct Datagram {
  UdpAddress from;
  std::uint16_t port = 0;  // the local one
  bool congestion_mark = false;
  std::span<std::byte> payload;
};

struct LinkOptions {
  std::string link;
  std::string address;    // IP[/PREFIX], or empty for the link's own
  std::uint32_t mtu = 0;  // 0 for the link's own
  std::uint32_t dscp = 0;
  std::string gateway;
  std::uint32_t vlan = 0;
};

struct LinkCounters {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  std::uint64_t foreign = 0;
  std::uint64_t fragmented = 0;
  std::uint64_t malformed = 0;
  std::uint64_t unsent = 0;
};

// `what()` names the link, the cause and the cure.
class LinkError : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t { configuration, system };
  LinkError(Kind error_kind, const std::string& link, const std::string& problem)
      : std::runtime_error(link + ": " + problem), kind(error_kind) {}
  Kind kind;
};

// UDP datagrams in bursts, for one thread at a time. Only opening and binding throw.
class Link {
 public:
  static constexpr std::size_t kBurst = 32;
  static constexpr std::size_t kSparePorts = 8;

  static std::unique_ptr<Link> open(const LinkOptions& options);
  virtual ~Link() = default;

  [[nodiscard]] virtual std::uint32_t ip() const = 0;
  [[nodiscard]] virtual std::uint32_t mtu() const = 0;

  // Readable while datagrams wait, or -1 for a link that can only be polled.
  [[nodiscard]] virtual int descriptor() const { return -1; }

  // Takes a UDP port, or a free one for 0.
  virtual std::uint16_t bind(std::uint16_t port) = 0;
  virtual void unbind(std::uint16_t port) = 0;

  // A burst of datagrams, for any port. They may be changed in place until the next call.
  virtual std::span<Datagram> receive() = 0;
  // Whether that call may have left some waiting.
  [[nodiscard]] bool backlogged() const { return backlog; }

  // Room for the largest datagram, or nothing while the link is behind. It stays the same until `commit`.
  virtual std::span<std::byte> reserve() = 0;
  // With `spare` from 1 to `kSparePorts`, it leaves from another port, which hears no answer.
  virtual void commit(std::uint16_t from_port, UdpAddress to, std::size_t size, std::uint8_t spare) = 0;
  virtual void flush() = 0;

  [[nodiscard]] virtual const LinkCounters& counters() const = 0;

 protected:
  bool backlog = false;
};

}  // namespace tagwire::pmd_glue
