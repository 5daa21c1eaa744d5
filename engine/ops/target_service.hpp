// Serves the reads, writes and atomics that peers direct at targets and regions.
#pragma once

#include "engine/ops/exposures.hpp"

namespace tagwire::ops {

// `Exposures` decides who may use one; this class moves the bytes, has them flushed, and tells both sides.
class TargetService final : OutboundOwner {
 public:
  explicit TargetService(Context& context);

  // Opens a target or a region.
  Operation open(const WorkRequest& request);
  bool revoke(std::uint64_t slot);
  void revoke_all();
  // For the target that a send names, when the send has failed. It may have ended already.
  void end_with_request(std::uint64_t handle, Status status);
  [[nodiscard]] Exposures& exposures() { return exposures_; }
  // Whether a peer's operation is under way.
  [[nodiscard]] bool busy() const { return accesses_.size() > waiting_; }

  // Any head but a `send`.
  Verdict on_head(Channel& channel, const wire::Frame& frame);
  // Nothing if the id is not that of an operation on a target.
  std::optional<Verdict> on_data(Channel& channel, const wire::Frame& frame);
  Verdict on_done(Channel& channel, const wire::Frame& frame);
  void on_cancel(Channel& channel, std::uint64_t id);
  // To a flush, or to an atomic with its old values.
  void on_answer(std::uint64_t slot, bool succeeded, ConstBytes fetched = {});
  // Null if the operation has ended.
  [[nodiscard]] Channel* channel_of(std::uint64_t slot) const;

  void expire();
  [[nodiscard]] Time next_deadline() const { return exposures_.targets().next_deadline(); }

  void fail_target(ChannelMember& member, Status status);
  void fail_access(ChannelMember& member);

  // Whether an operation of that peer's is under way.
  [[nodiscard]] static bool is_serving(const Channel& channel) {
    return channel.open_accesses > channel.waiting_accesses;
  }
  // Queues its responses from their start. This is in resumption.cpp, and the next two in handover.cpp.
  void rewind(Channel& channel);
  void save(Handover& to);
  void restore(Handover& from);

 private:
  // An operation that lasts beyond the frame that started it. The `Outbound` is its response, if it has one.
  struct Access : Outbound, rma::Waiter, ChannelMember, base::Indexed<Access>, Hook<OfTarget> {
    wire::Head request;
    Exposed* target = nullptr;  // null while it waits, and while an atomic's old values go back
    Reassembly arrived;
    Arguments* arguments = nullptr;
    Memory fetched;
    Flushing flushing;
    bool owes_report = false;    // room for that completion is reserved
    bool awaits_atomic = false;  // from the backing
    bool sent_once = false;      // all of its response went out in an earlier session

    [[nodiscard]] Bytes payload() const {
      return arguments != nullptr ? Bytes(*arguments).first(request.length) : Bytes();
    }
  };

  Verdict refuse(Channel& channel, const wire::Head& request, wire::Code code);
  Verdict start(Channel& channel, const wire::Frame& frame, Exposed& target);
  Verdict start_from_origin(Channel& channel, wire::Frame frame, Exposed& region);
  Access& record(Channel& channel, const wire::Frame& frame);
  Verdict park(Channel& channel, const wire::Frame& frame);
  void serve_waiters(Exposed& target);
  void stop_waiting(Access& access);
  void attach(Access& access, Exposed& target);
  void begin(Access& access);
  void serve_read(Access& access);
  void start_backed_atomic(Access& access);
  void land_write(Access& access);
  void respond(Access& access, const Memory& source, std::uint64_t offset, Level level);
  Verdict place(Access& access, std::uint64_t offset, ConstBytes payload);
  void land(Access& access);
  void flush(Access& access);
  void on_flushed(Access& access, bool succeeded);
  void run_commits(Exposed& region);
  void on_start(Outbound& /*outbound*/) override {}
  void on_drained(Outbound& outbound) override;
  void succeed(Access& access);
  void succeed(Channel& channel, const wire::Head& request, Exposed& target);
  void abort(Access& access, Status status);
  void erase(Access& access);
  void end(Exposed& target, Status status, wire::Code code);

  Context& context_;
  base::Index<Access, Access> by_id_;
  base::Pool<Arguments> arguments_;
  // The tables' lists run through these records, so they are destroyed after them.
  base::Pool<Access> accesses_;
  Exposures exposures_;
  std::size_t waiting_ = 0;
};

}  // namespace tagwire::ops
