// The operations layer, as the transport sees it.
#pragma once

#include "engine/ops/inbox.hpp"
#include "engine/ops/initiator.hpp"
#include "engine/ops/target_service.hpp"

namespace tagwire::ops {

// It keeps a channel with each session, puts requests in order, and hands each frame to the part that it is
// for.
class Operations final : public transport::SessionUser {
 public:
  Operations(const Limits& limits, const crypto::Entropy& entropy, const rma::PersistentMappings* mappings,
             transport::Transport& transport, transport::PeerTable& peers, base::Stats& stats,
             base::Instruments& instruments);
  ~Operations();

  [[nodiscard]] Context& context() { return context_; }
  [[nodiscard]] const Context& context() const { return context_; }
  [[nodiscard]] Initiator& initiator() { return initiator_; }
  [[nodiscard]] const Initiator& initiator() const { return initiator_; }
  [[nodiscard]] Inbox& inbox() { return inbox_; }
  [[nodiscard]] TargetService& targets() { return targets_; }
  [[nodiscard]] const TargetService& targets() const { return targets_; }

  void on_answer(std::uint64_t ticket, bool succeeded, ConstBytes fetched);
  void on_settled(std::uint64_t ticket, Mark mark);
  void on_timeout(std::uint64_t ticket);
  // Call by `Context::due`.
  void run_timers();
  // Whether any open operation has a buffer that overlaps these bytes.
  [[nodiscard]] bool uses(ConstBytes bytes);
  bool cancel(std::uint64_t handle);
  // After this no buffer of the caller's is in use.
  void cancel_all();
  // Ends the channels that are still connecting.
  void drop_unconnected(Status status);

  // Whether a transfer is under way, or a peer has yet to hear how one ended.
  [[nodiscard]] bool busy() const {
    return initiator_.busy() || inbox_.busy() || targets_.busy() || context_.frames.size() > 0;
  }

  // The steps of a restart. After `drain` no request starts, of either side, and soon it is `drained`. Those
  // three are in resumption.cpp, and the other two in handover.cpp.
  void drain();
  [[nodiscard]] bool drained();
  // Closes the sessions. A channel ends if a transfer to this side is still under way, or its peer cannot
  // wait.
  void suspend();
  void save(Handover& to);
  void restore(Handover& from);

 private:
  using Session = transport::Session;

  void on_established(Session& session) override;
  void on_connect_failed(transport::PeerEntry& peer, Status status) override;
  void on_ended(Session& session, Status status) override;
  void on_suspended(Session& session, Status if_gone) override;
  void look_ahead(Session& session, ConstBytes frames) override;
  Verdict on_frame(Session& session, const wire::Frame& frame) override;
  void on_acked(Session& session, transport::FrameList& frames) override;
  void on_lost(Session& session, transport::FrameList& frames) override;
  void on_overdue(Session& session, transport::FrameList& frames) override;
  transport::SentFrame& split(transport::SentFrame& run, std::size_t payload) override;
  transport::Progress progress(Session& session) override;
  bool fill(Session& session, transport::PacketBuilder& packet, bool window_open) override;
  [[nodiscard]] bool has_work(const Session& session) const override;
  void on_quiet(Session& session) override;

  Verdict on_row(Channel& channel, const wire::Frame& row);
  Verdict sequence(Channel& channel, const wire::Frame& frame);
  std::optional<Verdict> hold_back(Channel& channel, const wire::Frame& frame);
  bool waits_to_match(const Channel& channel, const wire::Frame& frame);
  Verdict defer(Channel& channel, const wire::Frame& frame);
  Verdict replay_kept(Channel& channel);
  void pause(Channel& channel);
  void resume();
  Verdict replay(Channel& channel, const wire::Frame& frame);
  Verdict serve(Channel& channel, const wire::Frame& frame);
  Verdict open(Channel& channel, const wire::Frame& frame);
  // Fails each with the status that `judge` gives it, unless that is `ok`.
  void fail_members(Channel& channel, const std::function<Status(const ChannelMember&)>& judge);
  void end(Channel& channel, Status status);
  bool carry_over(Channel& channel);
  void forget_session(Channel& channel);
  Channel& detach(Session& session);
  static void note_token(Channel& channel);
  void send_resume(Channel& channel);
  void look_for_resume(Channel& channel, const transport::FrameList& acked);
  Verdict while_suspended(Channel& channel, const wire::Frame& frame);
  void forget_ids(Channel& channel);
  void start_afresh(Channel& channel, std::uint64_t token);

  transport::Transport& transport_;
  List<Channel, Paused> paused_;  // those with a request that waits for the throttle
  Time paused_since_;             // when the first of them came, or any last moved on
  Context context_;
  CreditBudget budget_;
  EarlyStore early_;
  Initiator initiator_;
  Inbox inbox_;
  TargetService targets_;
};

}  // namespace tagwire::ops
