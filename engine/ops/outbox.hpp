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
  // No frame refers to it any more, and it has nothing left to send or was withdrawn.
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
  const Memory* source = nullptr;
  std::uint64_t source_offset = 0;
  std::uint64_t sent = 0;
  std::uint64_t end = 0;
  std::uint64_t turn_end = 0;  // where it lets others go first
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
  wire::FrameType type{};
};
using FramePool = base::Pool<PendingFrame>;

// What one channel has to send, and in which order: notes, then lost pieces, then new ones.
//
// New transfers start in the order they were queued, which is the order of their ids. After its first
// 64 KiB a transfer joins the long ones, which take turns with each other and alternate with new ones. So
// a small operation never waits for a large one to end.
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

  [[nodiscard]] bool has_transfers() const { return !fresh_.empty() || !long_.empty() || !lost_.empty(); }
  // In the order in which they will be sent.
  [[nodiscard]] Queue& new_transfers() { return fresh_; }
  [[nodiscard]] Queue& long_transfers() { return long_; }

  // Returns whether anything is left that could go now.
  bool fill(transport::PacketBuilder& packet, bool window_open, FramePool& pool);

  void on_acked(transport::FrameList& frames, FramePool& pool);
  void on_lost(transport::FrameList& frames, FramePool& pool);
  void on_overdue(transport::FrameRange frames, FramePool& pool);

  // Frees the waiting frames. Every `Outbound` must have been withdrawn, or queued from its start.
  void clear(FramePool& pool);

  Backing* backing = nullptr;
  std::uint64_t ticket = 0;  // its channel's

 private:
  // A transfer, and how much of it can go now.
  struct Next {
    Outbound* outbound = nullptr;
    std::uint64_t length = 0;
  };

  static Next start(Outbound& outbound);
  Next find_readable(Outbound& first);
  bool write_notes(transport::PacketBuilder& packet, FramePool& pool);
  bool write_lost(transport::PacketBuilder& packet, FramePool& pool);
  bool write_new(transport::PacketBuilder& packet, FramePool& pool);
  void write_piece(transport::PacketBuilder& packet, PendingFrame& frame) const;
  void retire(PendingFrame& frame, FramePool& pool);
  void void_copies(PendingFrame& frame);

  transport::FrameList notes_;
  transport::FrameList held_;
  transport::FrameList lost_;
  Queue fresh_;
  Queue long_;
  std::uint32_t note_count_ = 0;  // waiting or in flight
  bool long_turn_ = false;
  bool prompt_ack_wanted_ = false;
};

}  // namespace tagwire::ops
