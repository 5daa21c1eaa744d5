// Random numbers, X25519 key pairs, HKDF and keyed hashes, built on libsodium.
#include "engine/crypto/secret.hpp"

#include <sodium.h>

namespace tagwire::crypto {
namespace {

void start_sodium() {
  static const int kResult = sodium_init();
  if (kResult < 0)
    throw Error(Error::Kind::system, "libsodium: no random source; check that getrandom works");
}

Secret hmac(const Secret& key, ConstBytes first, ConstBytes second = {}) {
  crypto_auth_hmacsha256_state state;
  crypto_auth_hmacsha256_init(&state, key.bytes.data(), key.bytes.size());
  for (const ConstBytes part : {first, second}) {
    if (!part.empty()) crypto_auth_hmacsha256_update(&state, raw(part), part.size());
  }
  Secret result;
  crypto_auth_hmacsha256_final(&state, result.bytes.data());
  wipe(&state, sizeof state);
  return result;
}

}  // namespace

void wipe(void* memory, std::size_t size) { sodium_memzero(memory, size); }

bool Secret::equals(ConstBytes other) const {
  return other.size() == bytes.size() && crypto_verify_32(bytes.data(), raw(other)) == 0;
}

void system_entropy(Bytes out) {
  start_sodium();
  randombytes_buf(out.data(), out.size());
}

Secret random_secret(const Entropy& entropy) {
  Secret secret;
  entropy(std::as_writable_bytes(std::span(secret.bytes)));
  return secret;
}

std::uint64_t random_number(const Entropy& entropy) {
  std::uint64_t number = 0;
  entropy(std::as_writable_bytes(std::span(&number, 1)));
  return number;
}

KeyPair KeyPair::from(const Secret& secret) {
  start_sodium();
  KeyPair pair{.secret = secret};
  crypto_scalarmult_base(pair.public_key.data(), secret.bytes.data());
  return pair;
}

void hkdf(const Secret& chaining_key, ConstBytes input, std::initializer_list<Secret*> outputs) {
  const Secret key = hmac(chaining_key, input);
  ConstBytes previous;
  std::uint8_t counter = 0;
  for (Secret* output : outputs) {
    ++counter;
    *output = hmac(key, previous, std::as_bytes(std::span(&counter, 1)));
    previous = bytes_of(output->bytes);
  }
}

std::uint64_t short_hash(const Secret& key, ConstBytes input) {
  std::uint64_t hash = 0;
  crypto_shorthash(reinterpret_cast<unsigned char*>(&hash), raw(input), input.size(), key.bytes.data());
  return hash;
}

// The libraries have no cipher of such a width. This is the usual way to get one: a Feistel network of ten
// rounds, as in NIST's FF1, with SipHash as the round function.
std::uint64_t permute(const Secret& key, unsigned half_bits, std::uint64_t number) {
  constexpr std::uint32_t kRounds = 10;
  const std::uint64_t mask = (std::uint64_t{1} << half_bits) - 1;
  std::uint64_t left = (number >> half_bits) & mask;
  std::uint64_t right = number & mask;
  for (std::uint64_t round = 0; round < kRounds; ++round) {
    const std::uint64_t input = (round << 32) | right;
    // Five bytes, so that no input is one that `NameMaker::next` hashes.
    left ^= short_hash(key, std::as_bytes(std::span(&input, 1)).first(5)) & mask;
    std::swap(left, right);
  }
  return (left << half_bits) | right;
}

}  // namespace tagwire::crypto
