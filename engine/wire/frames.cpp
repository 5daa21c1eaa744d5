// Encodes and decodes request heads, acknowledgements and the other frames.
#include "engine/wire/frames.hpp"

#include <algorithm>
#include <limits>

namespace tagwire::wire {
namespace {

constexpr std::uint64_t kMax32 = std::numeric_limits<std::uint32_t>::max();

// From the tag on. The frame has its payload already.
bool read_fields(const std::byte* in, Frame& frame) {
  frame.tag = take<std::uint64_t>(in);
  frame.offset = frame.immediate = frame.extra = 0;
  frame.length = frame.payload.size();
  if (frame.has(kHasOffset | kHasLength | kHasImmediate | kHasExtra)) {
    if (frame.has(kHasOffset)) frame.offset = take<std::uint64_t>(in);
    if (frame.has(kHasLength)) frame.length = take<std::uint64_t>(in);
    if (frame.has(kHasImmediate)) frame.immediate = take<std::uint64_t>(in);
    if (frame.has(kHasExtra)) frame.extra = take<std::uint64_t>(in);
  }
  if (frame.type >= FrameType::atomic)
    return frame.payload.size() == frame.length && frame.length <= kMaxArguments;
  return frame.payload.size() <= (frame.carries_data() ? frame.length : 0);
}

std::byte* write_fields(std::byte* out, const Head& head, std::uint8_t flags) {
  put<std::uint64_t>(out, head.tag);
  if ((flags & (kHasOffset | kHasLength | kHasImmediate | kHasExtra)) == 0) return out;
  if ((flags & kHasOffset) != 0) put<std::uint64_t>(out, head.offset);
  if ((flags & kHasLength) != 0) put<std::uint64_t>(out, head.length);
  if ((flags & kHasImmediate) != 0) put<std::uint64_t>(out, head.immediate);
  if ((flags & kHasExtra) != 0) put<std::uint64_t>(out, head.extra);
  return out;
}

bool read_head(ConstBytes body, Frame& frame) {
  const std::size_t fixed = head_size(frame.flags) - kFrameHeaderSize;
  if (body.size() < fixed) return false;
  const std::byte* in = body.data();
  frame.payload = body.subspan(fixed);
  frame.id = take<std::uint64_t>(in);
  return read_fields(in, frame);
}

bool read_row(ConstBytes body, Frame& frame) {
  if (body.size() < sizeof frame.id) return false;
  const std::byte* in = body.data();
  frame.id = take<std::uint64_t>(in);
  frame.payload = body.subspan(sizeof frame.id);
  return true;
}

bool read_pair(ConstBytes body, Frame& frame) {
  if (body.size() < 16) return false;
  const std::byte* in = body.data();
  frame.id = take<std::uint64_t>(in);
  frame.value = take<std::uint64_t>(in);
  frame.payload = body.subspan(16);
  return true;
}

}  // namespace

Status status_of(Code code) {
  switch (code) {
    case Code::ok: return Status::ok;
    case Code::no_target: return Status::no_target;
    case Code::access_denied: return Status::access_denied;
    case Code::out_of_bounds: return Status::out_of_bounds;
    case Code::overloaded: return Status::overloaded;
    case Code::revoked: return Status::revoked;
    case Code::expired: return Status::expired;
    case Code::declined: return Status::declined;
    case Code::aborted: return Status::aborted;
    case Code::not_supported: return Status::not_supported;
    case Code::flush_failed: return Status::flush_failed;
    case Code::closed: return Status::peer_closed;
    case Code::protocol_error:
    case Code::idle:
    case Code::restart: break;
  }
  return Status::protocol_error;
}

bool read_frame(ConstBytes& input, Frame& frame) {
  if (input.size() < kFrameHeaderSize) return false;
  const std::byte* in = input.data();
  const auto word = take<std::uint32_t>(in);
  const std::size_t size = kFrameHeaderSize + (word >> 16);
  if (size > input.size()) return false;

  frame.type = static_cast<FrameType>(word & 0xff);
  frame.flags = static_cast<std::uint8_t>(word >> 8);
  const ConstBytes body = input.subspan(kFrameHeaderSize, size - kFrameHeaderSize);
  input = input.subspan(size);

  if (is_head(frame.type)) return read_head(body, frame);
  switch (frame.type) {
    case FrameType::close:
    case FrameType::progress:
    case FrameType::data:
    case FrameType::cancel:
    case FrameType::response:
    case FrameType::pull:
    case FrameType::hold:
    case FrameType::resume:
    case FrameType::visible: return read_pair(body, frame);
    case FrameType::done:
    case FrameType::result:
      return read_pair(body, frame) && Outcome::unpack(frame.value).count <= Outcome::kMaxCount;
    case FrameType::send_row:
    case FrameType::write_row:
    case FrameType::read_row: return read_row(body, frame);
    case FrameType::padding:
    case FrameType::ping:
    case FrameType::ack: frame.payload = body; return true;
    default: frame.payload = body; return static_cast<std::uint8_t>(frame.type) >= kFirstOptionalFrame;
  }
}

bool read_in_row(ConstBytes& heads, Frame& frame) {
  const std::size_t fixed = size_in_row(frame.flags);
  if (heads.size() < fixed) return false;
  const std::byte* in = heads.data();
  const std::size_t payload = take<std::uint16_t>(in);
  if (payload > heads.size() - fixed) return false;
  frame.payload = {heads.data() + fixed, payload};
  heads = heads.subspan(fixed + payload);
  return read_fields(in, frame);
}

std::byte* write_head(std::byte* out, const Head& head, std::size_t payload) {
  const std::uint8_t flags = head.flags_for(payload);
  out = write_frame_header(out, head.type, flags, head_size(flags) - kFrameHeaderSize + payload);
  put<std::uint64_t>(out, head.id);
  return write_fields(out, head, flags);
}

std::byte* write_in_row(std::byte* out, const Head& head, std::uint8_t flags, std::size_t payload) {
  put<std::uint16_t>(out, static_cast<std::uint16_t>(payload));
  return write_fields(out, head, flags);
}

void write_row_header(std::byte* out, FrameType head, std::uint8_t flags, std::uint64_t id,
                      const std::byte* end) {
  out = write_frame_header(out, row_of(head), flags, static_cast<std::size_t>(end - out) - kFrameHeaderSize);
  put<std::uint64_t>(out, id);
}

std::byte* write_report(std::byte* out, std::uint64_t rate) {
  out = write_frame_header(out, FrameType::report, 0, sizeof rate);
  put<std::uint64_t>(out, rate);
  return out;
}

std::byte* write_advice(std::byte* out, std::uint8_t path, const Advice& advice) {
  out = write_pair(out, FrameType::advice, path, advice.clock, advice.mean_rate, sizeof advice.room);
  put<std::uint64_t>(out, advice.room);
  return out;
}

std::optional<std::uint64_t> read_report(ConstBytes body) {
  const std::byte* in = body.data();
  return body.size() < 8 ? std::nullopt : std::optional(take<std::uint64_t>(in));
}

std::optional<Advice> read_advice(ConstBytes body) {
  if (body.size() < 24) return std::nullopt;
  const std::byte* in = body.data();
  return Advice{.clock = take<std::uint64_t>(in),
                .mean_rate = take<std::uint64_t>(in),
                .room = take<std::uint64_t>(in)};
}

std::byte* write_addresses(std::byte* out, const Addresses& addresses) {
  out = write_frame_header(out, FrameType::addresses, 0, Addresses::kLongest - kFrameHeaderSize);
  put<std::uint32_t>(out, addresses.version);
  for (const Ip& ip : addresses.all) {
    for (const std::uint8_t octet : ip.octets()) put<std::uint8_t>(out, octet);
  }
  return out;
}

std::optional<Addresses> read_addresses(ConstBytes body) {
  if (body.size() < 4) return std::nullopt;
  const std::byte* in = body.data();
  Addresses addresses{.version = take<std::uint32_t>(in)};
  for (Ip& ip :
       std::span(addresses.all).first(std::min(addresses.all.size(), (body.size() - 4) / sizeof(Ip)))) {
    Ip::Octets octets;
    for (std::uint8_t& octet : octets) octet = take<std::uint8_t>(in);
    ip = Ip(octets);
  }
  return addresses;
}

std::optional<Check> read_check(ConstBytes body) {
  if (body.size() < 16) return std::nullopt;
  const std::byte* in = body.data();
  return Check{.token = take<std::uint64_t>(in), .stamp = take<std::uint64_t>(in)};
}

std::byte* write_ack(std::byte* out, const Ack& ack) {
  std::byte* const start = out;
  out += kFrameHeaderSize;
  put<std::uint64_t>(out, ack.ranges.back().last);
  put<std::uint32_t>(out, static_cast<std::uint32_t>(std::min<std::uint64_t>(ack.delay.count(), kMax32)));
  put<std::uint32_t>(out, ack.congested);

  std::uint64_t above = 0;
  for (auto range = ack.ranges.rbegin(); range != ack.ranges.rend(); ++range) {
    if (range != ack.ranges.rbegin()) {
      if (above - range->last > kMax32) break;
      put<std::uint32_t>(out, static_cast<std::uint32_t>(above - range->last));
    }
    const std::uint64_t extent = std::min(range->last - range->first, kMax32);
    put<std::uint32_t>(out, static_cast<std::uint32_t>(extent));
    above = range->last - extent;
  }
  write_frame_header(start, FrameType::ack, 0, static_cast<std::size_t>(out - start) - kFrameHeaderSize);
  return out;
}

std::optional<Ack> read_ack(ConstBytes body, std::span<PacketRange, Ack::kMaxRanges> storage) {
  if (body.size() < 20 || (body.size() - 12) % 8 != 0) return std::nullopt;
  const std::size_t count = (body.size() - 12) / 8;
  if (count > storage.size()) return std::nullopt;

  const std::byte* in = body.data();
  auto last = take<std::uint64_t>(in);
  const Ack ack{.delay = Duration(take<std::uint32_t>(in)),
                .congested = take<std::uint32_t>(in),
                .ranges = storage.first(count)};
  for (std::size_t index = count; index-- > 0;) {
    const auto extent = take<std::uint32_t>(in);
    if (extent > last) return std::nullopt;
    storage[index] = {last - extent, last};
    if (index == 0) break;
    const auto step = take<std::uint32_t>(in);
    if (step < 2 || step > last - extent) return std::nullopt;
    last -= std::uint64_t{extent} + step;
  }
  return ack;
}

}  // namespace tagwire::wire
