// Cuts transfers into frames that fill a packet, and queues lost frames for retransmission.
#include "engine/ops/outbox.hpp"

namespace tagwire::ops {
namespace {

using transport::PacketBuilder;
using wire::FrameType;

constexpr std::uint64_t kLongestShort = 64 << 10;
// A head holds a record at the peer until its payload has come, so only this many go ahead of short payloads.
constexpr std::uint32_t kMostAhead = 64;
// Long payloads take turns of this length.
constexpr std::uint64_t kTurn = 4 << 20;
// A piece shorter than this is not worth its header, so it starts the next packet.
constexpr std::size_t kSmallestPiece = 64;
// The most records that a row or a run takes.
constexpr std::size_t kLongestRow = 128;
static_assert(kLongestRow >= Burst::kMaxDatagrams);
// Free frames below which payload waits, so that notes still find some.
constexpr std::size_t kFramesKeptForNotes = 256 + kLongestRow;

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
  // Behind other frames it leaves room for padding, so that a burst's packets can have one size.
  const std::size_t spare =
      whole && !packet.empty() && header + size != packet.room() ? wire::kFrameHeaderSize : 0;
  if (header + spare <= packet.room() && size <= packet.room() - header - spare) return size;
  if (whole && size <= packet.capacity() - header) return std::nullopt;
  if (packet.room() < split_header + kSmallestPiece) return std::nullopt;
  return packet.room() - split_header;
}

// A longer payload needs several packets.
std::size_t room_beside_head(const PacketBuilder& packet, const Outbound& outbound) {
  return packet.capacity() - wire::head_size(outbound.head.flags);
}

PendingFrame* make_note(FrameType type, std::uint64_t id, std::uint64_t value, FramePool& pool) {
  PendingFrame* const note = pool.create();
  if (note == nullptr) return nullptr;
  note->type = type;
  note->id = id;
  note->value = value;
  return note;
}

std::byte* write_piece_header(std::byte* out, const PendingFrame& frame) {
  const wire::Head& head = frame.outbound->head;
  if (wire::is_head(frame.type)) return wire::write_head(out, head, frame.size);
  return wire::write_pair(out, frame.type, frame.type == FrameType::response ? head.flags : 0, head.id,
                          frame.value, frame.size);
}

void write_note(PacketBuilder& packet, PendingFrame& note) {
  note.unlink();
  packet.cursor = wire::write_pair(packet.cursor, note.type, 0, note.id, note.value);
  packet.reliable.push_back(note);
}

void start(Outbound& outbound) {
  if (outbound.stage != Outbound::Stage::unsent) return;
  outbound.stage = Outbound::Stage::started;
  outbound.owner->on_start(outbound);
}

}  // namespace

// The bytes from `offset` on that lie in one place. Those of a backing must have been found readable.
ConstBytes Outbox::view(const Outbound& outbound, std::uint64_t offset, std::uint64_t size) const {
  const ConstBytes bytes = outbound.source->first_run(outbound.source_offset + offset, size);
  return outbound.source->backed() ? backing->view(bytes, offset) : bytes;
}

[[gnu::always_inline]] inline void Outbox::write_piece(PacketBuilder& packet, PendingFrame& frame) const {
  const Outbound& outbound = *frame.outbound;
  packet.cursor = write_piece_header(packet.cursor, frame);
  for (std::size_t done = 0; done < frame.size;) {
    const ConstBytes bytes = view(outbound, frame.value + done, frame.size - done);
    packet.append(bytes, /*lasts=*/!outbound.source->backed());
    done += bytes.size();
  }
  packet.has_data = true;
  packet.reliable.push_back(frame);
}

void Outbox::push(Outbound& outbound) {
  if (!listed<Outbound>(outbound)) queues_[kHeads].push_back(outbound);
}

void Outbox::queue_payload(Outbound& outbound) {
  unlist<Outbound>(outbound);
  outbound.turn_end = outbound.sent + kTurn;
  if (outbound.end > kLongestShort) return queues_[kLong].push_back(outbound);
  short_count_ = queues_[kShort].empty() ? 1 : short_count_ + 1;
  queues_[kShort].push_back(outbound);
}

bool Outbox::is_too_far_ahead(const PacketBuilder& packet, const Outbound& outbound) const {
  return short_count_ >= kMostAhead && !queues_[kShort].empty() &&
         outbound.end > room_beside_head(packet, outbound);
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
  // Only the last packet of a burst asks, since one acknowledgement will do for all of them.
  if (prompt_ack_wanted_ && queues_[kHeads].empty() && queues_[kShort].empty()) {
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
    write_note(packet, note);
  }
  return true;
}

[[gnu::cold, gnu::noinline]] void Outbox::fill_resume(PacketBuilder& packet) {
  const auto found = std::ranges::find(notes_, FrameType::resume, [](const transport::SentFrame& each) {
    return static_cast<const PendingFrame&>(each).type;
  });
  if (found == notes_.end() || packet.room() < wire::kPairFrameSize) return;
  write_note(packet, static_cast<PendingFrame&>(*found));
  packet.ack_now = true;
}

// This and `write_new` return true when nothing is left that can go now. A piece that is not readable yet
// cannot.
[[gnu::noinline]] bool Outbox::write_lost(PacketBuilder& packet, FramePool& pool) {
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
      PendingFrame* const rest = packet.empty() ? pool.create() : nullptr;
      if (rest == nullptr) return false;
      // Neither half can stand in for a whole copy.
      if (frame.copy != nullptr) void_copies(frame);
      frame.cut(*size, *rest);
      lost_.insert(std::next(lost_.begin()), *rest);
    }
    lost_.pop_front();
    write_piece(packet, frame);
    packet.resends = packet.ack_now = true;
  }
  return true;
}

// Whether nothing else waits. The transfer must be the first of its queue.
bool Outbox::is_alone(const Outbound& outbound) const {
  return std::ranges::all_of(queues_,
                             [&](const Queue& queue) { return queue.empty() || &queue.back() == &outbound; });
}

// Of some queues, with a bit for each, the one that has had least.
std::size_t Outbox::pick_queue(unsigned candidates) const {
  std::size_t best = kQueues;
  for (std::size_t index = 0; index < kQueues; ++index) {
    if ((candidates & (1U << index)) != 0 && (best == kQueues || leads_[index] < leads_[best])) best = index;
  }
  return best;
}

bool Outbox::write_new(PacketBuilder& packet, FramePool& pool) {
  for (unsigned readable = ~0U;;) {
    unsigned candidates = waiting() & readable;
    if ((candidates & (1U << kHeads)) != 0 && is_too_far_ahead(packet, queues_[kHeads].front()))
      candidates ^= 1U << kHeads;
    if (candidates == 0 || !packet.run.empty()) return candidates == 0;
    const bool contested = (candidates & (candidates - 1)) != 0;
    const std::size_t index = contested ? pick_queue(candidates) : std::countr_zero(candidates);
    const std::size_t room = packet.room();
    const Step step = write_next(packet, index, pool);
    if (step == Step::packet_full) return false;
    if (step == Step::unreadable) readable &= ~(1U << index);
    if (!contested) continue;
    const std::uint32_t least = leads_[index];
    for (std::uint32_t& lead : leads_) lead -= std::min(lead, least);
    leads_[index] = static_cast<std::uint32_t>(room - packet.room() + packet.run.size());
  }
}

Outbox::Step Outbox::write_next(PacketBuilder& packet, std::size_t queue, FramePool& pool) {
  Outbound& outbound = queues_[queue].front();
  if (pool.available() <= kFramesKeptForNotes || packet.room() < wire::kPairFrameSize)
    return Step::packet_full;
  start(outbound);
  const FrameType type = outbound.head_written() ? continuation_of(outbound.head.type) : outbound.head.type;
  const bool head = wire::is_head(type);
  if (head && &queues_[kHeads].back() != &outbound && packet.takes_rows && write_row(packet, pool))
    return Step::went_on;
  std::uint64_t length = outbound.end - outbound.sent;
  // The heads behind it must not wait for a payload that needs several packets.
  if (queue == kHeads && length > room_beside_head(packet, outbound) && !is_alone(outbound)) {
    if (!head) {
      queue_payload(outbound);
      return Step::went_on;
    }
    length = 0;
  }
  if (outbound.source->backed() && length > 0) [[unlikely]] {
    length = std::min(length, backing->readable(*this, outbound, outbound.sent, 1));
    if (length == 0) return Step::unreadable;
  }

  if (head || !write_run(packet, outbound, length, pool)) {
    const auto size = fit(packet, outbound, type, length);
    if (!size) return Step::packet_full;
    write_piece(packet, add_piece(outbound, type, *size, pool));
  }
  if (outbound.sent == outbound.end) {
    unlist<Outbound>(outbound);
    prompt_ack_wanted_ |= outbound.wants_prompt_ack;
    if (queue == kShort) --short_count_;
  } else if (queue == kHeads || outbound.sent >= outbound.turn_end) {
    queue_payload(outbound);
  }
  return Step::went_on;
}

PendingFrame& Outbox::add_piece(Outbound& outbound, FrameType type, std::size_t size, FramePool& pool) {
  PendingFrame& frame = *pool.create();
  frame.outbound = &outbound;
  frame.type = type;
  frame.value = outbound.sent;
  frame.size = static_cast<std::uint32_t>(size);
  outbound.stage = Outbound::Stage::sending;
  outbound.sent += size;
  ++outbound.frames;
  return frame;
}

// Takes the first heads, as far as they are alike and fit. False if there is none.
[[gnu::noinline, gnu::flatten]] bool Outbox::write_row(PacketBuilder& packet, FramePool& pool) {
  Queue& heads = queues_[kHeads];
  Outbound& first = heads.front();
  const FrameType type = first.head.type;
  if (type > FrameType::read || std::next(heads.begin())->head.type != type) return false;
  const std::size_t longest = room_beside_head(packet, first);
  const std::size_t first_size = first.end <= longest ? first.end : 0;
  const std::uint8_t flags = first.head.flags_for(first_size);
  const std::size_t fixed = wire::size_in_row(flags);
  std::byte* out = packet.cursor + wire::kRowHeaderSize;
  // As in `fit`, it leaves room for padding.
  const std::byte* const end = packet.end - wire::kFrameHeaderSize;
  std::uint64_t id = first.head.id;
  Outbound* unused = nullptr;
  Outbound** link = &unused;
  bool wants_prompt_ack = false;
  for (const std::uint64_t last_id = id + kLongestRow; id != last_id && !heads.empty(); ++id) {
    Outbound& each = heads.front();
    if (is_too_far_ahead(packet, each)) break;
    start(each);
    const std::uint64_t size = each.end <= longest ? each.end : 0;
    if (each.head_written() || each.head.type != type || each.head.flags_for(size) != flags ||
        each.head.id != id || static_cast<std::ptrdiff_t>(size + fixed) > end - out ||
        (size > 0 && each.source->backed()))
      break;
    each.stage = Outbound::Stage::sending;
    each.sent = size;
    ++each.frames;
    if (size == each.end) {
      heads.pop_front();
      wants_prompt_ack |= each.wants_prompt_ack;
    } else {
      queue_payload(each);
    }
    *std::exchange(link, &each.next_in_row) = &each;
    out = wire::write_in_row(out, each.head, flags, size);
    each.source->gather(0, {out, size});
    out += size;
  }
  if (id == first.head.id) return false;

  wire::write_row_header(std::exchange(packet.cursor, out), type, flags, first.head.id, out);
  PendingFrame& row = *pool.create();
  row.outbound = &first;
  row.type = type;
  row.size = static_cast<std::uint32_t>(first_size);
  row.later_heads = static_cast<std::uint16_t>(id - first.head.id - 1);
  pool.set_aside(row.later_heads);
  packet.has_data = true;
  packet.reliable.push_back(row);
  prompt_ack_wanted_ |= wants_prompt_ack;
  return true;
}

bool Outbox::write_run(PacketBuilder& packet, Outbound& outbound, std::uint64_t length, FramePool& pool) {
  const std::size_t stride = packet.stride();
  if (packet.run_packets == 0 || !packet.empty() || outbound.end < stride) return false;
  ConstBytes run = view(outbound, outbound.sent, std::min(length, packet.run_packets * stride));
  // A short packet is worth it only if nothing could fill it.
  if (outbound.sent + run.size() < outbound.end || !is_alone(outbound))
    run = run.first(run.size() / stride * stride);
  if (run.empty()) return false;

  PendingFrame& frame = add_piece(outbound, continuation_of(outbound.head.type), run.size(), pool);
  pool.set_aside((run.size() - 1) / stride);
  write_piece_header(packet.cursor, frame);
  packet.run = run;
  packet.reliable.push_back(frame);
  return true;
}

void Outbox::retire(PendingFrame& frame, FramePool& pool) {
  if (frame.copy != nullptr) [[unlikely]]
    void_copies(frame);
  Outbound* outbound = frame.outbound;
  const std::size_t later_heads = frame.later_heads;
  pool.destroy(frame);
  if (outbound == nullptr) --note_count_;
  Outbound* drained = nullptr;
  Outbound** link = &drained;
  for (std::size_t left = later_heads; outbound != nullptr; --left) {
    Outbound& each = *std::exchange(outbound, left > 0 ? outbound->next_in_row : nullptr);
    if (--each.frames == 0 && !listed<Outbound>(each)) *std::exchange(link, &each.next_in_row) = &each;
  }
  *link = nullptr;
  if (drained != nullptr) drained->owner->on_drained(*drained);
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
    if (frame.later_heads > 0) pool.split_row(frames, frame);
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

void Outbox::on_overdue(transport::FrameList& frames, FramePool& pool) {
  for (transport::SentFrame& sent : frames) {
    auto& frame = static_cast<PendingFrame&>(sent);
    if (frame.type == FrameType::padding) continue;
    if (frame.later_heads > 0) pool.split_row(frames, frame);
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
