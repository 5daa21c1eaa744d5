// A network of real protocol engines in virtual time. One seed decides everything, keys included.
#pragma once

#include <functional>
#include <map>
#include <random>
#include <set>

#include "engine/base/address_table.hpp"
#include "tests/bare_endpoint.hpp"
#include "tests/seeds.hpp"
#include "tests/sim/forgetful_mapping.hpp"

namespace tagwire::sim {

using namespace std::chrono_literals;

// Every host has a link of one speed to a switch, which has a queue for each of them.
struct Conditions {
  double loss = 0;
  double duplication = 0;
  double reordering = 0;  // the share of packets that are held for up to `reorder_delay`
  double corruption = 0;  // a flipped bit, or a cut
  Duration latency = 5us;
  Duration reorder_delay = 100us;
  double bits_per_second = 25e9;
  std::size_t queue_bytes = 1 << 20;
  std::size_t mark_above = ~std::size_t{0};  // bytes in the queue, for ECN
};

struct Packet {
  UdpAddress from;
  UdpAddress to;
  std::vector<std::byte> bytes;
  bool marked = false;

  [[nodiscard]] wire::PacketType type() const { return static_cast<wire::PacketType>(bytes.at(0)); }
};

// What a real host adds to each packet's time. The engine is told only of what its thread could know.
struct Noise {
  // The NIC interrupts at most once in an interval, and holds arrivals until then. Its driver adapts the
  // interval within these bounds, about once in a millisecond.
  Duration least_moderation{};
  Duration most_moderation{};
  Duration batch{};   // the loop takes a turn only this often
  Duration jitter{};  // one turn in a hundred comes up to this much later, as another thread has the core
};

struct HostOptions {
  // Small limits keep a thousand simulations quick.
  EndpointOptions endpoint{.max_operations = 4096, .max_peers = 64, .unexpected_bytes = 4 << 20};
  std::uint32_t mtu = 1500;
  bool ipv6 = false;
  std::uint8_t cluster_key = 1;
  std::uint8_t second_key = 0;  // 0 for none
  std::shared_ptr<const transport::AllowList> allowed;
  Security security = Security::gcm;
  std::uint64_t packets_per_key = transport::Config().packets_per_key;
  std::uint64_t features = wire::kAllFeatures;
  Duration key_exchange = transport::Config().key_exchange;
  Noise noise{};
  std::size_t ring_packets = 1024;
  bool joins = false;
  std::size_t burst = 1;  // packets that it may send at once, even if its link has no time for so many
  std::size_t links = 1;  // each is on a network of its own, unless they are `on_one_switch`
  bool on_one_switch = false;
};

// One of the equal links that a router spreads a host's packets over, by a hash of their source port.
struct Lane {
  double bits_per_second = 0;
  double loss = 0;
  Time free{};
};

// A host's link to the switch.
struct Nic {
  double bits_per_second = 0;  // as the host's, for this link alone
  Duration distance{};         // likewise
  bool silent = false;         // it loses all, in both directions, and keeps its carrier
  bool stuck = false;          // its transmit ring never has room
  std::uint64_t bytes_sent = 0;
  Time uplink_free{};
  Time slow_link_free{};
  Time downlink_free{};
};

class Simulator;

class Host {
 public:
  explicit Host(Simulator& simulator) : simulator_(simulator) {}

  BareEndpoint* operator->();
  [[nodiscard]] Peer peer() const { return Peer(address); }
  [[nodiscard]] Peer peer_with_key(const PublicKey& key) const {
    return Peer({base::number_of({.ip = first.ip, .key = key}), first.port});
  }
  [[nodiscard]] const PublicKey& public_key() const { return identity_.public_key; }
  [[nodiscard]] bool alive() const { return endpoint_ != nullptr; }

  ForgetfulMapping& add_mapping(std::size_t size) {
    const auto mapping = std::make_shared<ForgetfulMapping>(size);
    mappings_.add(mapping);
    return *mapping;
  }

  UdpAddress first;            // as it was at the start
  Address address;             // the same, as programs name it
  Duration flush_time = 50us;  // of each batch, which takes effect at its end
  Duration clock_error;        // of its time of day; by default it has no NTP
  Duration distance{};         // added to the latency of its link, in each direction
  double bits_per_second = 0;  // of its way to the switch, if that differs; a slower one has a queue
  Host* behind = this;         // the host whose port of the switch leads to this one
  bool shares_port = false;    // what comes for its other links takes the port of its first too
  std::vector<Nic> nics;
  pmd_glue::OwnLinks links;  // as its engine is told
  std::vector<Lane> lanes;
  bool frozen = false;                  // it takes no turn, and what arrives waits
  std::vector<Completion> completions;  // all so far, unless `on_completion` is set
  std::function<void(const Completion&)> on_completion;

 private:
  friend class Simulator;
  Simulator& simulator_;
  std::size_t index_ = 0;
  std::vector<Ip> ips_;  // the route chooses the first as the source
  HostOptions options_;
  crypto::KeyPair identity_;
  rma::PersistentMappings mappings_;
  std::unique_ptr<BareEndpoint> endpoint_;
  std::optional<ops::Handover> saved_;
  std::vector<rma::FlushJob> flushing_;
  Time flushed_at_ = kNever;
  std::vector<Packet> arrived_;
  Time waiting_since_;  // of the first that arrived
  Duration moderation_{};
  Time interrupt_at_;
  Time next_turn_;  // the earliest
  Time wake_at_ = kNever;
  Time blocked_until_;  // it has more to send, but only on links that are behind
  std::uint64_t lane_salt_ = 0;
};

class Simulator {
 public:
  // UDP, IP and Ethernet, with its preamble and gap.
  static constexpr std::size_t kWireOverhead = 28 + 38;

  explicit Simulator(std::uint64_t seed) : random(seed) {}

  Host& add_host(const HostOptions& options = {});
  // Each has small limits, and waits for its `restart`.
  std::vector<Host*> add_dead_hosts(std::size_t count);
  static void kill(Host& host);
  // The same node key and address, and a new incarnation.
  void restart(Host& host);
  // As a daemon does at SIGTERM, which runs the simulation for up to `patience` and a few round trips. The
  // host is then away until `resume`.
  void suspend(Host& host, Duration patience = 5s);
  void suspend_together(const std::vector<Host*>& hosts, Duration patience = 5s);
  void resume(Host& host);
  // As a daemon does at SIGHUP.
  static void reload(Host& host, std::uint8_t cluster_key, std::uint8_t second_key = 0,
                     std::shared_ptr<const transport::AllowList> allowed = nullptr);

  // Another address of the host's family, which no host has had.
  Ip new_address(const Host& host) { return make_ip(host.options_.ipv6); }
  // The same host and port, on its first link.
  static UdpAddress first_link(const UdpAddress& address);
  // Whoever had one of these loses it.
  void set_addresses(Host& host, const std::vector<Ip>& ips);

  // Runs until `done`, and returns false if `limit` of virtual time passes first.
  bool run_until(const std::function<bool()>& done, Duration limit = 60s);
  void run_for(Duration duration);

  // Delivers a packet at once, past the filter and the conditions.
  void inject(Packet packet) { in_flight_.emplace(now_, std::move(packet)); }

  // Puts a packet of other traffic into the queue of a host's port. Returns when it arrives, or `kNever`.
  Time forward(Host& to, std::size_t bytes, std::size_t link = 0);
  // Calls `action` at that time.
  void at(Time time, std::function<void()> action) { actions_.emplace(time, std::move(action)); }

  [[nodiscard]] Time now() const { return now_; }
  [[nodiscard]] std::uint64_t queue_drops() const { return queue_drops_; }
  bool chance(double probability) {
    return probability > 0 && std::bernoulli_distribution(probability)(random);
  }
  std::uint64_t below(std::uint64_t bound) { return random() % bound; }

  Conditions conditions;
  std::function<bool(const Packet&)> filter;  // sees each packet as it is sent, and returns false to drop it
  std::function<void(const Packet&, double queued_bytes)> on_forward;  // sees each that the switch takes
  std::function<void(Packet&)> translate;  // a NAT: it may change a packet's addresses, after the filter
  std::mt19937_64 random;

 private:
  friend class Host;
  Host& add_dead_host(const HostOptions& options);
  static transport::Credentials credentials_of(const Host& host);
  protocol::Setup setup_of(Host& host);
  Ip make_ip(bool ipv6);
  Host* find(const UdpAddress& address);
  void wake(Host& host, Time at);
  void schedule(Host& host);
  void deliver_due();
  void turn(Host& host);
  void flush(Host& host) const;
  void transmit(Host& host);
  void send(Host& host, const transport::Outgoing& how, ConstBytes bytes);
  void carry(Packet packet);
  Time moderate(Host& host, Time arrival);
  [[nodiscard]] double queued_bytes(const Host& host, std::size_t link) const;
  Time cross_lane(Host& host, const Packet& packet, Time at);

  Time now_ = Time(1h);
  std::vector<std::unique_ptr<Host>> hosts_;
  std::map<Ip, Host*> owners_;
  std::uint32_t addresses_made_ = 0;
  std::multimap<Time, Packet> to_switch_;
  std::multimap<Time, Packet> in_flight_;
  std::multimap<Time, std::function<void()>> actions_;
  // Only hosts with something to do take a turn, so idle ones cost nothing.
  std::set<std::pair<Time, std::size_t>> agenda_;  // by index
  std::vector<Host*> touched_;                     // by the test, or frozen when their turn came
  std::uint64_t queue_drops_ = 0;
  std::vector<std::byte> room_ = std::vector<std::byte>(Burst::kMaxBytes);
};

}  // namespace tagwire::sim
