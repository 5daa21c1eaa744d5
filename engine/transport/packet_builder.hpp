// Collects the frames of an outgoing packet while it is being filled.
#pragma once

#include "engine/crypto/gcm.hpp"
#include "engine/transport/sent_packets.hpp"

namespace tagwire::transport {

struct PacketBuilder {
  explicit PacketBuilder(Bytes space) : start(space.data()), cursor(start), end(start + space.size()) {}

  [[nodiscard]] std::size_t room() const { return static_cast<std::size_t>(end - cursor); }
  [[nodiscard]] std::size_t capacity() const { return static_cast<std::size_t>(end - start); }
  [[nodiscard]] bool empty() const { return cursor == start; }
  // The payload of a full bulk packet.
  [[nodiscard]] std::size_t stride() const { return capacity() - wire::kPairFrameSize; }

  // If the source `lasts` until the packet is sealed, the cipher may read it from there.
  void append(ConstBytes source, bool lasts) {
    if (source.size() < crypto::Insert::kShortest || !lasts) {
      std::memcpy(cursor, source.data(), source.size());
    } else {
      insert.settle();
      insert = {cursor, source};
    }
    cursor += source.size();
  }

  // Packets whose contents differ a little then have the same size.
  void pad() {
    constexpr std::size_t kStep = 128;
    const std::size_t size = room() % kStep;
    if (size < wire::kFrameHeaderSize) return;
    const std::size_t body = size - wire::kFrameHeaderSize;
    cursor =
        std::fill_n(wire::write_frame_header(cursor, wire::FrameType::padding, 0, body), body, std::byte{0});
  }

  std::byte* start;
  std::byte* cursor;
  std::byte* end;
  crypto::Insert insert;
  // In place of frames, it may be given a *run*: a piece of payload for up to this many bulk packets, of
  // which only the last may be short. It then has the header of a frame for the piece, and one record.
  std::size_t run_packets = 0;
  ConstBytes run;
  FrameList reliable;
  bool takes_rows = false;
  bool resends = false;
  bool has_data = false;  // a head or payload
  bool ack_now = false;   // a completion waits for this packet's acknowledgement
};

}  // namespace tagwire::transport
