// Headers, handshake parameters and frames. What is read must write back to the same.
#include "engine/wire/frames.hpp"
#include "engine/wire/packet.hpp"
#include "tests/fuzz/input.hpp"

namespace tagwire::fuzz {
namespace {

void check_ack(ConstBytes body) {
  std::array<wire::PacketRange, wire::Ack::kMaxRanges> ranges{};
  const auto ack = wire::read_ack(body, ranges);
  if (!ack) return;
  Data again(wire::kFrameHeaderSize + body.size());
  require(wire::write_ack(again.data(), *ack) == again.data() + again.size() &&
              std::ranges::equal(std::span(again).subspan(wire::kFrameHeaderSize), body),
          "an ack writes back");
}

}  // namespace

void run(Input& input) {
  const Data bytes = input.bytes();
  const auto starts_with = [&](ConstBytes part) {
    return std::equal(part.begin(), part.end(), bytes.begin());
  };
  if (const auto header = wire::read_header(bytes)) {
    std::array<std::byte, wire::kHeaderSize> again{};
    wire::write_header(again.data(), *header);
    require(starts_with(again), "a header writes back");
  }
  if (const auto parameters = wire::read_parameters(bytes))
    require(starts_with(wire::write_parameters(*parameters)), "parameters write back");
  check_ack(bytes);

  ConstBytes rest = bytes;
  for (wire::Frame frame; wire::read_frame(rest, frame); frame = {}) {
    require(frame.payload.empty() || frame.payload.end() == rest.begin(), "a payload ends with its frame");
    if (wire::is_head(frame.type))
      require(frame.payload.size() <= frame.length, "a payload fits its request");
  }
}

}  // namespace tagwire::fuzz
