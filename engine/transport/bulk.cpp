// The loops over the packets of a run, which do little besides calling the cipher.
#include "engine/transport/bulk.hpp"

namespace tagwire::transport {
namespace {

static_assert(wire::kBulkHeaderSize == wire::kHeaderSize + wire::kPairFrameSize);

// What a bulk packet has in the clear, as the words that it is written in.
struct BulkHeader {
  static constexpr std::uint64_t kAckNow = std::uint64_t{wire::kAckNow} << 8;

  static BulkHeader read(const std::byte* in) {
    return {.start = wire::take<std::uint64_t>(in),
            .number = wire::take<std::uint64_t>(in),
            .frame = wire::take<std::uint32_t>(in),
            .id = wire::take<std::uint64_t>(in),
            .offset = wire::take<std::uint64_t>(in)};
  }
  void write(std::byte* out) const {
    wire::put<std::uint64_t>(out, start);
    wire::put<std::uint64_t>(out, number);
    wire::put<std::uint32_t>(out, frame);
    wire::put<std::uint64_t>(out, id);
    wire::put<std::uint64_t>(out, offset);
  }

  void set_payload(std::size_t size) {
    frame = (frame & 0xffff) |
            static_cast<std::uint32_t>((wire::kPairFrameSize - wire::kFrameHeaderSize + size) << 16);
  }
  void step_over(std::size_t size) {
    ++number;
    offset += size;
  }
  [[nodiscard]] bool matches(const BulkHeader& other) const {
    return (((start ^ other.start) & ~kAckNow) | (number ^ other.number) | (frame ^ other.frame) |
            (id ^ other.id) | (offset ^ other.offset)) == 0;
  }

  std::uint64_t start;  // the packet's type, flags and session
  std::uint64_t number;
  std::uint32_t frame;  // its type, flags and length
  std::uint64_t id;
  std::uint64_t offset;
};

}  // namespace

void seal_run(const crypto::PacketKey& key, wire::Header header, SentPackets::Asking asking,
              const PacketBuilder& packet, Burst& burst, base::Watcher* watcher) {
  const std::uint64_t asks = header.number + asking.within - 1;
  wire::write_header(burst.next(), header);
  BulkHeader next = BulkHeader::read(burst.next());
  std::size_t size = packet.stride();
  next.set_payload(size);
  for (ConstBytes left = packet.run; !left.empty(); left = left.subspan(size)) {
    if (left.size() <= size) {
      next.set_payload(size = left.size());
      next.start |= asking.last ? BulkHeader::kAckNow : 0;
    }
    const Bytes out = burst.add(wire::kBulkOverhead + size);
    next.write(out.data());
    if (next.number == asks) out[1] |= std::byte{wire::kAckNow};
    if (watcher != nullptr) [[unlikely]] {
      std::memcpy(&out[wire::kBulkHeaderSize], left.data(), size);
      watcher->reveal(out);
    }
    key.seal(next.number, out, wire::kBulkHeaderSize, left.first(size));
    next.step_over(size);
  }
}

[[gnu::noinline, gnu::flatten]] bool RunOpener::open(crypto::KeyChain& keys, const ReceivedPackets& received,
                                                     const wire::Header& first, Datagrams packets,
                                                     Opened& opened) {
  std::byte* const payload = &room_->bytes[64];
  const ConstBytes leader = packets.front();
  if (leader.size() < wire::kBulkOverhead || !keys.open(first.number, leader, wire::kBulkHeaderSize, payload))
    return false;
  const BulkHeader head = BulkHeader::read(leader.data());
  std::size_t joined = leader.size() - wire::kBulkOverhead;
  std::size_t count = 1;
  std::uint64_t starts = head.start;

  BulkHeader expected = head;
  expected.set_payload(joined);
  // With anything but one piece in it, the packet is left for its frames to be judged as they are.
  const bool piece = expected.frame == head.frame && wire::is_piece(static_cast<wire::FrameType>(head.frame));
  // Behind the newest packet so far, none can be a replay.
  const std::size_t stride = piece && received.is_newest(first.number) ? joined : 0;
  const std::size_t most = stride > 0 ? std::min(packets.size(), wire::kLongestPayload / stride) : 1;
  for (; count < most; ++count) {
    const ConstBytes packet = packets[count];
    const std::size_t size = packet.size() - wire::kBulkOverhead;
    expected.step_over(stride);
    if (size != stride) [[unlikely]] {
      if (size > stride) break;
      expected.set_payload(size);
    }
    const BulkHeader found = BulkHeader::read(packet.data());
    if (joined != count * stride || !found.matches(expected) ||
        !keys.open(found.number, packet, wire::kBulkHeaderSize, payload + joined))
      break;
    starts |= found.start;
    joined += size;
  }

  BulkHeader whole = head;
  if (piece) whole.set_payload(joined);
  whole.write(payload - wire::kBulkHeaderSize);
  opened = {count,
            joined + (count * wire::kBulkOverhead),
            static_cast<std::uint8_t>(starts >> 8),
            {payload - wire::kPairFrameSize, wire::kPairFrameSize + joined}};
  return true;
}

}  // namespace tagwire::transport
