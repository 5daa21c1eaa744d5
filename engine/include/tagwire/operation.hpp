// The vocabulary of operations: peers, tags, options and completions.
#pragma once

#include <array>
#include <chrono>
#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include <tagwire/status.hpp>

namespace tagwire::inline tw_v2 {

inline constexpr std::uint16_t kDefaultPort = TW_DEFAULT_PORT;

enum class Tag : std::uint64_t {};
enum class Key : std::uint64_t {};  // of a region

// A host and a UDP port. `ip` is an IPv4 address in host byte order. For an IPv6 address, or a host with a
// key, it is the number of an entry in this process's address table, and looks like a multicast address.
struct Address {
  std::uint32_t ip = 0;
  std::uint16_t port = 0;

  // Reads `[KEY@]HOST[:PORT]`, and may block to resolve a name. Throws `Error`.
  static Address parse(std::string_view text);
  // Gives back the entry that one `parse` holds. This is optional.
  void release() const;
  [[nodiscard]] std::string to_string() const;
  [[nodiscard]] Address with_port(std::uint16_t other) const { return {ip, other}; }
  auto operator<=>(const Address&) const = default;
};

// Whom an operation is for. A peer made from an address means whoever is there when the operation
// starts. The peer in a completion means that one run of that endpoint, so a reply to it fails with
// `peer_restarted` sooner than reach a successor. Compare `address()` or `identity()`, whichever you mean.
class Peer {
 public:
  Peer() = default;
  constexpr explicit Peer(Address address, std::uint64_t identity = 0)
      : address_(address), identity_(identity) {}

  [[nodiscard]] Address address() const { return address_; }

  // Stands for the peer's public key and incarnation, on this endpoint only. 0 when it is just an address.
  [[nodiscard]] std::uint64_t identity() const { return identity_; }

 private:
  Address address_;
  std::uint64_t identity_ = 0;
};

// Opens a target or a receive to every peer.
inline constexpr Peer kAnyPeer{Address{.ip = 0xffffffff, .port = 0xffff}};

using PublicKey = std::array<std::uint8_t, 32>;

// From and to the text that `tagwire keygen --public` prints. The first throws `Error`.
inline PublicKey parse_key(std::string_view text) {
  PublicKey key{};
  tw_detail::throw_unless_ok(tw_key_parse(std::string(text).c_str(), key.data()));
  return key;
}
inline std::string format_key(const PublicKey& key) {
  std::array<char, TW_KEY_TEXT_SIZE> text{};
  tw_key_format(key.data(), text.data(), text.size());
  return text.data();
}

// What the engine has measured on the way to a peer.
struct Path {
  std::uint32_t mtu = 0;  // the smaller of the two routes', or less if the path drops large packets
  std::chrono::nanoseconds round_trip{};
  std::uint64_t window = 0;  // bytes that may be in flight
};

// What a successful completion promises. Each level includes those before it.
enum class Level : std::uint8_t {
  reusable,    // the source buffer will not be read again
  received,    // the peer's engine has all of it
  visible,     // it is in the destination buffer; for a send, a receive has matched it
  persistent,  // it survives a power cut; `not_supported` for ordinary memory
};

enum class Access : std::uint8_t {
  read = TW_ACCESS_READ,
  write = TW_ACCESS_WRITE,
  read_write = read | write,
  atomic = TW_ACCESS_ATOMIC,
  all = read_write | atomic,
  finish = TW_ACCESS_FINISH,  // targets only: `finish` with code 0 is a success even if no data has moved
};
constexpr Access operator|(Access a, Access b) {
  return static_cast<Access>(static_cast<std::uint8_t>(a) | static_cast<std::uint8_t>(b));
}

struct SendOptions {
  Level level = Level::received;
  bool fence = false;    // hold this and later operations until the earlier ones to the peer have ended
  bool patient = false;  // its acknowledgement may wait up to 100 us to share a packet
  std::optional<std::uint64_t> immediate{};
  std::uint64_t context = 0;                          // comes back in the completion
  std::optional<std::chrono::nanoseconds> timeout{};  // after this long it ends as `expired`
  std::uint64_t target = 0;  // the `handle` of a target, which ends with the send's status if the send fails
};

struct ReceiveOptions {
  Peer peer = kAnyPeer;
  std::uint64_t ignore = 0;  // tag bits that need not match
  std::uint64_t context = 0;
};

struct ReceiveManyOptions {
  Peer peer = kAnyPeer;
  std::uint64_t ignore = 0;
  std::uint64_t min_free = 0;  // release the buffer as soon as less than this is left
  std::uint64_t context = 0;
};

struct TargetOptions {
  Peer peer{};  // required: one peer, or `kAnyPeer`
  Access access = Access::read;
  std::optional<std::chrono::nanoseconds> timeout{};
  Level level = Level::visible;  // how far the data must have got before the target completes
  std::optional<Tag> tag{};      // below 2^63; by default a new one that is never used again
  std::uint64_t context = 0;
};

struct RegionOptions {
  Peer peer = kAnyPeer;  // that has the key
  Access access = Access::read;
  bool single_use = false;
  bool report = false;       // report every operation as an `access`, and not only those with immediate data
  std::optional<Key> key{};  // by default one that cannot be guessed
  std::uint64_t context = 0;
  std::uint64_t offset = 0;  // that peers give for its first byte
};

// `more` and `wait` are for targets only.
struct RmaOptions {
  std::uint64_t offset = 0;  // into the target or region
  Level level = Level::visible;
  bool more = false;  // keep the claim for further operations, up to one without it or a `finish`
  bool wait = false;  // if no target has the tag yet, wait for one
  bool fence = false;
  bool notice = false;  // for a `persistent` write: a completion of kind `notice` as soon as it is visible
  std::optional<std::uint64_t> immediate{};
  std::uint64_t context = 0;
  std::optional<std::chrono::nanoseconds> timeout{};
};

struct FinishOptions {
  bool wait = false;
  bool fence = false;
  std::uint64_t context = 0;
  std::optional<std::chrono::nanoseconds> timeout{};
};

struct Range {
  std::uint64_t offset = 0;
  std::uint64_t length = 0;
};
inline constexpr std::size_t kMaxCommitRanges = TW_MAX_COMMIT_RANGES;

struct CommitOptions {
  bool fence = false;
  std::uint64_t context = 0;
  std::optional<std::chrono::nanoseconds> timeout{};
};

// What a call that posts work returns. When it is true, exactly one completion follows.
class [[nodiscard]] Operation {
 public:
  Operation() = default;
  Operation(Status refusal) : status_(refusal) {}
  explicit Operation(std::uint64_t handle) : handle_(handle), status_(Status::ok) {}

  explicit operator bool() const { return status_ == Status::ok; }
  [[nodiscard]] Status status() const { return status_; }
  [[nodiscard]] std::uint64_t handle() const { return handle_; }

 private:
  std::uint64_t handle_ = 0;
  Status status_ = Status::invalid_argument;
};

// An exposed buffer.
class [[nodiscard]] Target : public Operation {
 public:
  Target() = default;
  Target(Status refusal) : Operation(refusal) {}
  Target(std::uint64_t handle, Tag tag) : Operation(handle), tag_(tag) {}

  // What the peer must name to use the buffer.
  [[nodiscard]] Tag tag() const { return tag_; }

 private:
  Tag tag_{};
};

// A buffer that is open to those who have its key.
class [[nodiscard]] Region : public Operation {
 public:
  Region() = default;
  Region(Status refusal) : Operation(refusal) {}
  Region(std::uint64_t handle, Key key) : Operation(handle), key_(key) {}

  [[nodiscard]] Key key() const { return key_; }

 private:
  Key key_{};
};

// A message that has arrived and that no receive has matched.
struct Message {
  Peer peer{};
  Tag tag{};
  std::uint64_t length = 0;
  std::optional<std::uint64_t> immediate{};
  std::uint64_t handle = 0;  // set by `claim`
};

enum class Kind : std::uint8_t {
  send,
  receive,
  release,  // the last completion of a `receive_many`, after a `receive` for each of its messages
  write,
  read,
  atomic,
  commit,
  finish,
  notice,  // a write that asked for it is visible, and its own completion is still to come
  target,
  region,  // it has ended
  access,  // a peer's operation on a region, if it had immediate data or the region reports all
  daemon,  // for a node that reattaches: the daemon is lost, or with `ok` is back
};

// How much of an operation took place.
enum class Effect : std::uint8_t {
  none,      // surely nothing
  possible,  // none, some or all of it
  complete,
};

struct Completion {
  std::uint64_t context = 0;
  Kind kind = Kind::send;
  Status status = Status::ok;
  Effect effect = Effect::none;
  Access access{};         // of a target, a single-use region or an `access`: what the peer did
  std::uint32_t code = 0;  // of a target: what the peer passed to `finish`
  Peer peer{};
  Tag tag{};                 // or a region's key
  std::uint64_t length = 0;  // bytes moved; for `truncated`, the length of the whole message
  std::uint64_t offset = 0;  // in a target, the lowest that was used; in a `receive_many`, the message's
  std::optional<std::uint64_t> immediate{};
  bool last = true;  // the operation has ended, and its buffer is yours again
};

namespace tw_detail {

inline tw_address to_c(Address address) { return TW_ADDRESS_IPV4(address.ip, address.port); }
inline tw_peer to_c(const Peer& peer) { return {to_c(peer.address()), peer.identity()}; }
inline Address from_c(tw_address address) {
  return {static_cast<std::uint32_t>(address >> 16), static_cast<std::uint16_t>(address)};
}
inline Peer from_c(tw_peer peer) { return Peer(from_c(peer.address), peer.identity); }
inline Completion from_c(const tw_completion& done) {
  return {done.context,
          static_cast<Kind>(done.kind),
          static_cast<Status>(done.status),
          static_cast<Effect>(done.effect),
          static_cast<Access>(done.access),
          done.code,
          from_c(done.peer),
          Tag{done.tag},
          done.length,
          done.offset,
          done.has_immediate != 0 ? std::optional(done.immediate) : std::nullopt,
          (done.flags & TW_LAST) != 0};
}

}  // namespace tw_detail

inline Address Address::parse(std::string_view text) {
  tw_address address = 0;
  tw_detail::throw_unless_ok(tw_address_parse(std::string(text).c_str(), &address));
  return tw_detail::from_c(address);
}

inline void Address::release() const { tw_address_release(tw_detail::to_c(*this)); }

inline std::string Address::to_string() const {
  std::array<char, TW_ADDRESS_TEXT_SIZE> text{};
  tw_address_format(tw_detail::to_c(*this), text.data(), text.size());
  return text.data();
}

}  // namespace tagwire::inline tw_v2
