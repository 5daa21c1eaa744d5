// The cluster key that admits a session's peer, and the proofs with which another can take its place.
#pragma once

#include "engine/transport/config.hpp"

namespace tagwire::transport {

// A session's keys come from its key exchange, so they stay good when the cluster key is removed. What is
// then unknown is whether the peer still belongs to the cluster. It shows that with a proof of a key that is
// left. A proof depends on the secret of one direction of one session, so it cannot be reflected or passed
// on.
class Membership {
 public:
  Membership(const crypto::Secret& cluster_key, const crypto::Secret& send_secret,
             const crypto::Secret& receive_secret);

  // Whether one of these keys is the one that the peer has last proved.
  [[nodiscard]] bool holds(const Credentials& own) const;

  void on_query() { asked_ = true; }
  [[nodiscard]] bool owes_proofs() const { return asked_; }
  // Writes a `key_proof` frame, and returns where the next frame goes.
  std::byte* write_proofs(std::byte* out, const Credentials& own);
  // Takes the body of one. False if it proves none of these keys.
  bool read_proofs(ConstBytes body, const Credentials& own);

 private:
  bool asked_ = false;
  crypto::Secret send_label_;
  crypto::Secret receive_label_;
  crypto::Secret proved_;  // the peer's proof of the key that admits it, so that the key itself is not kept
};

}  // namespace tagwire::transport
