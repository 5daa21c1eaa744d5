// Collects the frames of an outgoing packet while it is being filled.
#pragma once

#include "engine/transport/sent_packets.hpp"

namespace tagwire::transport {

struct PacketBuilder {
  explicit PacketBuilder(Bytes space) : start(space.data()), cursor(start), end(start + space.size()) {}

  [[nodiscard]] std::size_t room() const { return static_cast<std::size_t>(end - cursor); }
  [[nodiscard]] std::size_t capacity() const { return static_cast<std::size_t>(end - start); }
  [[nodiscard]] bool empty() const { return cursor == start; }

  std::byte* start;
  std::byte* cursor;
  std::byte* end;
  FrameList reliable;
  bool resends = false;
  bool has_data = false;  // a head or payload
  bool ack_now = false;   // a completion waits for this packet's acknowledgement
};

}  // namespace tagwire::transport
