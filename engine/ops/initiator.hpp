// The initiator's side of sends, reads, writes and atomics.
#pragma once

#include "engine/base/timers.hpp"
#include "engine/ops/context.hpp"

namespace tagwire::ops {

class TargetService;

inline constexpr std::uint64_t kEveryId = ~std::uint64_t{0};

// A request gets its id when its head first goes out, so cancelling one before that leaves no trace.
// An eager send below `visible` ends with its acknowledgement, a read or a fetch with its last byte (and
// its flush), and everything else with the peer's `result`.
class Initiator final : OutboundOwner {
 public:
  Initiator(Context& context, TargetService& targets);

  // Starts any verb of an initiator's. The next two do the same for the commonest ones, in fewer
  // instructions.
  Operation post(const WorkRequest& posted);
  Operation send(const WorkRequest& posted);
  Operation write(const WorkRequest& posted);
  bool cancel(std::uint64_t slot);
  // Cancels all that have not completed. Copies of `reusable` data go on.
  void cancel_all();
  [[nodiscard]] bool busy() const { return requests_.size() > 0; }
  [[nodiscard]] bool last_was_lone() const { return last_was_lone_; }
  [[nodiscard]] bool fence_holds_any() const { return held_ > 0; }

  Verdict on_progress(Channel& channel, const wire::Frame& frame);
  Verdict on_response(Channel& channel, const wire::Frame& frame);
  Verdict on_result(Channel& channel, const wire::Frame& frame);
  Verdict on_pull(Channel& channel, const wire::Frame& frame);
  Verdict on_hold(Channel& channel, const wire::Frame& frame);
  Verdict on_visible(Channel& channel, const wire::Frame& frame);
  void on_flushed(std::uint64_t slot, bool succeeded);
  // Launches the requests that no fence holds any more.
  void lift_fences(Channel& channel);
  // Null if the request has ended.
  [[nodiscard]] Channel* channel_of(std::uint64_t slot) const;
  // Ends the requests that are past their deadline, and returns the next one.
  Time expire();
  // Fails what needs an extension that the peer has turned out to lack.
  void on_features(Channel& channel);

  void fail(ChannelMember& member, Status status);

  // Whether the peer has acted on none of the channel's requests, so that a new session can carry them.
  [[nodiscard]] static bool can_restart(const Channel& channel);

  // These are in resumption.cpp. `hold` lets no request start until `release`. It takes back those that have
  // no id yet, or one from `from_id` on.
  void hold(Channel& channel, std::uint64_t from_id);
  void release(Channel& channel);
  // The channel's session has ended, and its lost frames are about to be dropped.
  void rewind(Channel& channel);
  // The peer has acted on the requests below that id, and on no other.
  void resume(Channel& channel, std::uint64_t next_id);
  // Whether a request is under way that will end by itself.
  [[nodiscard]] static bool is_moving(const Channel& channel);

  // These are in handover.cpp. The second takes one request.
  void save(Channel& channel, Handover& to);
  void restore(Handover& from);

  template <class Visit>
  void for_each_buffer(Visit visit) {
    requests_.for_each([&](const Request& request) {
      if (request.withdrawn()) return;
      visit(request.memory);
      if (request.fetched != nullptr) visit(Memory({request.fetched, 1}));
    });
  }

 private:
  struct Request;
  class Successes;
  struct Deadline : base::Timed {
    Request* request;
  };

  struct Request : Outbound, ChannelMember, base::Indexed<Request>, Hook<Unconfirmed> {
    // What the request is waiting for. It only moves down this list, unless a new session restarts it.
    enum class State : std::uint8_t {
      fenced,          // for the requests before a fence to end, or for its channel's `release`
      waiting,         // for room in the peer's window
      queued,          // for its turn in the outbox; it has no id yet
      awaiting_ack,    // an eager send, for the acknowledgement of its packets
      awaiting_reply,  // for the peer's result or data
      pulled,          // for the peer's result, while it sends the data that the peer has asked for
      flushing,        // a read that has all arrived, for the disk
    };
    // The completions that the caller has yet to get. Room for them is reserved.
    enum class Owed : std::uint8_t { nothing, completion, notice_and_completion };

    Memory memory;
    Reassembly arrived;  // of a read
    std::byte* fetched = nullptr;
    Deadline* deadline = nullptr;
    Flushing flushing;
    std::uint64_t context = 0;
    std::uint64_t target = 0;  // that ends if this send fails
    Time began;                // when its head first went out
    std::uint64_t charge = 0;  // the credit that it took
    State state;
    Owed owed;
    std::uint8_t flags;  // of its work
    Kind kind;           // of its last completion
    Reach fetched_reach;
    Level response_level{};  // from `visible` up, the peer waits to hear how a read ended
  };
  using State = Request::State;
  using Owed = Request::Owed;

  Operation post(const WorkRequest& posted, Verb verb);
  void flush(Request& request);
  void end_read(Request& request, wire::Code code, Effect effect);
  void report(const Request& request, Kind kind, Status status, Effect effect);
  void complete_if_reusable(Request& request);
  void set_deadline(Request& request, Duration timeout);
  bool fence_holds(Channel& channel) const;
  void launch(Request& request, RequestWindow& window);
  void launch_waiting(Channel& channel, RequestWindow& window);
  void on_start(Outbound& outbound) override;
  void on_drained(Outbound& outbound) override;
  bool cancel(Request& request, Status status = Status::cancelled);
  void complete(Request& request, Status status, Effect effect);
  void count(const Request& request, Status status);
  void end(Request& request, Status status, Effect effect);
  void erase(Request& request);
  void fill_room(Channel& channel);
  [[nodiscard]] Request* find(const Channel& channel, std::uint64_t id) const {
    return awaiting_.find(id, channel.serial);
  }

  Context& context_;
  TargetService& targets_;
  base::Index<Request, Request> awaiting_;  // those that expect a frame back
  base::Pool<Request> requests_;
  base::Timers<Deadline> timers_;
  base::Pool<Deadline> deadlines_;
  std::uint32_t held_ = 0;  // requests behind a fence
  bool cancelling_all_ = false;
  bool last_was_lone_ = false;
};

}  // namespace tagwire::ops
