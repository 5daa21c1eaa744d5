// What the endpoints of one core measure together. Only that core's thread touches it.
#pragma once

#include <algorithm>
#include <array>

#include "engine/base/types.hpp"
#include "pmd_glue/ip/own_links.hpp"
#include "telemetry/counter.hpp"
#include "telemetry/latencies.hpp"

namespace tagwire::base {

struct PeerTraffic {
  Ip ip;
  std::uint32_t sessions = 0;
  std::uint64_t packets_sent = 0;
  std::uint64_t packets_received = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  std::uint64_t packets_lost = 0;
  Duration round_trip{};
};

// Traffic by IP address, for a fixed number of them. An address with no session makes way for a newcomer, and
// those that find no place share the last, which has none.
class TrafficTable {
 public:
  static constexpr std::size_t kNamed = 64;

  PeerTraffic& enter(const Ip& ip) {
    const auto named = std::span(pages_).first(kNamed);
    auto page = std::ranges::find(named, ip, &PeerTraffic::ip);
    if (page == named.end()) page = std::ranges::find(named, Ip(), &PeerTraffic::ip);
    if (page == named.end()) page = std::ranges::find(named, 0U, &PeerTraffic::sessions);
    if (page != named.end() && page->ip != ip) *page = {.ip = ip};
    PeerTraffic& found = page != named.end() ? *page : pages_.back();
    ++found.sessions;
    return found;
  }
  static void leave(PeerTraffic& page) { --page.sessions; }

  // Those that have been used.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const PeerTraffic& page : pages_) {
      if (page.packets_sent + page.packets_received > 0) visit(page);
    }
  }

 private:
  std::array<PeerTraffic, kNamed + 1> pages_;
};

// Where refused handshakes have come from. It keeps the latest sources, which anybody can forge.
class RefusalTable {
 public:
  struct Source {
    Ip ip;
    Status reason{};
    std::uint64_t count = 0;
  };

  void note(const Ip& ip, Status reason) {
    auto* source = std::ranges::find_if(
        sources_, [&](const Source& each) { return each.ip == ip && each.reason == reason; });
    if (source == sources_.end()) *(source = &sources_[added_++ % sources_.size()]) = {ip, reason};
    ++source->count;
    total_.add();
  }
  [[nodiscard]] std::span<const Source> sources() const {
    return std::span(sources_).first(std::min(added_, sources_.size()));
  }
  // For any thread.
  [[nodiscard]] std::uint64_t total() const { return total_.value(); }

 private:
  std::array<Source, 32> sources_;
  std::size_t added_ = 0;
  telemetry::Counter total_;
};

// Sees each data packet in the clear: after it has proved authentic, or before it is sealed.
class Watcher {
 public:
  virtual void reveal(ConstBytes packet) = 0;

 protected:
  ~Watcher() = default;
};

struct Instruments {
  Watcher* watcher = nullptr;
  Time needed_at;  // when a packet last came from a peer that is at work
  telemetry::Latencies round_trips;
  telemetry::Latencies operations;
  TrafficTable peers;
  RefusalTable refusals;
};

// How full an endpoint's queues and tables are.
struct Depths {
  std::uint64_t operations = 0;
  std::uint64_t completions = 0;
  std::uint64_t frames = 0;
  std::uint64_t messages = 0;
  std::uint64_t unexpected_bytes = 0;
  std::uint64_t targets = 0;
  std::uint64_t sessions = 0;
  // By link. They count only sessions that have further paths.
  std::array<std::uint64_t, pmd_glue::kMaxLinks> paths_up{};
  std::array<std::uint64_t, pmd_glue::kMaxLinks> paths_down{};
  // Of the endpoint that is nearest to each limit.
  double operations_share = 0;
  double unexpected_share = 0;
};

}  // namespace tagwire::base
