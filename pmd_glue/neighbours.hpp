#pragma once

#include <algorithm>
#include <chrono>
#include <vector>

#include "pmd_glue/frame.hpp"

namespace tagwire::pmd_glue {

// The ARP cache. It has a fixed size: a full set forgets its oldest entry, which is then asked for again.
class Neighbours {
 public:
  using Time = std::chrono::steady_clock::time_point;

  [[nodiscard]] const Mac* find(std::uint32_t ip) const {
    for (const Entry& entry : sets_[index_of(ip)]) {
      if (entry.ip == ip) return entry.known ? &entry.mac : nullptr;
    }
    return nullptr;
  }

  void learn(const Station& station) {
    Entry& entry = entry_for(station.ip);
    entry.mac = station.mac;
    entry.known = true;
  }

  // Whether to send a request for `ip` now. It says yes once in each interval.
  bool should_ask(std::uint32_t ip, Time now) {
    Entry& entry = entry_for(ip);
    if (now < entry.next_request) return false;
    entry.next_request = now + kRequestInterval;
    return true;
  }

 private:
  static constexpr auto kRequestInterval = std::chrono::milliseconds(10);
  static constexpr unsigned kSetBits = 13;

  struct Entry {
    std::uint32_t ip = 0;
    Mac mac{};
    bool known = false;
    Time next_request;
  };
  using Set = std::array<Entry, 4>;

  static std::size_t index_of(std::uint32_t ip) { return (ip * 0x9e3779b1U) >> (32 - kSetBits); }

  Entry& entry_for(std::uint32_t ip) {
    Set& set = sets_[index_of(ip)];
    if (auto* found = std::ranges::find(set, ip, &Entry::ip); found != set.end()) return *found;
    std::shift_right(set.begin(), set.end(), 1);
    return set.front() = Entry{.ip = ip};
  }

  std::vector<Set> sets_{std::size_t{1} << kSetBits};
};

}  // namespace tagwire::pmd_glue
