// The records of what goes out: a request or response, and its frames in flight.
#pragma once

#include "engine/ops/backing.hpp"
#include "engine/transport/sent_packets.hpp"

namespace tagwire::ops {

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

  // Leaves a piece its first `kept` bytes, and gives the others to `rest`.
  void cut(std::size_t kept, PendingFrame& rest);
};

// The type of the frames that follow one of this type.
inline wire::FrameType continuation_of(wire::FrameType type) {
  return type == wire::FrameType::response ? type : wire::FrameType::data;
}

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

}  // namespace tagwire::ops
