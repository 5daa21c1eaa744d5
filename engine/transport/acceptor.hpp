// The responder's side of handshakes, from `initiate` to `confirm`.
#pragma once

#include "engine/transport/handshake.hpp"
#include "engine/transport/handshake_limiter.hpp"

namespace tagwire::transport {

// It sends only in answer, so it has no timer. When its table is full, the oldest handshake makes way, and
// that initiator starts over.
class Acceptor {
 public:
  explicit Acceptor(HandshakeContext& context);

  void on_initiate(Address from, const wire::Header& header, Bytes body);
  std::optional<Agreement> on_confirm(Address from, const wire::Header& header, Bytes body);

  // Once an address has a session, a late `confirm` of an earlier handshake must not replace it.
  void forget(Address address);

 private:
  struct ByInitiator;
  struct HalfOpen : Hook<HalfOpen>,
                    base::Indexed<ById>,
                    base::Indexed<ByAddress>,
                    base::Indexed<ByInitiator> {
    explicit HalfOpen(const crypto::Noise& state) : noise(state) {}
    crypto::Noise noise;
    wire::SessionId id{};
    SmallPacket response;
  };

  [[nodiscard]] std::optional<crypto::Noise> open_first(const wire::Header& header, Bytes body) const;
  void erase(HalfOpen& handshake);

  HandshakeContext& context_;
  HandshakeLimiter limiter_;
  base::Index<HalfOpen, ById> by_id_;
  base::Index<HalfOpen, ByAddress> by_address_;
  base::Index<HalfOpen, ByInitiator> by_initiator_;
  List<HalfOpen, HalfOpen> by_age_;
  base::Pool<HalfOpen> pool_;
};

}  // namespace tagwire::transport
