// Cuts transfers into frames that fill a packet, and queues lost frames for retransmission.
#include "engine/ops/outbox.hpp"

namespace tagwire::ops {
namespace {

using transport::PacketBuilder;
using wire::FrameType;

constexpr std::uint64_t kFirstTurn = 64 << 10;
constexpr std::uint64_t kLaterTurns = 4 << 20;
// A piece shorter than this is not worth its header, so it starts the next packet.
constexpr std::size_t kSmallestPiece = 64;
// Free frames below which payload waits, so that notes still find some.
constexpr std::size_t kFramesKeptForNotes = 256;

PendingFrame& front_of(transport::FrameList& list) { return static_cast<PendingFrame&>(list.front()); }

// How many of `size` bytes go in this packet, or nothing if the frame should start the next one.
// A transfer that fits in one packet is never split across two.
std::optional<std::size_t> fit(const PacketBuilder& packet, const Outbound& outbound, FrameType type,
                               std::uint64_t size) {
  const bool whole = size == outbound.head.length;
  const bool head = wire::is_head(type);
  const std::size_t split_header =
      head ? wire::head_size(outbound.head.flags | wire::kHasLength) : wire::kPairFrameSize;
  const std::size_t header = head && whole ? wire::head_size(outbound.head.flags) : split_header;
  if (header <= packet.room() && size <= packet.room() - header) return size;
  if (whole && size <= packet.capacity() - header) return std::nullopt;
  if (packet.room() < split_header + kSmallestPiece) return std::nullopt;
  return packet.room() - split_header;
}

PendingFrame* make_note(FrameType type, std::uint64_t id, std::uint64_t value, FramePool& pool) {
  PendingFrame* note = pool.create();
  if (note == nullptr) return nullptr;
  note->type = type;
  note->id = id;
  note->value = value;
  return note;
}

FrameType continuation_of(FrameType type) { return type == FrameType::response ? type : FrameType::data; }

}  // namespace

[[gnu::always_inline]] inline void Outbox::write_piece(PacketBuilder& packet, PendingFrame& frame) const {
  Outbound& outbound = *frame.outbound;
  const wire::Head& head = outbound.head;
  const std::uint8_t flags = frame.type == FrameType::response ? head.flags : 0;
  std::byte* payload = wire::is_head(frame.type) ? wire::write_head(packet.cursor, head, frame.size)
                                                 : wire::write_pair(packet.cursor, frame.type, flags, head.id,
                                                                    frame.value, frame.size);
  if (outbound.source->backed()) [[unlikely]] {
    backing->read(outbound, frame.value, {payload, frame.size});
  } else {
    std::byte* place = payload;
    outbound.source->for_each_run(outbound.source_offset + frame.value, frame.size, [&](ConstBytes run) {
      packet.copy(run, std::exchange(place, place + run.size()));
    });
  }
  packet.cursor = payload + frame.size;
  packet.has_data = true;
  packet.reliable.push_back(frame);
}

void Outbox::push(Outbound& outbound) {
  if (listed<Outbound>(outbound)) return;
  outbound.turn_end = outbound.sent + kFirstTurn;
  fresh_.push_back(outbound);
}

bool Outbox::push_note(FrameType type, std::uint64_t id, std::uint64_t value, FramePool& pool) {
  if ((type == FrameType::result || type == FrameType::done) && !notes_.empty()) {
    auto& last = static_cast<PendingFrame&>(notes_.back());
    const auto run = wire::Outcome::unpack(last.value);
    if (last.type == type && last.copy == nullptr && last.id + run.count == id &&
        run.code == wire::Outcome::unpack(value).code && run.count < wire::Outcome::kMaxCount) {
      last.value = wire::Outcome{run.count + 1, run.code}.pack();
      return true;
    }
  }
  PendingFrame* note = make_note(type, id, value, pool);
  if (note == nullptr) return false;
  notes_.push_back(*note);
  ++note_count_;
  return true;
}

bool Outbox::hold_note(FrameType type, std::uint64_t id, std::uint64_t value, FramePool& pool) {
  PendingFrame* note = make_note(type, id, value, pool);
  if (note == nullptr) return false;
  // While it is held, this field has the mark that it waits for.
  note->packet = backing->settle(ticket);
  held_.push_back(*note);
  ++note_count_;
  return true;
}

bool Outbox::release_notes(Mark settled, FramePool& pool) {
  bool any = false;
  for (; !held_.empty() && held_.front().packet <= settled; any = true) {
    PendingFrame& held = front_of(held_);
    const auto [type, id, value] = std::tuple(held.type, held.id, held.value);
    retire(held, pool);
    // That has made room. Queued afresh, the note can share a frame with the one before it.
    static_cast<void>(push_note(type, id, value, pool));
  }
  return any;
}

bool Outbox::fill(PacketBuilder& packet, bool window_open, FramePool& pool) {
  if (!write_notes(packet, pool)) return true;
  if (!window_open) return false;
  bool drained = lost_.empty() || write_lost(packet, pool);
  if (lost_.empty()) drained = write_new(packet, pool);
  long_turn_ = !long_turn_;
  // Only the last packet of a burst asks, since one acknowledgement will do for all of them.
  if (prompt_ack_wanted_ && fresh_.empty()) {
    packet.ack_now = true;
    prompt_ack_wanted_ = false;
  }
  return !drained;
}

bool Outbox::write_notes(PacketBuilder& packet, FramePool& pool) {
  while (!notes_.empty()) {
    if (packet.room() < wire::kPairFrameSize) return false;
    PendingFrame& note = front_of(notes_);
    if (note.type == FrameType::padding) [[unlikely]] {
      retire(note, pool);
      continue;
    }
    notes_.pop_front();
    packet.cursor = wire::write_pair(packet.cursor, note.type, 0, note.id, note.value);
    packet.reliable.push_back(note);
  }
  return true;
}

// This and `write_new` return true when nothing is left that can go now. A piece that is not readable yet
// cannot.
bool Outbox::write_lost(PacketBuilder& packet, FramePool& pool) {
  while (!lost_.empty()) {
    PendingFrame& frame = front_of(lost_);
    if (frame.type == FrameType::padding || frame.outbound->withdrawn()) {
      retire(frame, pool);
      continue;
    }
    if (frame.outbound->source->backed() && frame.size > 0 &&
        backing->readable(*this, *frame.outbound, frame.value, frame.size) == 0)
      return true;
    const auto size = fit(packet, *frame.outbound, frame.type, frame.size);
    if (!size) return false;
    if (*size < frame.size) {
      // Better whole in the next packet, if it fits in one.
      PendingFrame* rest = packet.empty() ? pool.create() : nullptr;
      if (rest == nullptr) return false;
      // Neither half can stand in for a whole copy.
      if (frame.copy != nullptr) void_copies(frame);
      rest->outbound = frame.outbound;
      rest->type = continuation_of(frame.type);
      rest->value = frame.value + *size;
      rest->size = frame.size - static_cast<std::uint32_t>(*size);
      frame.size = static_cast<std::uint32_t>(*size);
      ++frame.outbound->frames;
      lost_.insert(std::next(lost_.begin()), *rest);
    }
    lost_.pop_front();
    write_piece(packet, frame);
    packet.resends = packet.ack_now = true;
  }
  return true;
}

Outbox::Next Outbox::start(Outbound& outbound) {
  if (outbound.stage == Outbound::Stage::unsent) {
    outbound.stage = Outbound::Stage::started;
    outbound.owner->on_start(outbound);
  }
  return {&outbound, outbound.end - outbound.sent};
}

// While the first of one queue is not readable, the other queue goes on.
[[gnu::noinline]] Outbox::Next Outbox::find_readable(Outbound& first) {
  Queue& other = !long_.empty() && &long_.front() == &first ? fresh_ : long_;
  for (Outbound* const outbound : {&first, other.empty() ? nullptr : &other.front()}) {
    if (outbound == nullptr) break;
    const Next next = start(*outbound);
    if (!outbound->source->backed() || next.length == 0) return next;
    if (const std::uint64_t length = backing->readable(*this, *outbound, outbound->sent, 1))
      return {outbound, std::min(next.length, length)};
  }
  return {};
}

bool Outbox::write_new(PacketBuilder& packet, FramePool& pool) {
  while (!fresh_.empty() || !long_.empty()) {
    if (pool.available() <= kFramesKeptForNotes || packet.room() < wire::kPairFrameSize) return false;
    Next next = start((fresh_.empty() || (long_turn_ && !long_.empty()) ? long_ : fresh_).front());
    if (next.outbound->source->backed()) [[unlikely]] {
      next = find_readable(*next.outbound);
      if (next.outbound == nullptr) return true;
    }
    Outbound& outbound = *next.outbound;
    const FrameType type = outbound.head_written() ? continuation_of(outbound.head.type) : outbound.head.type;
    const auto size = fit(packet, outbound, type, next.length);
    if (!size) return false;

    PendingFrame& frame = *pool.create();
    frame.outbound = &outbound;
    frame.type = type;
    frame.value = outbound.sent;
    frame.size = static_cast<std::uint32_t>(*size);
    write_piece(packet, frame);
    outbound.stage = Outbound::Stage::sending;
    outbound.sent += *size;
    ++outbound.frames;

    if (outbound.sent == outbound.end) {
      unlist<Outbound>(outbound);
      prompt_ack_wanted_ |= outbound.wants_prompt_ack;
    } else if (outbound.sent >= outbound.turn_end) {
      unlist<Outbound>(outbound);
      outbound.turn_end = outbound.sent + kLaterTurns;
      long_.push_back(outbound);
    }
  }
  return true;
}

void Outbox::retire(PendingFrame& frame, FramePool& pool) {
  if (frame.copy != nullptr) [[unlikely]]
    void_copies(frame);
  Outbound* outbound = frame.outbound;
  pool.destroy(frame);
  if (outbound == nullptr) {
    --note_count_;
  } else if (--outbound->frames == 0 && !listed<Outbound>(*outbound)) {
    outbound->owner->on_drained(*outbound);
  }
}

// They are counted as notes from here on, so that their transfer can end without them.
[[gnu::cold, gnu::noinline]] void Outbox::void_copies(PendingFrame& frame) {
  for (PendingFrame* copy = std::exchange(frame.copy, nullptr); copy != &frame;
       copy = std::exchange(copy->copy, nullptr)) {
    copy->type = FrameType::padding;
    if (std::exchange(copy->outbound, nullptr) == nullptr) continue;
    --frame.outbound->frames;
    ++note_count_;
  }
}

void Outbox::on_acked(transport::FrameList& frames, FramePool& pool) {
  while (!frames.empty()) retire(front_of(frames), pool);
}

void Outbox::on_lost(transport::FrameList& frames, FramePool& pool) {
  while (!frames.empty()) {
    PendingFrame& frame = front_of(frames);
    const bool needed = frame.type != FrameType::padding && frame.copy == nullptr;
    // A copy goes on in its place.
    if (PendingFrame* const next = std::exchange(frame.copy, nullptr)) {
      PendingFrame* before = next;
      while (before->copy != &frame) before = before->copy;
      before->copy = before != next ? next : nullptr;
    }
    frames.pop_front();
    needed ? (frame.outbound == nullptr ? notes_ : lost_).push_back(frame) : retire(frame, pool);
  }
}

void Outbox::on_overdue(transport::FrameRange frames, FramePool& pool) {
  for (transport::SentFrame& sent : frames) {
    auto& frame = static_cast<PendingFrame&>(sent);
    if (frame.type == FrameType::padding) continue;
    PendingFrame* const copy =
        pool.available() > kFramesKeptForNotes ? make_note(frame.type, frame.id, frame.value, pool) : nullptr;
    if (copy == nullptr) return;
    copy->outbound = frame.outbound;
    copy->size = frame.size;
    copy->copy = frame.copy != nullptr ? frame.copy : &frame;
    frame.copy = copy;
    frame.outbound != nullptr ? ++frame.outbound->frames : ++note_count_;
    (frame.outbound == nullptr ? notes_ : lost_).push_back(*copy);
  }
}

void Outbox::clear(FramePool& pool) {
  on_acked(notes_, pool);
  on_acked(held_, pool);
  on_acked(lost_, pool);
}

}  // namespace tagwire::ops
