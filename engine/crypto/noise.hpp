// The Noise handshake, which authenticates two nodes and gives them session keys.
#pragma once

#include <optional>

#include "engine/crypto/secret.hpp"

namespace tagwire::crypto {

// One side of Noise_XXpsk0_25519_AESGCM_SHA256, as the Noise specification (revision 34) defines it:
//
//   -> psk, e
//   <- e, ee, s, es
//   -> s, se
//
// With the cluster key first, a stranger costs the responder no curve operation and never sees its
// public key. A read that fails leaves the state as it was, so a forged message cannot spoil a handshake.
class Noise {
 public:
  // What each message adds to its payload.
  static constexpr std::size_t kFirstOverhead = 32 + 16;
  static constexpr std::size_t kSecondOverhead = 32 + 48 + 16;
  static constexpr std::size_t kThirdOverhead = 48 + 16;

  struct Secrets {
    Secret initiator;  // for what the initiator sends
    Secret responder;
  };

  Noise(ConstBytes prologue, const Secret& shared_key);

  // `out` is exactly as long as the payload and the overhead. False if the peer's key is not a valid point.
  void write_first(const KeyPair& ephemeral, ConstBytes payload, Bytes out);
  [[nodiscard]] bool write_second(const KeyPair& ephemeral, const KeyPair& identity, ConstBytes payload,
                                  Bytes out);
  [[nodiscard]] bool write_third(const KeyPair& identity, ConstBytes payload, Bytes out);

  // Each decrypts in place, and returns the payload.
  std::optional<ConstBytes> read_first(Bytes message);
  std::optional<ConstBytes> read_second(Bytes message);
  std::optional<ConstBytes> read_third(Bytes message);

  [[nodiscard]] const PublicKey& remote_identity() const { return remote_identity_; }
  [[nodiscard]] Secrets split() const;

 private:
  void mix_hash(ConstBytes data);
  void mix_key(ConstBytes input);
  [[nodiscard]] bool mix_exchange(const Secret& secret, const PublicKey& remote);
  void write_ephemeral(const KeyPair& ephemeral, Bytes& out);
  void read_ephemeral(Bytes& message);
  [[nodiscard]] bool read_identity(Bytes& message);
  void encrypt(ConstBytes text, Bytes& out);
  [[nodiscard]] bool decrypt(Bytes text_and_tag);
  std::optional<ConstBytes> adopt_if_payload_opens(Noise& trial, Bytes payload_and_tag);

  Secret chaining_key_;
  Secret key_;
  std::uint64_t nonce_ = 0;
  std::array<std::uint8_t, 32> hash_{};
  Secret ephemeral_;
  PublicKey remote_ephemeral_{};
  PublicKey remote_identity_{};
};

}  // namespace tagwire::crypto
