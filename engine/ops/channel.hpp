// A channel: the state of an endpoint's operations with one peer.
#pragma once

#include "engine/ops/credit.hpp"
#include "engine/ops/outbox.hpp"
#include "engine/ops/reassembly.hpp"
#include "engine/ops/sequencer.hpp"
#include "engine/transport/session.hpp"

namespace tagwire::ops {

struct Channel;
struct OfChannel;
struct Unconfirmed;
struct Paused;
struct Sender;

// The base of a record that ends when its channel does.
struct ChannelMember : Hook<OfChannel> {
  Channel* channel = nullptr;
  // The caller's name for the peer. The record fails should the channel reach another identity or key.
  std::uint64_t pinned_identity = 0;
  std::uint64_t pinned_key = 0;  // as in `transport::Remote::key_hash`
  std::uint32_t host = 0;
};
using Members = List<ChannelMember, OfChannel>;

// A peer takes only so many requests of one kind at a time.
struct RequestWindow {
  std::uint32_t open = 0;
  std::uint32_t launched = 0;
  List<Outbound, Outbound> waiting;  // for room
};

// What lets a channel go on in another session.
struct Continuity {
  std::uint64_t token = 0;  // of the session in which the ids began
  // Those of its latest sessions, newest first. If this side has used no id, the peer's may have begun in
  // any. If it began in an earlier one, the peer's work fails.
  std::array<std::uint64_t, 8> latest{};
  bool suspended = false;  // its session has ended, and the peer has yet to send `resume` in another
  bool announced = false;  // this side has sent its own in the present session
  // Until the peer has that, it refuses every other frame, and those could fill the window for good.
  bool unacknowledged = false;
  Status if_gone{};  // what its work ends with if the peer does not come back
};

// A channel is made when a peer is first used, and binds to the first session with it. It ends with that
// session, unless the session was idle or one side restarts.
struct Channel : transport::Attachment, Hook<Channel>, Hook<Paused> {
  explicit Channel(Reassembly::RunPool& pool) : runs(pool) {}

  [[nodiscard]] Peer peer() const { return Peer(address, identity); }
  [[nodiscard]] bool has_work() const {
    return continuity.suspended || sequencer.holds_frames() || outbox.holds_notes() ||
           !(requests.empty() && receives.empty() && messages.empty() && targets.empty() && accesses.empty());
  }

  [[nodiscard]] bool has_used_ids() const { return next_request > 0 || sequencer.next() > 0; }
  RequestWindow& window_for(wire::FrameType type) { return type == wire::FrameType::send ? sends : rma; }

  transport::Session* session = nullptr;  // null while connecting
  transport::PeerHandle entry;
  Address address;  // its name
  std::uint64_t identity = 0;
  std::uint64_t serial = 0;                     // never reused
  std::uint64_t features = wire::kAllFeatures;  // the peer's, once it has said
  Continuity continuity;
  bool ending = false;
  bool holds = false;  // no request starts, so new ones wait as behind a fence

  Outbox outbox;
  Sequencer sequencer;
  Reassembly::Share runs;

  // This side as the initiator.
  std::uint64_t next_request = 0;
  std::uint64_t delivered_below = 0;  // the peer has acted on every head below this
  std::uint32_t max_requests = wire::kMinRequests;
  std::uint32_t max_eager = 0;
  RequestWindow sends;
  RequestWindow rma;
  std::uint32_t unfenced = 0;  // open requests that no fence holds
  List<Outbound, Outbound> fenced;
  bool fetched_backed = false;  // an ended request's data may still be on its way into backed memory
  Mark fence_mark = 0;          // a fence waits for that
  Mark settled = 0;
  SendCredit send_credit;
  Members requests;
  List<Hook<Unconfirmed>, Unconfirmed> unconfirmed;  // acknowledged sends behind a head that is not

  // This side as the responder.
  CreditBudget::Account credit;
  Sender* sender = nullptr;  // made for the first message that has to be kept
  std::uint32_t held_headers = 0;
  std::uint32_t open_accesses = 0;
  std::uint32_t waiting_accesses = 0;
  Members receives;  // only those that name this very incarnation
  Members messages;
  Members targets;
  Members accesses;
};

}  // namespace tagwire::ops
