// Captures one core's packets, one after another, into memory that a client reads.
#pragma once

#include <atomic>
#include <cstring>

#include "engine/base/instruments.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::runtime {

// The core only ever writes there. docs/client-protocol.md has the layout.
class Capture final : public base::Watcher {
 public:
  struct Options {
    std::uint16_t port = 0;  // of either side, or 0 for any
    std::size_t snap = wire::kMaxDatagram;
    bool decrypt = false;
  };
  struct Head {
    std::atomic<std::uint64_t> used;  // bytes of records that follow
    std::atomic<std::uint64_t> missed;
  };
  // The bytes that were kept follow, up to a multiple of 8.
  struct Record {
    std::int64_t monotonic_ns;
    std::uint32_t peer_ip;  // 0 for IPv6
    std::uint16_t peer_port;
    std::uint16_t own_port;
    std::uint16_t size;
    std::uint16_t kept;
    std::uint32_t outgoing;
  };
  // These follow a record of IPv6, behind its bytes.
  struct Ipv6Ends {
    Ip peer;
    Ip own;  // none if the route chose it
  };
  static constexpr std::size_t footprint(std::size_t kept, bool ipv6) {
    return sizeof(Record) + ((kept + 7) / 8 * 8) + (ipv6 ? sizeof(Ipv6Ends) : 0);
  }

  // `room` is aligned, and holds a head at least.
  Capture(Bytes room, const Options& options)
      : head_(*reinterpret_cast<Head*>(room.data())),
        records_(room.subspan(sizeof(Head))),
        options_(options) {}

  [[nodiscard]] bool decrypts() const { return options_.decrypt; }

  // A packet is staged as it is on the wire, which its plaintext overrides whichever comes first, and then
  // noted.
  void stage(ConstBytes packet) {
    if (!revealed_) copy(packet, packet.size());
  }
  // Zeros at the end of what is kept mark it, in the tag's place.
  void reveal(ConstBytes packet) override {
    copy(packet,
         std::max(std::min(packet.size(), options_.snap), 2 * wire::kAuthTagSize) - wire::kAuthTagSize);
    revealed_ = true;
  }
  void note(Time time, std::uint16_t own_port, const AddressPair& ends, bool outgoing) {
    const UdpAddress& peer = ends.remote;
    const bool ipv6 = !peer.ip.is_v4();
    revealed_ = false;
    if (options_.port != 0 && own_port != options_.port && peer.port != options_.port) return;
    if (!fits()) return head_.missed.store(++missed_, std::memory_order_relaxed);
    const Record record{
        time.time_since_epoch().count(),   ipv6 ? 0 : peer.ip.to_v4(),         peer.port,         own_port,
        static_cast<std::uint16_t>(size_), static_cast<std::uint16_t>(kept()), outgoing ? 1U : 0U};
    std::memcpy(&records_[used_], &record, sizeof record);
    const Ipv6Ends addresses{peer.ip, ends.local};
    if (ipv6) std::memcpy(&records_[used_ + footprint(kept(), false)], &addresses, sizeof addresses);
    head_.used.store(used_ += footprint(kept(), ipv6), std::memory_order_release);
  }

 private:
  [[nodiscard]] std::size_t kept() const { return std::min(size_, options_.snap); }
  [[nodiscard]] bool fits() const {
    return missed_ == 0 && footprint(kept(), true) <= records_.size() - used_;
  }
  void copy(ConstBytes packet, std::size_t shown) {
    size_ = packet.size();
    if (!fits()) return;
    std::byte* const out = &records_[used_] + sizeof(Record);
    std::fill(std::copy_n(packet.begin(), std::min(shown, kept()), out), out + kept(), std::byte{0});
  }

  Head& head_;
  Bytes records_;
  Options options_;
  std::size_t used_ = 0;
  std::uint64_t missed_ = 0;
  std::size_t size_ = 0;  // of the staged packet
  bool revealed_ = false;
};

}  // namespace tagwire::runtime
