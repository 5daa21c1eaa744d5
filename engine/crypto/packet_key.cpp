// Moves a session's keys from epoch to epoch, and checksums packets that are not encrypted.
#include "engine/crypto/packet_key.hpp"

#include <algorithm>

namespace tagwire::crypto {
namespace {

// Each costs a forged packet one key derivation.
constexpr std::uint64_t kMaxEpochsAhead = 4;

std::array<std::byte, wire::kAuthTagSize> checksum_of(ConstBytes packet) {
  std::array<std::byte, wire::kAuthTagSize> tag{};
  std::byte* out = tag.data();
  wire::put<std::uint32_t>(out, crc32(packet.first(packet.size() - tag.size())));
  return tag;
}

}  // namespace

[[gnu::noinline]] void PacketKey::write_checksum(Bytes packet) {
  std::ranges::copy(checksum_of(packet), packet.last(wire::kAuthTagSize).begin());
}

[[gnu::noinline]] void PacketKey::copy_and_sum(Bytes packet, std::size_t clear, ConstBytes text) {
  std::memcpy(&packet[clear], text.data(), text.size());
  write_checksum(packet);
}

[[gnu::noinline]] bool PacketKey::check(ConstBytes packet, std::size_t clear, std::byte* out) {
  if (packet.size() < clear + wire::kAuthTagSize ||
      std::memcmp(checksum_of(packet).data(), packet.last(wire::kAuthTagSize).data(), wire::kAuthTagSize) !=
          0)
    return false;
  if (out != &packet[clear]) std::memcpy(out, &packet[clear], packet.size() - clear - wire::kAuthTagSize);
  return true;
}

KeyChain::KeyChain(const Secret& traffic_secret, Security security, Pool& pool)
    : pool_(pool), security_(security) {
  hkdf(traffic_secret, {}, {&current_key_, &next_secret_});
}

void KeyChain::rest() {
  if (key_ != nullptr) pool_.destroy(*std::exchange(key_, nullptr));
}

[[gnu::cold, gnu::noinline]] void KeyChain::move_to(std::uint64_t epoch) {
  for (; epoch_ < epoch; ++epoch_) {
    previous_key_ = current_key_;
    hkdf(next_secret_, {}, {&current_key_, &next_secret_});
  }
  rest();
  key_ = pool_.create(current_key_, security_);
}

[[gnu::cold, gnu::noinline]] bool KeyChain::open_with_other_key(std::uint64_t number, ConstBytes packet,
                                                                std::size_t clear, std::byte* out) {
  const std::uint64_t epoch = epoch_of(number);
  if (epoch + 1 < epoch_ || epoch > epoch_ + kMaxEpochsAhead) return false;
  Secret key = epoch < epoch_ ? previous_key_ : current_key_;
  Secret secret = next_secret_;
  for (std::uint64_t step = epoch_; step < epoch; ++step) hkdf(secret, {}, {&key, &secret});
  if (!PacketKey(key, security_).open(number, packet, clear, out)) return false;
  if (epoch >= epoch_) move_to(epoch);
  return true;
}

}  // namespace tagwire::crypto
