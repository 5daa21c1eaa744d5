// The interface through which the runtime sends and receives UDP datagrams, on any kind of link.
#pragma once

#include <chrono>
#include <cstdint>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "pmd_glue/ip/burst.hpp"
#include "pmd_glue/ip/own_links.hpp"
#include "pmd_glue/ip/share.hpp"
#include "pmd_glue/port_control.hpp"

namespace tagwire::pmd_glue {

inline constexpr std::uint32_t kMinMtu = 576;
inline constexpr std::uint32_t kMinIpv6Mtu = 1280;
inline constexpr std::uint32_t kMaxMtu = 9000;
// Most drivers refuse an XDP program above this, since a frame must fit in a page beside the kernel's
// records.
inline constexpr std::uint32_t kMaxXdpMtu = 3498;
inline constexpr std::size_t kMaxCores = 64;
inline constexpr int kAnyCpu = -1;

// How a datagram has come.
struct Origin {
  bool operator==(const Origin&) const = default;

  AddressPair ends;
  std::uint16_t port = 0;  // the local one
  bool congestion_mark = false;
  bool bounced = false;  // it is the start of one of ours, which ICMP says has found nobody at `ends.remote`
};

// Datagrams that have come in a row, and in the same way.
struct Arrival : Origin {
  Datagrams datagrams;
};

// How a burst is to leave.
struct Sending {
  std::uint8_t spare = 0;  // 1 to `Link::kSparePorts` for another source port, which hears no answer
  bool apart = false;      // its receiver cannot take segments that the kernel has joined
  bool beside = false;     // a spare port is no sign that the usual way to that peer has failed
};

struct LinkOptions {
  // Those of each link, for a node with several. Their addresses and gateways are joined by a plus too.
  [[nodiscard]] std::vector<LinkOptions> each() const;

  std::string link;
  std::string address;    // IP[/PREFIX], or empty for the link's own
  std::uint32_t mtu = 0;  // 0 for the link's own
  std::uint32_t dscp = 0;
  std::string gateway;
  std::uint32_t vlan = 0;
  std::vector<int> cpus{kAnyCpu};  // where each core runs
  bool spin = false;               // the cores never sleep, and need no interrupts
};

struct LinkCounters {
  std::uint64_t sent = 0;
  std::uint64_t received = 0;
  std::uint64_t foreign = 0;
  std::uint64_t fragmented = 0;
  std::uint64_t malformed = 0;
  std::uint64_t unsent = 0;
  std::uint64_t handed_off = 0;  // came on this core's queue, for another core
};

struct LinkStatus {
  bool up = true;
  std::uint64_t changes = 0;  // of `up`
  bool interrupts = false;    // an arrival wakes a core that sleeps
  std::string steering{};     // none, kernel, rte_flow or software
  std::string steering_reason{};
  std::string interface{};          // the kernel's, if the port shares one
  std::uint32_t interface_mtu = 0;  // 0 while it is gone
  std::uint64_t reopenings = 0;     // of its port, each after a fault
  std::string last_fault{};
  std::string duplicate{};  // its address and the MAC address of another host that has it too, if one does
  bool probing = false;     // it is too early to tell that
  std::string broken{};     // why it is unlikely to work again until it is opened anew, if that is so
};

// The address that a link's endpoints announce, with the MTU of its interface.
struct LinkAddress {
  Ip ip;
  std::uint32_t mtu = 0;
  Prefix v4{};  // its address and network in each family, as far as it has them
  Prefix v6{};
};

// What ARP or neighbour discovery has found on the way to an address.
struct Neighbour {
  Ip next_hop;  // none if the way needs neither
  std::optional<Mac> mac{};
};

struct PortWish {
  std::uint16_t port = 0;     // 0 for a free one
  bool hear_bounces = false;  // only a link with the kernel's address can
  Share share{};
};

// A UDP port, with all that leads its datagrams to one core.
struct Binding {
  Binding() = default;
  Binding(const Binding&) = delete;
  Binding& operator=(const Binding&) = delete;
  virtual ~Binding() = default;

  std::uint16_t port = 0;
  Share share;
  // What can wait for the core in the port's socket or ring: the lower of the two limits.
  std::size_t room_bytes = ~std::size_t{0};
  std::size_t room_packets = ~std::size_t{0};
};

// `what()` names the link, the cause and the cure.
class LinkError : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t {
    configuration,
    system,
    // These two may pass, once the interface has come up. The second counts as a mistake of configuration.
    down,
    no_address,
  };
  LinkError(Kind error_kind, const std::string& link, const std::string& problem, int error_number = 0)
      : std::runtime_error(link + ": " + problem),
        kind(error_kind),
        number(error_number),
        problem_at(link.size() + 2) {}
  Kind kind;
  int number;              // the errno behind it, if one is known
  std::size_t problem_at;  // in `what()`
};

// One core's share of a link: UDP datagrams in bursts, for one thread at a time. Only opening and binding
// throw.
class Link {
 public:
  using Duration = std::chrono::nanoseconds;
  static constexpr std::size_t kBurst = 32;
  static constexpr std::size_t kSparePorts = 24;

  // One of a node's links.
  struct Member {
    std::string name;
    Link* link = nullptr;   // null until it has opened
    std::string problem{};  // why it has not
  };

  static bool is_udp(std::string_view link) { return link == "udp" || link.starts_with("udp:"); }
  // Finds what is wrong with the options as they are written, and opens nothing.
  static void check(const LinkOptions& options);
  // One for each core.
  static std::vector<std::unique_ptr<Link>> open(const LinkOptions& options);
  virtual ~Link() = default;

  // These five are for any thread, so that a core need not wait for the kernel or a NIC's firmware.
  [[nodiscard]] virtual LinkAddress address() const = 0;
  [[nodiscard]] virtual LinkStatus status() const = 0;
  // Null unless the link is DPDK's.
  [[nodiscard]] virtual PortControl* control() const { return nullptr; }
  // `name` is its own, as it was opened.
  [[nodiscard]] virtual std::vector<Member> members(const std::string& name) { return {{name, this}}; }
  // The datagrams of a port that is shared come to the core of their member.
  virtual std::unique_ptr<Binding> bind(PortWish wish) = 0;

  // The core uses a port between these two.
  virtual void listen(const Binding& /*binding*/) {}
  virtual void forget(const Binding& /*binding*/) {}

  // To sleep on, after `doze`. It may be -1.
  [[nodiscard]] virtual int descriptor() const = 0;
  // Whether every arrival ends such a sleep.
  [[nodiscard]] bool wakes() const { return traits.wakes; }
  // Whether `receive` is a system call.
  [[nodiscard]] bool looks_cost() const { return traits.looks_cost; }
  // The most datagrams to send between two flushes.
  [[nodiscard]] std::size_t burst() const { return traits.burst; }
  // Whether datagrams of one size go through the kernel as one.
  [[nodiscard]] bool joins() const { return traits.joins; }
  // Whether it can receive segments that a sender's kernel has joined.
  [[nodiscard]] bool takes_joined() const { return traits.takes_joined; }
  // The MTU on the way to a peer. It may be a system call.
  virtual std::uint32_t mtu_towards(const AddressPair& ends) = 0;
  // The longest that the core may sleep now. For 0, it must `receive` once more and ask again.
  virtual Duration doze() { return Duration::max(); }

  // What has come, for any port. The datagrams may be changed in place until the next call.
  virtual std::span<const Arrival> receive() = 0;
  // Whether that call may have left some waiting.
  [[nodiscard]] bool backlogged() const { return backlog; }
  // Whether it did work for another core.
  [[nodiscard]] bool helped() const { return help; }

  // An empty burst, with room for one datagram of any size at least. Null while the link is behind.
  virtual Burst* reserve() = 0;
  // The same for each of a node's links. It is empty while all are behind.
  virtual Bursts reserve_each() {
    reserved_ = reserve();
    return {&reserved_, reserved_ != nullptr ? 1U : 0U};
  }
  // Takes what that burst holds, which must be something.
  virtual void commit(std::uint16_t from_port, const AddressPair& to, Sending how) = 0;
  virtual void flush() = 0;

  [[nodiscard]] virtual LinkCounters counters() const = 0;
  [[nodiscard]] virtual LinkCounters counters_of(std::size_t /*member*/) const { return counters(); }
  // It stays where it is, and changes in `receive`.
  [[nodiscard]] const OwnLinks& own_links() const { return known_links; }
  // It may be slow.
  virtual Neighbour neighbour(const Ip& ip) = 0;

 protected:
  struct {
    bool wakes = true;
    bool looks_cost = true;
    bool joins = false;
    bool takes_joined = true;
    std::size_t burst = kBurst;
  } traits;
  bool backlog = false;
  bool help = false;
  OwnLinks known_links;

 private:
  Burst* reserved_ = nullptr;
};

}  // namespace tagwire::pmd_glue
