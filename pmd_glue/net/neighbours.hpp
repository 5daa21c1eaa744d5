// The neighbour cache, which maps IP addresses to MAC addresses.
#pragma once

#include <algorithm>
#include <chrono>
#include <utility>
#include <vector>

#include "pmd_glue/net/frame.hpp"

namespace tagwire::pmd_glue {

// It has a fixed size: a full set forgets its oldest entry, which is then asked for again.
class Neighbours {
 public:
  using Time = std::chrono::steady_clock::time_point;

  struct Found {
    const Mac* mac = nullptr;
    bool stale = false;  // use it, and ask again: the address may have moved. It is said once in each period.
  };

  Found find(const Ip& ip) {
    for (Entry& entry : sets_[index_of(ip)]) {
      if (entry.ip == ip && entry.known) return {&entry.mac, std::exchange(entry.period, period_) != period_};
    }
    return {};
  }

  // Moves time on. It is apart from `find`, which so needs no clock.
  void age(Time now) { period_ = static_cast<std::uint8_t>(now.time_since_epoch() / kRefreshPeriod); }

  void learn(const Station& station) {
    Entry& entry = entry_for(station.ip);
    entry.mac = station.mac;
    entry.known = true;
    entry.period = period_;
  }

  // Whether to send a request for `ip` now. It says yes once in each interval.
  bool should_ask(const Ip& ip, Time now) {
    Entry& entry = entry_for(ip);
    if (now < entry.next_request) return false;
    entry.next_request = now + kRequestInterval;
    return true;
  }

 private:
  static constexpr auto kRequestInterval = std::chrono::milliseconds(10);
  // Well inside the peer timeout, so that a connection to an address that has moved still succeeds.
  static constexpr auto kRefreshPeriod = std::chrono::seconds(3);
  static constexpr unsigned kSetBits = 13;

  struct Entry {
    Ip ip;
    Mac mac{};
    bool known = false;
    std::uint8_t period = 0;
    Time next_request;
  };
  using Set = std::array<Entry, 4>;

  static std::size_t index_of(const Ip& ip) { return ip.hash() >> (64 - kSetBits); }

  Entry& entry_for(const Ip& ip) {
    Set& set = sets_[index_of(ip)];
    if (auto* found = std::ranges::find(set, ip, &Entry::ip); found != set.end()) return *found;
    std::shift_right(set.begin(), set.end(), 1);
    return set.front() = Entry{.ip = ip};
  }

  std::uint8_t period_ = 0;
  std::vector<Set> sets_{std::size_t{1} << kSetBits};
};

}  // namespace tagwire::pmd_glue
