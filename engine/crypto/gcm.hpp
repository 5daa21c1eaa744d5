// AES-GCM encryption and CRC-32, from Intel's IPsec-mb library.
#pragma once

#include <cstring>
#include <utility>

#include "engine/crypto/secret.hpp"

// These are IPsec-mb's, whose header is too heavy to include everywhere.
struct gcm_key_data;      // NOLINT(readability-identifier-naming)
struct gcm_context_data;  // NOLINT(readability-identifier-naming)

namespace tagwire::crypto {

// A part of a text that is still in its owner's memory. The cipher reads it from there, which saves a copy.
struct Insert {
  // The cipher's extra calls cost more than the copy of a shorter one. That is most so with several cores,
  // since each call of IPsec-mb 1.3 writes to one variable that they all share.
  static constexpr std::size_t kShortest = 2048;

  explicit operator bool() const { return place != nullptr; }
  // Copies it to its place, which leaves nothing to insert.
  void settle() {
    if (place != nullptr) std::memcpy(std::exchange(place, nullptr), source.data(), source.size());
  }

  std::byte* place = nullptr;
  ConstBytes source{};
};

// Holds one expanded key. The nonce is Noise's: four zero bytes, then the counter in big-endian order. An
// encrypted text is followed by its 16-byte tag.
class Gcm {
 public:
  static constexpr std::size_t kTagSize = 16;
  enum class KeySize : std::uint8_t { bits128, bits256 };

  // Throws `Error` on a CPU without AES-NI. Call it at start-up: nothing else here can then fail.
  static void require_support();

  // A 128-bit key is the first half of `key`.
  Gcm(const Secret& key, KeySize size);
  Gcm(const Gcm&) = delete;
  Gcm& operator=(const Gcm&) = delete;
  ~Gcm() { wipe(expanded_.data(), expanded_.size()); }

  // In this and in `open`, `out` may be where the text is.
  void seal(std::uint64_t counter, ConstBytes associated, ConstBytes text, std::byte* out) const;
  void seal(std::uint64_t counter, ConstBytes associated, Bytes text_and_tag) const {
    seal(counter, associated, text_and_tag.first(text_and_tag.size() - kTagSize), text_and_tag.data());
  }
  // For a 128-bit key.
  void seal(std::uint64_t counter, ConstBytes associated, Bytes text_and_tag, const Insert& insert) const;

  // On false the text is garbage, and must not be used.
  [[nodiscard]] bool open(std::uint64_t counter, ConstBytes associated, ConstBytes text_and_tag,
                          std::byte* out) const;
  [[nodiscard]] bool open(std::uint64_t counter, ConstBytes associated, Bytes text_and_tag) const {
    return open(counter, associated, text_and_tag, text_and_tag.data());
  }

 private:
  using Cipher = void (*)(const gcm_key_data*, gcm_context_data*, std::uint8_t*, const std::uint8_t*,
                          std::uint64_t, const std::uint8_t*, const std::uint8_t*, std::uint64_t,
                          std::uint8_t*, std::uint64_t);

  void run(Cipher cipher, std::uint64_t counter, ConstBytes associated, ConstBytes text, std::byte* out,
           std::byte* tag) const;

  alignas(64) std::array<std::byte, 1280> expanded_;  // a `gcm_key_data`, which is 1 KiB in version 1.3
  Cipher encrypt_;
  Cipher decrypt_;
};

// Ethernet's and zlib's CRC-32, from the same library.
std::uint32_t crc32(ConstBytes bytes);

}  // namespace tagwire::crypto
