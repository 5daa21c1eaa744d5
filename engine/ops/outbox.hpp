// A channel's send queue, which decides what goes into the next packet.
#pragma once

#include "engine/ops/backing.hpp"
#include "engine/transport/packet_builder.hpp"

namespace tagwire::ops {

struct Channel;

class OutboundOwner {
 public:
  // The first frame is about to be written. The owner may still change `head` and `end`.
  virtual void on_start(Outbound& outbound) = 0;
  // No frame refers to it any more, and it has nothing left to send or was withdrawn. The same holds for
  // those that `next_in_row` leads to, which have been sent together.
  virtual void on_drained(Outbound& outbound) = 0;

 protected:
  ~OutboundOwner() = default;
};

// The base of a request or response that goes out: a head and `end` bytes. A response has no head frame
// of its own, and uses the type, flags and id for each of its frames.
struct Outbound : Hook<Outbound> {
  enum class Stage : std::uint8_t {
    unsent,
    started,    // its owner has had `on_start`, but the first frame did not fit in that packet
    sending,    // the first frame has been written
    withdrawn,  // it has ended, and only frames in flight keep the record
  };
  [[nodiscard]] bool head_written() const { return stage == Stage::sending; }
  [[nodiscard]] bool withdrawn() const { return stage == Stage::withdrawn; }

  wire::Head head;
  OutboundOwner* owner = nullptr;
  Outbound* next_in_row;  // set only for a head in a row, and for `on_drained`
  const Memory* source = nullptr;
  std::uint64_t source_offset = 0;
  std::uint64_t sent = 0;
  std::uint64_t end = 0;
  std::uint64_t turn_end = 0;  // where a long one lets the others go first
  std::uint32_t frames = 0;    // in flight, or lost and not yet sent again; the record must outlive them
  Stage stage = Stage::unsent;
  bool wants_prompt_ack = false;
  std::uint64_t bookmark = 0;  // for the source's `Backing`
};

// A frame in flight or waiting: a piece of an `Outbound`, or a *note*, which is a pair with no payload.
//
// A probe sends a copy of a frame that is still in flight. The copies form a ring. Once one of them has
// arrived, the others become `padding`, which stands for nothing.
struct PendingFrame : transport::SentFrame {
  Outbound* outbound = nullptr;  // null for a note
  PendingFrame* copy = nullptr;  // the next in its ring, if it has copies
  std::uint64_t id = 0;
  std::uint64_t value = 0;  // of a piece: its offset
  std::uint32_t size = 0;
  std::uint16_t later_heads = 0;  // of a row, which has only its first head in the other fields
  wire::FrameType type{};
};

// A run or a row holds one record. It has one more set aside for each further packet or head, so that it can
// always be split.
class FramePool {
 public:
  explicit FramePool(std::size_t capacity) : pool_(capacity) {}

  [[nodiscard]] std::size_t size() const { return pool_.size() + set_aside_; }
  [[nodiscard]] std::size_t available() const { return pool_.available() - set_aside_; }

  // Null if none is available.
  PendingFrame* create() { return available() > 0 ? pool_.create() : nullptr; }
  void set_aside(std::size_t count) { set_aside_ += count; }
  // As `transport::RunSplitter::split`.
  PendingFrame& split(PendingFrame& run, std::size_t payload);
  // Gives each later head of a row its own record, behind the row in that list.
  void split_row(transport::FrameList& frames, PendingFrame& row);
  void destroy(PendingFrame& frame) {
    set_aside_ -= std::size_t{frame.later_packets} + frame.later_heads;
    pool_.destroy(frame);
  }

 private:
  base::Pool<PendingFrame> pool_;
  std::size_t set_aside_ = 0;
};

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

  void on_acked(transport::FrameList& frames, FramePool& pool);
  void on_lost(transport::FrameList& frames, FramePool& pool);
  void on_overdue(transport::FrameList& frames, FramePool& pool);

  // Frees the waiting frames. Every `Outbound` must have been withdrawn, or queued from its start.
  void clear(FramePool& pool);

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
