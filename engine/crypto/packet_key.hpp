// The keys that encrypt and authenticate a session's data packets.
#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/base/pool.hpp"
#include "engine/crypto/gcm.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::crypto {

// Protects data packets with AES-128-GCM: the header is associated data, and the packet number the nonce.
// With `Security::none` the tag is a checksum.
class PacketKey {
 public:
  static std::string_view name_of(Security security) {
    return security == Security::gcm ? "AES-128-GCM" : "none";
  }

  PacketKey(const Secret& key, Security security) : gcm_(key, Gcm::KeySize::bits128), security_(security) {}

  // `packet` is a header, frames, and room for the tag.
  void seal(std::uint64_t number, Bytes packet, Insert insert = {}) const {
    if (security_ == Security::none) {
      insert.settle();
      return write_checksum(packet);
    }
    const Bytes header = packet.first(wire::kHeaderSize);
    const Bytes rest = packet.subspan(wire::kHeaderSize);
    insert ? gcm_.seal(number, header, rest, insert) : gcm_.seal(number, header, rest);
  }

  // `packet` has its first `clear` bytes, which stay as they are, and room for the text and the tag.
  void seal(std::uint64_t number, Bytes packet, std::size_t clear, ConstBytes text) const {
    if (security_ == Security::gcm) return gcm_.seal(number, packet.first(clear), text, &packet[clear]);
    copy_and_sum(packet, clear, text);
  }

  // Decrypts what follows the first `clear` bytes, which the packet must have. `out` may be that very place.
  [[nodiscard]] bool open(std::uint64_t number, ConstBytes packet, std::size_t clear, std::byte* out) const {
    if (security_ == Security::none) return check(packet, clear, out);
    return gcm_.open(number, packet.first(clear), packet.subspan(clear), out);
  }
  [[nodiscard]] bool open(std::uint64_t number, Bytes packet) const {
    return open(number, packet, wire::kHeaderSize, packet.data() + wire::kHeaderSize);
  }

 private:
  static void write_checksum(Bytes packet);
  static void copy_and_sum(Bytes packet, std::size_t clear, ConstBytes text);
  static bool check(ConstBytes packet, std::size_t clear, std::byte* out);

  Gcm gcm_;
  Security security_;
};

// The keys of one direction of a session. The high bits of a packet's number are its *epoch*, and each
// epoch has a key of its own, derived one way from the one before. So both sides change keys with no
// message and no pause, and old keys cannot be had from a later state.
class KeyChain {
 public:
  // 2^24 jumbo packets are 150 GB, well inside what one AES-GCM key may protect.
  static constexpr unsigned kEpochShift = 24;

  static constexpr std::uint64_t epoch_of(std::uint64_t number) {
    return number % (std::uint64_t{1} << wire::kPathShift) >> kEpochShift;
  }

  // Expanded keys are larger than all the rest of a session, so a chain has one only while it is in use.
  using Pool = base::Pool<PacketKey>;

  // The pool must have room for a key of each chain.
  KeyChain(const Secret& traffic_secret, Security security, Pool& pool);
  KeyChain(const KeyChain&) = delete;
  KeyChain& operator=(const KeyChain&) = delete;
  ~KeyChain() { rest(); }

  void rest();
  [[nodiscard]] std::uint64_t epoch() const { return epoch_; }

  // The key to seal with. Epochs must not go down.
  const PacketKey& key_for(std::uint64_t number) {
    if (!ready_for(number)) move_to(epoch_of(number));
    return *key_;
  }

  // As `PacketKey::open`. It takes the epoch before the current one, and a few after it. Only an authentic
  // packet moves the chain.
  [[nodiscard]] bool open(std::uint64_t number, ConstBytes packet, std::size_t clear, std::byte* out) {
    return ready_for(number) ? key_->open(number, packet, clear, out)
                             : open_with_other_key(number, packet, clear, out);
  }
  [[nodiscard]] bool open(std::uint64_t number, Bytes packet) {
    return open(number, packet, wire::kHeaderSize, packet.data() + wire::kHeaderSize);
  }

 private:
  [[nodiscard]] bool ready_for(std::uint64_t number) const {
    return key_ != nullptr && epoch_of(number) == epoch_;
  }
  void move_to(std::uint64_t epoch);
  bool open_with_other_key(std::uint64_t number, ConstBytes packet, std::size_t clear, std::byte* out);

  PacketKey* key_ = nullptr;
  std::uint64_t epoch_ = 0;
  Pool& pool_;
  Security security_;
  Secret previous_key_;
  Secret current_key_;
  Secret next_secret_;
};

}  // namespace tagwire::crypto
