// Collects the datagrams of one look at a link, and groups those that have come in the same way.
#pragma once

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {

template <std::size_t kMaxArrivals, std::size_t kMaxDatagrams = kMaxArrivals>
class Arrivals {
 public:
  void clear() { arrival_count_ = datagram_count_ = 0; }
  [[nodiscard]] bool empty() const { return arrival_count_ == 0; }
  [[nodiscard]] std::size_t datagrams() const { return datagram_count_; }
  [[nodiscard]] bool full() const { return datagram_count_ == kMaxDatagrams; }
  [[nodiscard]] std::span<const Arrival> all() const { return {arrivals_.data(), arrival_count_}; }

  void add(const Origin& origin, std::span<std::byte> datagram) {
    if (empty() || origin != arrivals_[arrival_count_ - 1])
      arrivals_[arrival_count_++] = {origin, {&datagrams_[datagram_count_], 0}};
    add_alike(datagram);
  }
  // It has come as the last one did.
  void add_alike(std::span<std::byte> datagram) {
    Datagrams& row = arrivals_[arrival_count_ - 1].datagrams;
    row = {row.data(), row.size() + 1};
    datagrams_[datagram_count_++] = datagram;
  }

 private:
  std::size_t arrival_count_ = 0;
  std::size_t datagram_count_ = 0;
  std::array<Arrival, kMaxArrivals> arrivals_;
  std::array<std::span<std::byte>, kMaxDatagrams> datagrams_;
};

}  // namespace tagwire::pmd_glue
