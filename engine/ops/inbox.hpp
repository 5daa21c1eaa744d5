// The receiving side of messages: it matches them with receives, and holds the unexpected ones.
#pragma once

#include <unordered_map>

#include "engine/ops/held_messages.hpp"
#include "engine/ops/receives.hpp"
#include "matching/matcher.hpp"

namespace tagwire::ops {

// A message that is still arriving, or whose sender waits for an answer.
struct Incoming : Held, ChannelMember, base::Indexed<Incoming> {
  wire::Head head;
  Receive* receive = nullptr;
  Reassembly arrived;
  BlockChain copy;
  std::uint64_t expected = 0;  // bytes that will come, once `flowing`
  std::uint64_t charge = 0;    // held in the budget
  bool bare = false;           // a header that no charge pays for
  bool flowing = false;
  bool owes_result = false;
  Status failure = Status::ok;  // of a claimed message that will never be whole

  [[nodiscard]] bool whole() const { return flowing && arrived.prefix() >= expected; }
};

// A whole message that finds its receive goes straight from the packet to the buffer and needs no record.
// An unexpected one is copied to the arena, which its credit paid for. A header-only one waits for its
// receive, and is then pulled; if it is short and the arena has room to spare, it is pulled there at once.
class Inbox {
 public:
  Inbox(Context& context, CreditBudget& budget);

  Operation receive(const WorkRequest& request);
  Operation receive_many(const WorkRequest& request);
  Operation receive_claimed(const WorkRequest& request);
  // Does the slow part of the search for a receive or a question, as far as the throttle's steps go.
  void prepare(const WorkRequest& request);
  // The same for an arriving send, which needs it only while `walks`. False if the steps have run out.
  [[nodiscard]] bool prepare(const wire::Head& head, const Channel& from);
  [[nodiscard]] bool walks() const { return tagged_.walks(); }
  [[nodiscard]] bool holds_messages() const { return messages() > 0; }
  // Answers `peek` or `claim`.
  bool peek(const WorkRequest& question, base::Answer& answer);
  bool discard(std::uint64_t handle);

  bool cancel(std::uint64_t slot);
  void cancel_all();
  // Whether a matched message is still on its way.
  [[nodiscard]] bool busy() const { return transfers_ > 0; }
  [[nodiscard]] std::size_t messages() const { return messages_.size() + whole_.size(); }
  [[nodiscard]] std::size_t unexpected_bytes() const {
    return (arena_.size() * Block::kSize) + (whole_.size() * WholeMessage::kShort);
  }

  template <class Visit>
  void for_each_buffer(Visit visit) {
    receives_.for_each([&](const Receive& receive) { visit(receive.memory); });
  }

  [[nodiscard]] const matching::PostedQueue& tagged() const { return tagged_.posted(); }

  Verdict on_send(Channel& channel, const wire::Frame& frame);
  // Nothing if the id is not that of a message.
  std::optional<Verdict> on_data(Channel& channel, const wire::Frame& frame);
  void on_cancel(Channel& channel, std::uint64_t id);

  void fail_receive(ChannelMember& member, Status status);
  // A message that is all here outlives its sender.
  void orphan(ChannelMember& member, Status status);
  // The channel's session has ended.
  void forget_sender(Channel& channel);

  // Whether a message of that peer's is on its way. This is in resumption.cpp, and the next two in
  // handover.cpp.
  [[nodiscard]] static bool is_receiving(const Channel& channel);
  void save(Handover& to);
  void restore(Handover& from);

 private:
  static constexpr std::uint64_t kSaltStep = 0x9e3779b97f4a7c15;

  // Held messages may be from another incarnation, or another key, at the address that a receive names.
  [[nodiscard]] static auto sent_by(std::uint64_t identity, std::uint64_t key) {
    return [=](const matching::Unexpected& held) {
      const Sender& sender = *static_cast<const Held&>(held).sender;
      return (identity == 0 || sender.peer.identity() == identity) && (key == 0 || sender.key_hash == key);
    };
  }
  [[nodiscard]] static auto sent_by(const Receive& receive) {
    return sent_by(receive.peer.identity(), receive.pinned_key);
  }
  // Nothing if it names a peer from which no message can be held.
  [[nodiscard]] std::optional<matching::Pattern> search_of(const WorkRequest& request) const;

  matching::Matcher& matcher(bool untagged) { return untagged ? untagged_ : tagged_; }
  void put(const Memory& memory, std::uint64_t offset, ConstBytes bytes);
  void pin(Receive& receive, const WorkRequest& request);
  Receive* take_receive(const wire::Head& head, const Channel& from);
  [[nodiscard]] static wire::Head head_of(const Held& held);
  [[nodiscard]] std::uint64_t id_of(Held& held) const;
  [[nodiscard]] Held* find_claimed(std::uint64_t id) const;
  Sender* share_sender(Channel& channel);
  void keep_key_of(Sender& sender);
  void release_sender(Sender& sender);
  void hold_whole(Channel& channel, const wire::Frame& frame);
  void take(Held& held, Receive& receive);
  void erase(WholeMessage& message);
  Incoming& record(Channel& channel, const wire::Frame& frame);
  void hold(Incoming& message);
  void pull(Incoming& message, std::uint64_t length);
  void match(Incoming& message, Receive& receive);
  Verdict place(Incoming& message, std::uint64_t offset, ConstBytes payload);
  void settle(Incoming& message);
  void shrink(Incoming& message);
  void answer(Incoming& message, wire::Code code);
  void abandon(Incoming& message, Status status);
  void free_copy(Incoming& message);
  void forget_header(Incoming& message);
  void erase(Incoming& message);
  bool cancel(Receive& receive, bool force);
  Sender& restore_sender(Handover& from);
  void restore_message(Handover& from, Sender& sender);

  Context& context_;
  CreditBudget& budget_;
  base::Index<Incoming, Incoming> by_id_;
  BlockPool arena_;
  // The matchers' lists run through these records, so they are destroyed after them.
  Receives receives_;
  base::Pool<Incoming> messages_;
  base::Pool<WholeMessage> whole_;
  base::Pool<Sender> senders_;
  matching::Matcher tagged_;
  matching::Matcher untagged_;
  std::size_t headers_ = 0;  // that are bare
  std::size_t transfers_ = 0;
  // Each successor has another salt, so the ids of its claimed messages are not those that it has taken over.
  std::uint64_t claim_salt_ = 0;
  std::unordered_map<std::uint64_t, std::uint64_t> old_claims_;  // their present ids
};

}  // namespace tagwire::ops
