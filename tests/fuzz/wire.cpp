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
    const auto check = [&](const wire::Frame& head) {
      require(head.payload.size() <= head.length, "a payload fits its request");
      require(std::to_address(head.payload.end()) <= rest.data(), "a head lies within its frame");
      return true;
    };
    if (wire::is_head(frame.type)) check(frame);
    if (wire::is_row(frame.type)) wire::for_each_in_row(frame, wire::head_in(frame.type), check);
  }
}

}  // namespace tagwire::fuzz
