// Writes and reads the three handshake messages, and derives the session's keys from them.
#include "engine/crypto/noise.hpp"

#include <algorithm>
#include <cstring>

#include <sodium.h>

#include "engine/crypto/gcm.hpp"

namespace tagwire::crypto {
namespace {

// It is 32 bytes long, so it is the first hash as it stands.
constexpr std::string_view kProtocolName = "Noise_XXpsk0_25519_AESGCM_SHA256";
static_assert(kProtocolName.size() == 32);

constexpr std::size_t kKeySize = 32;

Bytes take(Bytes& from, std::size_t size) {
  const Bytes taken = from.first(size);
  from = from.subspan(size);
  return taken;
}

}  // namespace

Noise::Noise(ConstBytes prologue, const Secret& shared_key) {
  std::ranges::copy(kProtocolName, hash_.begin());
  chaining_key_.bytes = hash_;
  mix_hash(prologue);

  Secret to_hash;
  hkdf(chaining_key_, bytes_of(shared_key.bytes), {&chaining_key_, &to_hash, &key_});
  mix_hash(bytes_of(to_hash.bytes));
}

void Noise::write_first(const KeyPair& ephemeral, ConstBytes payload, Bytes out) {
  write_ephemeral(ephemeral, out);
  encrypt(payload, out);
}

std::optional<ConstBytes> Noise::read_first(Bytes message) {
  if (message.size() < kFirstOverhead) return std::nullopt;
  Noise trial = *this;
  trial.read_ephemeral(message);
  return adopt_if_payload_opens(trial, message);
}

bool Noise::write_second(const KeyPair& ephemeral, const KeyPair& identity, ConstBytes payload, Bytes out) {
  write_ephemeral(ephemeral, out);
  return mix_exchange(ephemeral_, remote_ephemeral_) && write_third(identity, payload, out);
}

std::optional<ConstBytes> Noise::read_second(Bytes message) {
  if (message.size() < kSecondOverhead) return std::nullopt;
  Noise trial = *this;
  trial.read_ephemeral(message);
  if (!trial.mix_exchange(ephemeral_, trial.remote_ephemeral_) || !trial.read_identity(message))
    return std::nullopt;
  return adopt_if_payload_opens(trial, message);
}

// The responder's "s, es" and the initiator's "s, se" are the same steps.
bool Noise::write_third(const KeyPair& identity, ConstBytes payload, Bytes out) {
  encrypt(bytes_of(identity.public_key), out);
  if (!mix_exchange(identity.secret, remote_ephemeral_)) return false;
  encrypt(payload, out);
  return true;
}

std::optional<ConstBytes> Noise::read_third(Bytes message) {
  if (message.size() < kThirdOverhead) return std::nullopt;
  Noise trial = *this;
  if (!trial.read_identity(message)) return std::nullopt;
  return adopt_if_payload_opens(trial, message);
}

Noise::Secrets Noise::split() const {
  Secrets secrets;
  hkdf(chaining_key_, {}, {&secrets.initiator, &secrets.responder});
  return secrets;
}

void Noise::mix_hash(ConstBytes data) {
  crypto_hash_sha256_state state;
  crypto_hash_sha256_init(&state);
  crypto_hash_sha256_update(&state, hash_.data(), hash_.size());
  if (!data.empty()) crypto_hash_sha256_update(&state, raw(data), data.size());
  crypto_hash_sha256_final(&state, hash_.data());
}

void Noise::mix_key(ConstBytes input) {
  hkdf(chaining_key_, input, {&chaining_key_, &key_});
  nonce_ = 0;
}

bool Noise::mix_exchange(const Secret& secret, const PublicKey& remote) {
  Secret shared;
  if (crypto_scalarmult(shared.bytes.data(), secret.bytes.data(), remote.data()) != 0) return false;
  mix_key(bytes_of(shared.bytes));
  return true;
}

void Noise::write_ephemeral(const KeyPair& ephemeral, Bytes& out) {
  ephemeral_ = ephemeral.secret;
  const ConstBytes key = bytes_of(ephemeral.public_key);
  std::ranges::copy(key, take(out, kKeySize).begin());
  mix_hash(key);
  mix_key(key);
}

void Noise::read_ephemeral(Bytes& message) {
  const Bytes key = take(message, kKeySize);
  std::memcpy(remote_ephemeral_.data(), key.data(), kKeySize);
  mix_hash(key);
  mix_key(key);
}

bool Noise::read_identity(Bytes& message) {
  const Bytes sealed = take(message, kKeySize + Gcm::kTagSize);
  if (!decrypt(sealed)) return false;
  std::memcpy(remote_identity_.data(), sealed.data(), kKeySize);
  return mix_exchange(ephemeral_, remote_identity_);
}

void Noise::encrypt(ConstBytes text, Bytes& out) {
  const Bytes sealed = take(out, text.size() + Gcm::kTagSize);
  std::ranges::copy(text, sealed.begin());
  Gcm(key_, Gcm::KeySize::bits256).seal(nonce_++, bytes_of(hash_), sealed);
  mix_hash(sealed);
}

bool Noise::decrypt(Bytes text_and_tag) {
  const auto associated = hash_;
  mix_hash(text_and_tag);
  return Gcm(key_, Gcm::KeySize::bits256).open(nonce_++, bytes_of(associated), text_and_tag);
}

std::optional<ConstBytes> Noise::adopt_if_payload_opens(Noise& trial, Bytes payload_and_tag) {
  if (!trial.decrypt(payload_and_tag)) return std::nullopt;
  *this = trial;
  return payload_and_tag.first(payload_and_tag.size() - Gcm::kTagSize);
}

}  // namespace tagwire::crypto
