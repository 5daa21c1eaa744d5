// The frames inside a data packet. docs/protocol.md is the specification.
#pragma once

#include <algorithm>

#include "engine/wire/bytes.hpp"
#include "pmd_glue/ip/own_links.hpp"

namespace tagwire::wire {

enum class FrameType : std::uint8_t {
  padding = 0x00,
  ping = 0x01,
  ack = 0x02,
  close = 0x03,
  progress = 0x04,

  // Heads. Each starts a request, and they take effect in the order of their ids.
  send = 0x10,
  write = 0x11,
  read = 0x12,
  finish = 0x13,
  atomic = 0x14,
  commit = 0x15,

  // Rows of those heads, in a compact form.
  send_row = 0x18,
  write_row = 0x19,
  read_row = 0x1a,

  // From the initiator of a request.
  data = 0x20,
  cancel = 0x21,
  done = 0x22,

  // To the initiator of a request.
  response = 0x30,
  result = 0x31,
  pull = 0x32,
  hold = 0x33,
  visible = 0x34,

  // It opens a session that continues an earlier one.
  resume = 0x38,

  // Path validation. To a peer without that extension they are optional frames like any other.
  challenge = 0x80,
  answer = 0x81,
  // Advice, likewise.
  report = 0x82,
  advice = 0x83,
  // Key proofs, likewise.
  key_query = 0x84,
  key_proof = 0x85,
  // Paths, likewise.
  addresses = 0x86,
  check = 0x87,
  echo = 0x88,
};

// An unknown frame of this type or above is skipped. One below it is a protocol error.
inline constexpr std::uint8_t kFirstOptionalFrame = 0x80;

constexpr bool is_head(FrameType type) { return type >= FrameType::send && type <= FrameType::commit; }
constexpr bool is_row(FrameType type) { return type >= FrameType::send_row && type <= FrameType::read_row; }
constexpr FrameType row_of(FrameType head) { return static_cast<FrameType>(static_cast<int>(head) + 8); }
constexpr FrameType head_in(FrameType row) { return static_cast<FrameType>(static_cast<int>(row) - 8); }
// Whether it carries a piece of a payload, and nothing else.
constexpr bool is_piece(FrameType type) { return type == FrameType::data || type == FrameType::response; }

// A head's flags. A response has the level only.
inline constexpr std::uint8_t kLevelMask = 0x03;
inline constexpr std::uint8_t kHasOffset = 0x04;
inline constexpr std::uint8_t kHasLength = 0x08;  // without it, the frame holds the whole payload
inline constexpr std::uint8_t kHasImmediate = 0x10;
inline constexpr std::uint8_t kMore = 0x20;        // RMA
inline constexpr std::uint8_t kWait = 0x40;        // RMA
inline constexpr std::uint8_t kUntagged = 0x20;    // sends
inline constexpr std::uint8_t kHeaderOnly = 0x40;  // sends
inline constexpr std::uint8_t kHasExtra = 0x80;

// A head's extra word, which only extensions use. Its second and third bytes are an atomic's operation and
// type.
inline constexpr std::uint64_t kKeyed = 0x01;
inline constexpr std::uint64_t kNotice = 0x02;
inline constexpr std::uint64_t kFetch = 0x04;
inline constexpr std::uint64_t kComparing = 0x800;  // set in the operations from 8 up

// RMA with this tag is meant to be refused. It is how any endpoint is pinged.
inline constexpr std::uint64_t kProbeTag = ~std::uint64_t{0};

// The extensions' feature bits.
inline constexpr std::uint64_t kRegions = 0x01;
inline constexpr std::uint64_t kAtomics = 0x02;
inline constexpr std::uint64_t kPersistence = 0x04;
inline constexpr std::uint64_t kMigration = 0x08;
inline constexpr std::uint64_t kComparisons = 0x20;
inline constexpr std::uint64_t kAdvice = 0x40;
inline constexpr std::uint64_t kKeyProofs = 0x80;
inline constexpr std::uint64_t kBulkPackets = 0x100;
inline constexpr std::uint64_t kRows = 0x200;
inline constexpr std::uint64_t kPaths = 0x400;
inline constexpr std::uint64_t kRestarts = 0x800;
inline constexpr std::uint64_t kAllFeatures = kRegions | kAtomics | kPersistence | kMigration | kComparisons |
                                              kAdvice | kKeyProofs | kBulkPackets | kRows | kPaths |
                                              kRestarts;
// This bit is a request, which needs no bit from the other side: send no segments that are joined.
inline constexpr std::uint64_t kSendApart = 0x10;

// The payload of an `atomic` or a `commit`, which is all in its head.
inline constexpr std::size_t kMaxArguments = 256;

// Why a request or a session ended.
enum class Code : std::uint32_t {
  ok = 0,
  no_target = 1,
  access_denied = 2,
  out_of_bounds = 3,
  overloaded = 4,
  revoked = 5,
  expired = 6,
  declined = 7,
  aborted = 8,
  not_supported = 9,
  closed = 10,
  protocol_error = 11,
  idle = 12,
  flush_failed = 13,
  restart = 14,
};

// A code that this version doesn't know is a failure: `protocol_error`.
Status status_of(Code code);

// What an eager send costs in credit besides its length: the receiver's record of it, and rounding.
inline constexpr std::uint64_t kMessageCharge = 512;

inline constexpr std::size_t kFrameHeaderSize = 4;
inline constexpr std::size_t kPairFrameSize = kFrameHeaderSize + 16;
inline constexpr std::size_t kLongestHead = kPairFrameSize + 32;
// A receiver joins the pieces of consecutive bulk packets into one frame, with up to this much payload.
inline constexpr std::size_t kLongestPayload = 32 << 10;

struct Head {
  FrameType type{};
  std::uint8_t flags = 0;
  std::uint64_t id = 0;
  std::uint64_t tag = 0;
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
  std::uint64_t immediate = 0;
  std::uint64_t extra = 0;

  [[nodiscard]] bool keyed() const { return (extra & kKeyed) != 0; }
  [[nodiscard]] bool probes() const { return tag == kProbeTag && type != FrameType::send && !keyed(); }
  // The extensions that it uses.
  [[nodiscard]] std::uint64_t features() const {
    return (keyed() ? kRegions : 0) |
           (type == FrameType::atomic ? kAtomics | ((extra & kComparing) != 0 ? kComparisons : 0) : 0) |
           (level() == Level::persistent ? kPersistence : 0);
  }
  [[nodiscard]] bool has(std::uint8_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool carries_data() const {
    return type != FrameType::read && type != FrameType::finish &&
           (type != FrameType::send || !has(kHeaderOnly));
  }
  // The flags of a frame that has this much of the payload.
  [[nodiscard]] std::uint8_t flags_for(std::size_t payload) const {
    return static_cast<std::uint8_t>(flags | (payload == length ? 0 : kHasLength));
  }
  [[nodiscard]] Level level() const { return static_cast<Level>(flags & kLevelMask); }
  [[nodiscard]] std::optional<std::uint64_t> optional_immediate() const {
    return has(kHasImmediate) ? std::optional(immediate) : std::nullopt;
  }
};

// A parsed frame. All but heads, rows, acks, pings and padding are *pairs*: two numbers, read into `id` and
// `value`, and then a payload.
struct Frame : Head {
  std::uint64_t value = 0;
  ConstBytes payload;
};

// The value of `result` and `done`: one code for `count` consecutive requests.
struct Outcome {
  static constexpr std::uint32_t kMaxCount = 1024;
  std::uint32_t count = 1;
  Code code = Code::ok;

  static Outcome unpack(std::uint64_t value) {
    return {static_cast<std::uint32_t>(value), static_cast<Code>(value >> 32)};
  }
  [[nodiscard]] std::uint64_t pack() const { return count | (static_cast<std::uint64_t>(code) << 32); }
};

// Parses the frame that `input` starts with, and steps over it. False if it is malformed.
bool read_frame(ConstBytes& input, Frame& frame);

// Each writer returns where the frame's payload goes, or else where the next frame does.
inline std::byte* write_frame_header(std::byte* out, FrameType type, std::uint8_t flags, std::size_t body) {
  put<std::uint32_t>(out, static_cast<std::uint32_t>(type) | (std::uint32_t{flags} << 8) |
                              static_cast<std::uint32_t>(body << 16));
  return out;
}

inline std::byte* write_pair(std::byte* out, FrameType type, std::uint8_t flags, std::uint64_t id,
                             std::uint64_t value, std::size_t payload = 0) {
  out = write_frame_header(out, type, flags, 16 + payload);
  put<std::uint64_t>(out, id);
  put<std::uint64_t>(out, value);
  return out;
}

inline constexpr auto kHeadSizes = [] {
  std::array<std::uint8_t, 256> sizes{};
  for (unsigned flags = 0; flags < sizes.size(); ++flags)
    sizes[flags] = static_cast<std::uint8_t>(
        kPairFrameSize + (8U * std::popcount(flags & (kHasOffset | kHasLength | kHasImmediate | kHasExtra))));
  return sizes;
}();

// The bytes that a head with these flags takes before its payload.
constexpr std::size_t head_size(std::uint8_t flags) { return kHeadSizes[flags]; }

std::byte* write_head(std::byte* out, const Head& head, std::size_t payload);

// A row has its heads' flags and the first one's id. Each head then has the size of its payload in place of
// a frame's header and an id.
inline constexpr std::size_t kRowHeaderSize = kFrameHeaderSize + 8;
constexpr std::size_t size_in_row(std::uint8_t flags) { return head_size(flags) - kRowHeaderSize + 2; }
std::byte* write_in_row(std::byte* out, const Head& head, std::uint8_t flags, std::size_t payload);
void write_row_header(std::byte* out, FrameType head, std::uint8_t flags, std::uint64_t id,
                      const std::byte* end);

// Parses the head that `heads` starts with, and steps over it. The frame must have its type and flags
// already.
bool read_in_row(ConstBytes& heads, Frame& frame);

// Calls `visit` with each head of a row, until that returns false. False if it did, or a head is malformed.
// `type` is that of the heads, and is passed apart so that it can be a constant.
template <class Visit>
[[gnu::always_inline]] inline bool for_each_in_row(const Frame& row, FrameType type, Visit visit) {
  Frame head;
  head.flags = row.flags;
  head.id = row.id;
  for (ConstBytes heads = row.payload; !heads.empty(); ++head.id) {
    head.type = type;
    if (!read_in_row(heads, head) || !visit(head)) return false;
  }
  return true;
}

// What a receiver tells a sender for its congestion control.
struct Advice {
  // What a peer without the extension is taken to hold: less than the 1024 descriptors of a usual ring do.
  static constexpr std::size_t kUsualRoom = 1 << 20;

  std::uint64_t clock = 0;          // in nanoseconds
  std::uint64_t mean_rate = 0;      // of its senders that see a queue, in bytes per second; 0 if unknown
  std::uint64_t room = kUsualRoom;  // the bytes that can wait in its ring or socket
};

std::byte* write_report(std::byte* out, std::uint64_t rate);
std::byte* write_advice(std::byte* out, std::uint8_t path, const Advice& advice);
// Nothing for a body that is too short.
std::optional<std::uint64_t> read_report(ConstBytes body);
std::optional<Advice> read_advice(ConstBytes body);

// The addresses of a node's links. A link that has none in the session's family has `Ip()`.
struct Addresses {
  static constexpr std::size_t kLongest = kFrameHeaderSize + 4 + (pmd_glue::kMaxLinks * sizeof(Ip));

  [[nodiscard]] bool has(const Ip& ip) const { return std::ranges::count(all, ip) > 0; }

  std::uint32_t version = 0;
  std::array<Ip, pmd_glue::kMaxLinks> all{};
};

std::byte* write_addresses(std::byte* out, const Addresses& addresses);
std::optional<Addresses> read_addresses(ConstBytes body);

// The body of a `check`, which its `echo` repeats. Path validation uses only the token.
struct Check {
  std::uint64_t token = 0;
  std::uint64_t stamp = 0;
};
std::optional<Check> read_check(ConstBytes body);

// Consecutive packet numbers, both ends included. It has no initialisers, since each acknowledgement is
// read into an array of them.
struct PacketRange {
  std::uint64_t first;
  std::uint64_t last;
};

struct Ack {
  static constexpr std::size_t kMaxRanges = 32;
  static constexpr std::size_t size_for(std::size_t ranges) { return kFrameHeaderSize + 12 + (8 * ranges); }

  Duration delay{};                     // since the highest packet arrived
  std::uint32_t congested = 0;          // packets so far that came with an ECN congestion mark
  std::span<const PacketRange> ranges;  // ascending, apart, and at least one

  [[nodiscard]] bool covers(std::uint64_t number) const {
    return std::ranges::any_of(
        ranges, [number](PacketRange range) { return range.first <= number && number <= range.last; });
  }
};

// A range that the frame cannot express is shortened, or left out with those below it.
std::byte* write_ack(std::byte* out, const Ack& ack);

// The ranges are kept in `storage`.
std::optional<Ack> read_ack(ConstBytes body, std::span<PacketRange, Ack::kMaxRanges> storage);

}  // namespace tagwire::wire
