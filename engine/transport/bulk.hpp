// Seals a run of bulk packets straight from its source, and opens one into a single frame.
#pragma once

#include "engine/base/instruments.hpp"
#include "engine/transport/packet_builder.hpp"
#include "engine/transport/received_packets.hpp"

namespace tagwire::transport {

// Adds the packets of `packet.run` to the burst, from `header.number` on. `watcher` may be null.
void seal_run(const crypto::PacketKey& key, wire::Header header, SentPackets::Asking asking,
              const PacketBuilder& packet, Burst& burst, base::Watcher* watcher);

// The authentic packets at the start of an arrival that can be handled as one.
struct Opened {
  std::size_t packets = 0;
  std::size_t bytes = 0;
  std::uint8_t flags = 0;  // of any of them
  ConstBytes frames;
};

// Decrypts consecutive bulk packets with consecutive pieces of one transfer into one frame, which is then
// looked up, placed and acknowledged once.
class RunOpener {
 public:
  // `first` is the header of the first packet. False if that one is not authentic. The frame is
  // valid until the next call.
  bool open(crypto::KeyChain& keys, const ReceivedPackets& received, const wire::Header& first,
            Datagrams packets, Opened& opened);

 private:
  struct Room {
    alignas(64) std::array<std::byte, 64 + wire::kLongestPayload> bytes;
  };

  std::unique_ptr<Room> room_ = std::make_unique_for_overwrite<Room>();
};

}  // namespace tagwire::transport
