#pragma once

#include "engine/ops/context.hpp"
#include "rma/target_table.hpp"

namespace tagwire::ops {

// Exposed buffers, and the peers' reads and writes on them. `rma::TargetTable` decides who may use a
// target; this class moves the bytes and tells both sides.
class TargetService final : OutboundOwner {
 public:
  TargetService(Context& context, std::uint64_t first_tag);

  template <class Byte>
  Target expose(BasicBuffers<Byte> buffers, const TargetOptions& options);

  bool revoke(std::uint64_t slot);
  void revoke_all();
  // Whether a peer's operation is under way.
  [[nodiscard]] bool busy() const { return accesses_.size() > waiting_; }

  // A `write`, `read` or `finish`.
  Verdict on_head(Channel& channel, const wire::Frame& frame);
  // Nothing if the id is not that of an operation on a target.
  std::optional<Verdict> on_data(Channel& channel, const wire::Frame& frame);
  Verdict on_done(Channel& channel, const wire::Frame& frame);
  void on_cancel(Channel& channel, std::uint64_t id);

  void expire();
  [[nodiscard]] Time next_deadline() const { return table_.next_deadline(); }

  void fail_target(ChannelMember& member, Status status);
  void fail_access(ChannelMember& member);

 private:
  struct OfTarget;
  struct Exposed;

  // An operation that lasts beyond the frame that started it. For a read, the `Outbound` is its response.
  struct Access : Outbound, rma::Waiter, ChannelMember, base::Indexed<Access>, Hook<OfTarget> {
    wire::Head request;
    Exposed* target = nullptr;  // null while it waits
    Reassembly arrived;
  };

  struct Exposed : rma::Target, ChannelMember {
    Memory memory;
    List<Access, OfTarget> accesses;
    Completion outcome;  // as far as it is known
    Level level{};
  };

  rma::Claim claim(Channel& channel, const wire::Head& request);
  Verdict refuse(Channel& channel, const wire::Head& request, wire::Code code);
  Access& record(Channel& channel, const wire::Head& request);
  Verdict park(Channel& channel, const wire::Frame& frame);
  void serve_waiters(Exposed& target);
  void stop_waiting(Access& access);
  void begin(Access& access, Exposed& target);
  Verdict place(Access& access, std::uint64_t offset, ConstBytes payload);
  void on_start(Outbound& /*outbound*/) override {}
  void on_drained(Outbound& outbound) override;
  void succeed(Access& access);
  void succeed(Channel& channel, const wire::Head& request, Exposed& target);
  void abort(Access& access, Status status);
  void erase(Access& access);
  void end(Exposed& target, Status status, wire::Code code);

  Context& context_;
  base::Index<Access, Access> by_id_;
  // The table's lists run through these records, so they are destroyed after it.
  base::Pool<Exposed> targets_;
  base::Pool<Access> accesses_;
  rma::TargetTable table_;
  std::size_t waiting_ = 0;
};

}  // namespace tagwire::ops
