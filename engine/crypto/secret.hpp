// Secret keys, and the primitives that generate, derive and wipe them.
#pragma once

#include <array>
#include <functional>

#include "engine/base/types.hpp"

namespace tagwire::crypto {

// Zeroes memory in a way that the compiler cannot leave out.
void wipe(void* memory, std::size_t size);

// 32 secret bytes, wiped when they go.
struct Secret {
  std::array<std::uint8_t, 32> bytes{};

  Secret() = default;
  Secret(const Secret&) = default;
  Secret& operator=(const Secret&) = default;
  ~Secret() { wipe(bytes.data(), bytes.size()); }

  // It takes the same time wherever they differ.
  [[nodiscard]] bool equals(ConstBytes other) const;
};

// Fills a buffer with random bytes. The protocol core takes this as an argument, so a simulation repeats.
using Entropy = std::function<void(Bytes)>;

// The operating system's generator.
void system_entropy(Bytes out);

Secret random_secret(const Entropy& entropy);
std::uint64_t random_number(const Entropy& entropy);

// An X25519 key pair.
struct KeyPair {
  Secret secret;
  PublicKey public_key{};

  static KeyPair from(const Secret& secret);
};

// The Noise specification's HKDF with SHA-256. It fills every element of `outputs`.
void hkdf(const Secret& chaining_key, ConstBytes input, std::initializer_list<Secret*> outputs);

// A keyed hash for table keys that peers must not be able to predict or collide.
std::uint64_t short_hash(const Secret& key, ConstBytes input);

// A secret permutation of the numbers of `2 * half_bits` bits, 64 at most: a block cipher of that width.
std::uint64_t permute(const Secret& key, unsigned half_bits, std::uint64_t number);

// Numbers that are a secret function of a counter, so one says nothing of another.
class NameMaker {
 public:
  explicit NameMaker(const Entropy& entropy) : secret_(random_secret(entropy)) {}
  std::uint64_t next() {
    ++count_;
    return short_hash(secret_, std::as_bytes(std::span(&count_, 1)));
  }
  // One below 2^62 that this call has never given. It costs ten times as much.
  std::uint64_t next_unique() { return permute(secret_, 31, ++count_); }

 private:
  Secret secret_;
  std::uint64_t count_ = 0;
};

inline ConstBytes bytes_of(const std::array<std::uint8_t, 32>& key) { return std::as_bytes(std::span(key)); }

// For the C libraries, which take `unsigned char`.
inline const unsigned char* raw(ConstBytes bytes) {
  return reinterpret_cast<const unsigned char*>(bytes.data());
}
inline unsigned char* raw(Bytes bytes) { return reinterpret_cast<unsigned char*>(bytes.data()); }

}  // namespace tagwire::crypto
