// The further addresses of the host names that the process has parsed. No polling core uses it.
#pragma once

#include <atomic>
#include <bitset>
#include <map>
#include <mutex>
#include <vector>

#include "engine/base/host.hpp"

namespace tagwire::base {

// A name's `Address` is its first IP address. Each endpoint is told of the others, and tries them when a
// handshake goes unanswered. They are dropped if the program also uses that first address in another way,
// which may mean that very host and no other. Any thread may call it.
class Aliases {
 public:
  // The table of the C API's addresses. It is never destroyed.
  static Aliases& of_process();

  // `all` has what a name or a numeric address has come to, with the first in front.
  void note(std::span<const Ip> all);

  // It is a log. An entry has the first address as `ip` and another as `via`, or none to drop them all.
  static std::size_t count() { return count_.load(std::memory_order_relaxed); }
  [[nodiscard]] Host at(std::size_t index) const;

 private:
  // Later names have only their first address.
  static constexpr std::size_t kMostNames = 256;
  static constexpr unsigned kBits = 16;

  static inline std::atomic<std::size_t> count_{0};  // NOLINT(readability-identifier-naming): it is private
  mutable std::mutex mutex_;
  std::bitset<std::size_t{1} << kBits> used_;  // by a hash of the first address
  std::map<Ip, std::vector<Ip>> others_;
  std::vector<Host> log_;
};

}  // namespace tagwire::base
