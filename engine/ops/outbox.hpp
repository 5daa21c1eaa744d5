// A channel's send queue, which decides what goes into the next packet.
#pragma once

#include "engine/ops/outbound.hpp"
#include "engine/transport/packet_builder.hpp"

namespace tagwire::ops {

// What one channel has to send, and in which order: notes, then lost pieces, then new ones.
//
// Heads go in the order in which they were queued, which is that of their ids. A payload that does not fit in
// its head's packet goes on in one of two further queues, by its length. The three queues get equal shares of
// the bytes, and one that has been empty goes first. So a small operation waits for no payload but those of
// other small ones, unless many are queued before it.
class Outbox {
 public:
  using Queue = List<Outbound, Outbound>;

  // Queues what is left of `outbound`, unless it is queued.
  void push(Outbound& outbound);

  // Stops sending it. Its memory is not read again.
  static void withdraw(Outbound& outbound) {
    outbound.stage = Outbound::Stage::withdrawn;
    unlist<Outbound>(outbound);
  }

  // Takes it out of its queue. When it is pushed again, its payload goes from the start.
  static void rewind(Outbound& outbound) {
    outbound.sent = 0;
    unlist<Outbound>(outbound);
  }

  // False when the pool is empty. Outcomes of consecutive requests with one code share a note.
  [[nodiscard]] bool push_note(wire::FrameType type, std::uint64_t id, std::uint64_t value, FramePool& pool);
  [[nodiscard]] std::size_t notes() const { return note_count_; }
  // Queues a note that waits until the backing has done what it has been asked so far.
  [[nodiscard]] bool hold_note(wire::FrameType type, std::uint64_t id, std::uint64_t value, FramePool& pool);
  // True if any note has waited for that mark.
  bool release_notes(Mark settled, FramePool& pool);
  [[nodiscard]] bool holds_notes() const { return !held_.empty(); }

  [[nodiscard]] bool has_transfers() const { return waiting() != 0 || !lost_.empty(); }
  // Each has its transfers in the order in which they will be sent.
  [[nodiscard]] std::span<Queue> queues() { return queues_; }

  // Returns whether anything is left that could go now.
  bool fill(transport::PacketBuilder& packet, bool window_open, FramePool& pool);

  // Adds only that note, if it waits.
  void fill_resume(transport::PacketBuilder& packet);

  void on_acked(transport::FrameList& frames, FramePool& pool);
  void on_lost(transport::FrameList& frames, FramePool& pool);
  void on_overdue(transport::FrameList& frames, FramePool& pool);

  // These free waiting frames. For the first two, every `Outbound` must have been withdrawn, or queued from
  // its start.
  void clear(FramePool& pool);
  void drop_pieces(FramePool& pool) { on_acked(lost_, pool); }
  template <class Unwanted>
  void drop_notes(FramePool& pool, Unwanted unwanted) {
    for (auto next = notes_.begin(); next != notes_.end();) {
      if (auto& note = static_cast<PendingFrame&>(*next++); unwanted(note)) retire(note, pool);
    }
  }
  // Calls `visit(note, held)` for those that wait.
  template <class Visit>
  void for_each_note(Visit visit) const {
    for (const transport::FrameList* list : {&notes_, &held_}) {
      for (const transport::SentFrame& note : *list)
        visit(static_cast<const PendingFrame&>(note), list == &held_);
    }
  }

  Backing* backing = nullptr;
  std::uint64_t ticket = 0;  // its channel's

 private:
  static constexpr std::size_t kHeads = 0;
  static constexpr std::size_t kShort = 1;
  static constexpr std::size_t kLong = 2;
  static constexpr std::size_t kQueues = 3;

  // What writing for one transfer has come to.
  enum class Step : std::uint8_t { went_on, packet_full, unreadable };

  // A bit for each queue that has a transfer.
  [[nodiscard]] unsigned waiting() const {
    return (queues_[kHeads].empty() ? 0 : 1U << kHeads) | (queues_[kShort].empty() ? 0 : 1U << kShort) |
           (queues_[kLong].empty() ? 0 : 1U << kLong);
  }
  [[nodiscard]] bool is_too_far_ahead(const transport::PacketBuilder& packet, const Outbound& outbound) const;
  [[nodiscard]] bool is_alone(const Outbound& outbound) const;
  void queue_payload(Outbound& outbound);
  [[nodiscard]] std::size_t pick_queue(unsigned candidates) const;
  Step write_next(transport::PacketBuilder& packet, std::size_t queue, FramePool& pool);
  [[nodiscard]] ConstBytes view(const Outbound& outbound, std::uint64_t offset, std::uint64_t size) const;
  bool write_row(transport::PacketBuilder& packet, FramePool& pool);
  bool write_run(transport::PacketBuilder& packet, Outbound& outbound, std::uint64_t length, FramePool& pool);
  PendingFrame& add_piece(Outbound& outbound, wire::FrameType type, std::size_t size, FramePool& pool);
  bool write_notes(transport::PacketBuilder& packet, FramePool& pool);
  bool write_lost(transport::PacketBuilder& packet, FramePool& pool);
  bool write_new(transport::PacketBuilder& packet, FramePool& pool);
  void write_piece(transport::PacketBuilder& packet, PendingFrame& frame) const;
  void retire(PendingFrame& frame, FramePool& pool);
  void void_copies(PendingFrame& frame);

  transport::FrameList notes_;
  transport::FrameList held_;
  transport::FrameList lost_;
  std::array<Queue, kQueues> queues_;
  std::array<std::uint32_t, kQueues> leads_{};  // the bytes that each has had beyond its share
  std::uint32_t short_count_ = 0;               // in that queue, with those withdrawn since it was last empty
  std::uint32_t note_count_ = 0;                // waiting or in flight
  bool prompt_ack_wanted_ = false;
};

}  // namespace tagwire::ops
