// Datagrams that a link and its user pass each other together, since they go between the same two ends.
#pragma once

#include <algorithm>
#include <array>
#include <span>

#include "pmd_glue/ip/ip.hpp"

namespace tagwire::pmd_glue {

using Datagrams = std::span<const std::span<std::byte>>;

// Room for outgoing datagrams. The link lends it, and its user fills it in order.
class Burst {
 public:
  // What the kernel takes as one run of UDP segments.
  static constexpr std::size_t kMaxDatagrams = 64;
  static constexpr std::size_t kMaxBytes = 65535 - kIpv6UdpOverhead;

  // These two empty it. With the first, each datagram starts where the one before it ends.
  Burst& lend(std::span<std::byte> bytes, std::size_t datagrams) {
    datagrams_[0] = bytes;
    return reset(std::min(datagrams, kMaxDatagrams), std::min(bytes.size(), kMaxBytes), /*packed=*/true);
  }
  // Each datagram goes to the place that `set_place` has given it.
  Burst& lend_places(std::size_t datagrams) { return reset(datagrams, kMaxBytes, /*packed=*/false); }
  void set_place(std::size_t index, std::byte* place) { datagrams_[index] = {place, 0}; }

  void limit(std::size_t datagrams) { most_ = std::min(most_, datagrams); }
  [[nodiscard]] bool fits(std::size_t size) const { return count_ < most_ && bytes_ + size <= most_bytes_; }
  // How many bytes are left for datagrams of this size.
  [[nodiscard]] std::size_t room(std::size_t size) const {
    return std::min((most_ - count_) * size, most_bytes_ - bytes_);
  }

  [[nodiscard]] std::byte* next() const { return datagrams_[count_].data(); }
  // Takes the datagram at `next`.
  std::span<std::byte> add(std::size_t size) {
    const std::span datagram(next(), size);
    datagrams_[count_++] = datagram;
    if (packed_) set_place(count_, datagram.data() + size);
    bytes_ += size;
    return datagram;
  }

  [[nodiscard]] Datagrams datagrams() const { return {datagrams_.data(), count_}; }
  [[nodiscard]] std::size_t size() const { return count_; }
  [[nodiscard]] std::size_t bytes() const { return bytes_; }

 private:
  Burst& reset(std::size_t most, std::size_t most_bytes, bool packed) {
    count_ = bytes_ = 0;
    most_ = most;
    most_bytes_ = most_bytes;
    packed_ = packed;
    return *this;
  }

  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
  std::size_t most_ = 0;
  std::size_t most_bytes_ = 0;
  bool packed_ = false;
  std::array<std::span<std::byte>, kMaxDatagrams + 1> datagrams_;
};

// One for each link of a node, or null for a link that is behind.
using Bursts = std::span<Burst* const>;

}  // namespace tagwire::pmd_glue
