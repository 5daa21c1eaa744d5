#pragma once

#include "engine/ops/context.hpp"

namespace tagwire::ops {

// The operations that this endpoint starts.
//
// A request gets its id when its head first goes out, so cancelling one before that leaves no trace.
// An eager send below `visible` ends with its acknowledgement, a read or a fetch with its last byte (and
// its flush), and everything else with the peer's `result`.
class Initiator final : OutboundOwner {
 public:
  explicit Initiator(Context& context);

  Operation send(const Peer& peer, std::optional<Tag> tag, const ConstBuffers& data,
                 const SendOptions& options);
  Operation write(const Peer& peer, Place place, const ConstBuffers& data, const RmaOptions& options);
  Operation read(const Peer& peer, Place place, const Buffers& buffer, const RmaOptions& options,
                 Backing backing);
  Operation atomic(const Peer& peer, Place place, const Atomic& atomic, const RmaOptions& options);
  Operation commit(const Peer& peer, Key key, std::span<const Range> ranges, const CommitOptions& options);
  Operation finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options);

  bool cancel(std::uint64_t slot);
  // Cancels all that have not completed. Copies of `reusable` data go on.
  void cancel_all();
  [[nodiscard]] bool busy() const { return requests_.size() > 0; }

  Verdict on_progress(Channel& channel, const wire::Frame& frame);
  Verdict on_response(Channel& channel, const wire::Frame& frame);
  Verdict on_result(Channel& channel, const wire::Frame& frame);
  Verdict on_pull(Channel& channel, const wire::Frame& frame);
  Verdict on_hold(Channel& channel, const wire::Frame& frame);
  Verdict on_visible(Channel& channel, const wire::Frame& frame);
  void on_flushed(std::uint64_t slot, bool succeeded);
  // Fails what needs an extension that the peer has turned out to lack.
  void on_features(Channel& channel);

  void fail(ChannelMember& member, Status status);

  // Whether the peer has acted on none of the channel's requests, so that a new session can carry them.
  [[nodiscard]] static bool can_restart(const Channel& channel);
  void restart(Channel& channel);

 private:
  struct Request : Outbound, ChannelMember, base::Indexed<Request>, Hook<Unconfirmed> {
    Memory memory;
    Reassembly arrived;  // of a read
    std::byte* fetched = nullptr;
    Flushing flushing;
    bool owes_done = false;
    bool owes_notice = false;  // room for it is reserved
    std::uint64_t context = 0;
    Time began;                // when its head first went out
    std::uint64_t charge = 0;  // the credit that it took
    bool needs_result = true;
    bool pulled = false;
    bool completed = false;
    bool fence = false;
    bool patient = false;
    bool held = false;  // by its own fence, or an earlier one
    bool launched = false;
    Backing backing = Backing::direct;
  };

  struct Manner {
    std::uint64_t context = 0;
    bool fence = false;
    bool patient = false;
    Backing backing = Backing::direct;
    std::byte* fetched = nullptr;
  };

  template <class Byte>
  Operation post(const Peer& peer, wire::Head head, const BasicBuffers<Byte>& buffers, Manner manner);
  void end_read(Request& request, wire::Code code, Effect effect);
  void report(const Request& request, Kind kind, Status status, Effect effect);
  void complete_if_reusable(Request& request);
  void lift_fences(Channel& channel);
  void launch(Request& request, RequestWindow& window);
  void launch_waiting(Channel& channel, RequestWindow& window);
  void on_start(Outbound& outbound) override;
  void on_drained(Outbound& outbound) override;
  bool cancel(Request& request);
  void complete(Request& request, Status status, Effect effect);
  void count(const Request& request, Status status);
  void end(Request& request, Status status, Effect effect);
  [[nodiscard]] Request* find(const Channel& channel, std::uint64_t id) const {
    return awaiting_.find(id, channel.serial);
  }

  Context& context_;
  base::Index<Request, Request> awaiting_;  // those that expect a frame back
  base::Pool<Request> requests_;
};

}  // namespace tagwire::ops
