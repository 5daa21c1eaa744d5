// Derives, writes and checks the proofs of cluster keys.
#include "engine/transport/membership.hpp"

namespace tagwire::transport {
namespace {

using crypto::Secret;

constexpr std::size_t kProofSize = sizeof(Secret::bytes);

Secret derive(const Secret& key, ConstBytes input) {
  Secret result;
  crypto::hkdf(key, input, {&result});
  return result;
}

Secret label_for(const Secret& traffic_secret) {
  constexpr std::string_view kPurpose = "tagwire key proof";
  return derive(traffic_secret, std::as_bytes(std::span(kPurpose)));
}

Secret proof_of(const Secret& cluster_key, const Secret& label) {
  return derive(cluster_key, crypto::bytes_of(label.bytes));
}

}  // namespace

Membership::Membership(const Secret& cluster_key, const Secret& send_secret, const Secret& receive_secret)
    : send_label_(label_for(send_secret)),
      receive_label_(label_for(receive_secret)),
      proved_(proof_of(cluster_key, receive_label_)) {}

bool Membership::holds(const Credentials& own) const {
  return std::ranges::any_of(own.cluster_keys, [this](const Secret& key) {
    return proof_of(key, receive_label_).equals(crypto::bytes_of(proved_.bytes));
  });
}

std::byte* Membership::write_proofs(std::byte* out, const Credentials& own) {
  asked_ = false;
  out = wire::write_frame_header(out, wire::FrameType::key_proof, 0, own.cluster_keys.size() * kProofSize);
  for (const Secret& key : own.cluster_keys) {
    const Secret proof = proof_of(key, send_label_);
    out = std::ranges::copy(crypto::bytes_of(proof.bytes), out).out;
  }
  return out;
}

bool Membership::read_proofs(ConstBytes body, const Credentials& own) {
  for (const Secret& key : own.cluster_keys) {
    const Secret expected = proof_of(key, receive_label_);
    for (ConstBytes rest = body; rest.size() >= kProofSize; rest = rest.subspan(kProofSize)) {
      if (!expected.equals(rest.first(kProofSize))) continue;
      proved_ = expected;
      return true;
    }
  }
  return false;
}

}  // namespace tagwire::transport
