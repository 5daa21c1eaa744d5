// The responder's side of handshakes, from `initiate` to `confirm`.
#pragma once

#include "engine/transport/handshake.hpp"
#include "engine/transport/handshake_limiter.hpp"

namespace tagwire::transport {

struct ByAddress;

// An `initiate` with the right cluster key joins a queue. The key exchange, which is the dear part, is done
// for one of them in each turn, so other packets never wait behind a storm. A handshake that has begun keeps
// its place for long enough to finish. When the table is full, it is the newcomers that are told to wait.
class Acceptor {
 public:
  explicit Acceptor(HandshakeContext& context);

  void on_initiate(const AddressPair& from, const wire::Header& header, Bytes body);
  std::optional<Agreement> on_confirm(const AddressPair& from, const wire::Header& header, Bytes body);

  // Once two addresses have a session, a late `confirm` of an earlier handshake must not replace it.
  void forget(const AddressPair& ends);
  // Call when the credentials change. The initiators start over.
  void forget_all();

  [[nodiscard]] Time next_deadline() const {
    return waiting_.empty() || context_.crowded() ? kNever : limiter_.next_exchange();
  }
  void run_timers();

 private:
  struct ByInitiator;
  struct Opened {
    crypto::Noise noise;
    const crypto::Secret* cluster_key;  // in the credentials
  };
  struct HalfOpen : Opened,
                    Hook<HalfOpen>,
                    base::Indexed<ById>,
                    base::Indexed<ByAddress>,
                    base::Indexed<ByInitiator> {
    explicit HalfOpen(const Opened& first) : Opened(first) {}
    AddressPair ends;
    wire::SessionId initiator{};
    wire::SessionId id{};
    Time answered_at = kNever;
    SourcePortPicker ports;
    SmallPacket response;
  };

  bool has_right_version(const AddressPair& from, const wire::Header& header);
  bool admits(const AddressPair& from, const wire::Header& header, std::uint64_t sender);
  void on_repeat(HalfOpen& handshake, const wire::Header& header);
  [[nodiscard]] std::optional<Opened> open_first(const wire::Header& header, ConstBytes body) const;
  void erase(HalfOpen& handshake);

  HandshakeContext& context_;
  HandshakeLimiter limiter_;
  base::Index<HalfOpen, ById> by_id_;
  base::Index<HalfOpen, ByAddress> by_address_;
  base::Index<HalfOpen, ByInitiator> by_initiator_;
  List<HalfOpen, HalfOpen> waiting_;  // for their key exchange; both lists have the oldest first
  List<HalfOpen, HalfOpen> answered_;
  std::size_t queue_length_ = 0;
  base::Pool<HalfOpen> pool_;
};

}  // namespace tagwire::transport
