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

}  // namespace tagwire::crypto
