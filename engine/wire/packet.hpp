// The packet header and the handshake's parameters. docs/protocol.md is the specification.
#pragma once

#include <optional>

#include "engine/wire/bytes.hpp"

namespace tagwire::wire {

inline constexpr std::uint8_t kVersion = 1;
inline constexpr std::size_t kHeaderSize = 16;
inline constexpr std::size_t kAuthTagSize = 16;

inline constexpr std::size_t kMaxMtu = 9000;
// UDP payloads: those of IPv4 packets of 576 and 9000 bytes.
inline constexpr std::size_t kMinDatagram = 548;
inline constexpr std::size_t kMaxDatagram = 8972;

// An `initiate` is padded to this, so that no answer to it is larger than it is.
inline constexpr std::size_t kInitiateSize = 192;

// Every peer takes this many sends and this many RMA operations, so they can be posted before it has
// said how many it really takes.
inline constexpr std::uint32_t kMinRequests = 1024;

// Chosen at random by the side that receives it. 48 bits, and never 0.
enum class SessionId : std::uint64_t {};
inline constexpr std::uint64_t kSessionIdMask = (std::uint64_t{1} << 48) - 1;

enum class PacketType : std::uint8_t {
  initiate = 1,
  respond = 2,
  confirm = 3,
  data = 4,
  reject = 5,
  detour = 6,  // an `initiate` from a spare port, and then the port to answer
};

// In the flags of `initiate`, above the version.
inline constexpr std::uint8_t kNoSecurity = 0x80;

// A data packet's flags.
inline constexpr std::uint8_t kAckNow = 0x01;
inline constexpr std::uint8_t kUnanswered = 0x02;
inline constexpr std::uint8_t kFromSparePort = 0x04;
inline constexpr std::uint8_t kBulk = 0x08;

// The top bits of a data packet's number are those of its path, so no two paths share a nonce.
inline constexpr std::size_t kMaxPaths = 8;
inline constexpr unsigned kPathShift = 61;
constexpr std::size_t path_of(std::uint64_t number) { return number >> kPathShift; }

// A bulk packet has the header of its one frame as associated data too, so the cipher can read the payload
// straight from its owner's memory.
inline constexpr std::size_t kBulkHeaderSize = kHeaderSize + 20;
inline constexpr std::size_t kBulkOverhead = kBulkHeaderSize + kAuthTagSize;

// A reject packet's flags. It is not authenticated, so it is only ever a hint.
enum class Rejection : std::uint8_t {
  unknown_session = 1,
  wrong_key = 2,
  version = 3,
  busy = 4,
  wrong_security = 5,
  not_allowed = 6,
  cookie = 7,
  wait = 8,
};

struct Header {
  PacketType type{};
  std::uint8_t flags = 0;  // in `initiate`, the version
  SessionId session{};
  std::uint64_t number = 0;  // the packet number in `data`, and the cookie in `initiate`
};

inline void write_header(std::byte* out, const Header& header) {
  put<std::uint64_t>(out, static_cast<std::uint64_t>(header.type) | (std::uint64_t{header.flags} << 8) |
                              (static_cast<std::uint64_t>(header.session) << 16));
  put<std::uint64_t>(out, header.number);
}

inline std::optional<Header> read_header(ConstBytes packet) {
  if (packet.size() < kHeaderSize) return std::nullopt;
  const std::byte* in = packet.data();
  const auto word = take<std::uint64_t>(in);
  return Header{.type = static_cast<PacketType>(word & 0xff),
                .flags = static_cast<std::uint8_t>(word >> 8),
                .session = SessionId{word >> 16},
                .number = take<std::uint64_t>(in)};
}

inline Bytes room_for_frames(Bytes packet) {
  return packet.subspan(kHeaderSize, packet.size() - kHeaderSize - kAuthTagSize);
}

// Of a data packet that has been authenticated.
inline ConstBytes frames_of(ConstBytes packet) {
  return packet.subspan(kHeaderSize, packet.size() - kHeaderSize - kAuthTagSize);
}

// What each side tells the other, under the handshake's cipher.
struct Parameters {
  static constexpr std::size_t kSize = 44;

  SessionId session{};
  SessionId current_session{};  // the sender's id of a session that this one would replace, or 0
  std::uint64_t incarnation = 0;
  std::uint64_t features = 0;
  std::uint32_t max_datagram = 0;
  std::uint32_t max_requests = 0;
  std::uint32_t max_eager = 0;
};

std::array<std::byte, Parameters::kSize> write_parameters(const Parameters& parameters);

// Bytes past the known fields belong to later versions, and are ignored.
std::optional<Parameters> read_parameters(ConstBytes payload);

}  // namespace tagwire::wire
