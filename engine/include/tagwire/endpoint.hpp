// An endpoint, as inline wrappers over the C API.
#pragma once

#include <algorithm>
#include <cstring>
#include <map>
#include <memory>
#include <new>

#include <tagwire/atomic.hpp>
#include <tagwire/buffers.hpp>
#include <tagwire/operation.hpp>

namespace tagwire::inline tw_v2 {

// Totals since the start, by name.
using Counters = std::map<std::string, std::uint64_t, std::less<>>;

namespace tw_detail {

template <class T>
using Result = std::unique_ptr<T, void (*)(void*)>;

inline Counters take_counters(tw_counter* list) {
  const Result<tw_counter> owner(list, tw_free);
  Counters counters;
  for (; list != nullptr && list->name != nullptr; ++list) counters.emplace(list->name, list->value);
  return counters;
}

}  // namespace tw_detail

struct EndpointOptions {
  std::uint16_t port = 0;                   // by default a free one
  std::uint32_t max_operations = 1U << 18;  // accepted and not yet reaped, targets and receives included
  std::uint32_t max_peers = 1U << 14;
  std::size_t unexpected_bytes = 64U << 20;  // for messages that arrive before their receive
  std::chrono::nanoseconds peer_timeout = std::chrono::seconds(10);  // of silence, with work outstanding
  std::chrono::nanoseconds idle_timeout = std::chrono::minutes(2);   // of silence, with none
  std::chrono::nanoseconds wait_timeout = std::chrono::seconds(10);  // for a peer's `wait` operation
  std::chrono::nanoseconds linger = std::chrono::seconds(1);         // in `close`
  std::optional<std::uint32_t> core{};  // counting from 0; by default the one with the fewest endpoints
  // In place of `peer_timeout`, once the peer's host has said that the peer is gone.
  std::optional<std::chrono::nanoseconds> dead_timeout{};
  std::size_t max_window = std::size_t{32} << 20;  // the most bytes in flight to one peer
  std::string_view node_key_file{};                // the key that this endpoint proves; by default its node's
  std::string_view
      allow_list_file{};      // a peer must be on this list, as well as on the node's and the daemon's
  std::uint32_t member = 0;   // its number among those that share the port
  std::uint32_t members = 1;  // up to 64; each serves some of the peers
};

// One UDP port of a node, for one thread at a time. In inline mode that is one thread at a time for the node
// and all its endpoints, unless the node is `thread_safe`. Only `peer`, `descriptor` and `prepare_wait`
// throw.
//
// The destructor cancels every operation first, so that no buffer is touched, and then closes.
// NOLINTBEGIN(readability-make-member-function-const): the calls change the endpoint behind the handle
class Endpoint {
 public:
  // Takes over an endpoint of the C API, and gives its handle for calls of that API.
  explicit Endpoint(tw_endpoint* handle) : handle_(handle) {}
  [[nodiscard]] tw_endpoint* native_handle() const { return handle_.get(); }

  [[nodiscard]] Address address() const {
    tw_address address = 0;
    tw_endpoint_get_address(native_handle(), &address);
    return tw_detail::from_c(address);
  }

  // Names the endpoint at `HOST[:PORT]`. The first operation connects.
  [[nodiscard]] Peer peer(std::string_view address) const { return Peer(Address::parse(address)); }

  // The key that it proves to its peers. There is none while its daemon is away.
  [[nodiscard]] std::optional<PublicKey> public_key() const {
    PublicKey key;
    if (tw_endpoint_get_key(native_handle(), key.data()) != TW_OK) return std::nullopt;
    return key;
  }
  // The key that a peer has proved. For the peer of a completion it outlasts the session.
  [[nodiscard]] std::optional<PublicKey> public_key(const Peer& peer) const {
    PublicKey key;
    if (tw_peer_get_key(native_handle(), tw_detail::to_c(peer), key.data()) != TW_OK) return std::nullopt;
    return key;
  }
  // While there is a session.
  [[nodiscard]] std::optional<Path> path(const Peer& peer) const {
    tw_path path{};
    path.size = sizeof path;
    if (tw_peer_get_path(native_handle(), tw_detail::to_c(peer), &path) != TW_OK) return std::nullopt;
    return Path{path.mtu, std::chrono::nanoseconds(path.round_trip_ns), path.window};
  }

  // Untagged messages match untagged receives only.
  Operation send(const Peer& peer, ConstBuffers data, const SendOptions& options = {}) {
    return post(send_work(peer, Tag{}, TW_UNTAGGED, options), data);
  }
  Operation send(const Peer& peer, Tag tag, ConstBuffers data, const SendOptions& options = {}) {
    return post(send_work(peer, tag, 0, options), data);
  }
  Operation receive(Buffers buffer, const ReceiveOptions& options = {}) {
    return post(receive_work(Tag{}, TW_UNTAGGED, options), buffer);
  }
  Operation receive(Tag tag, Buffers buffer, const ReceiveOptions& options = {}) {
    return post(receive_work(tag, 0, options), buffer);
  }

  // Packs one message after another into the buffer, until the next does not fit.
  Operation receive_many(std::span<std::byte> buffer, const ReceiveManyOptions& options = {}) {
    return post(receive_work(Tag{}, TW_UNTAGGED, options), Buffers(buffer));
  }
  Operation receive_many(Tag tag, std::span<std::byte> buffer, const ReceiveManyOptions& options = {}) {
    return post(receive_work(tag, 0, options), Buffers(buffer));
  }

  // The message that a receive would take now. `claim` also reserves it for `receive` or `discard`.
  [[nodiscard]] std::optional<Message> peek(Tag tag, const ReceiveOptions& options = {}) {
    return find_message(tw_peek, tag, options);
  }
  [[nodiscard]] std::optional<Message> claim(Tag tag, const ReceiveOptions& options = {}) {
    return find_message(tw_claim, tag, options);
  }
  Operation receive(const Message& claimed, Buffers buffer, std::uint64_t context = 0) {
    tw_work work = work_for(TW_RECEIVE_CLAIMED, claimed.peer, Tag{}, 0, context);
    work.message = claimed.handle;
    return post(work, buffer);
  }
  bool discard(const Message& claimed) { return tw_discard(native_handle(), claimed.handle) == TW_OK; }

  // Opens a buffer to one operation. Constant memory cannot be opened for writes or atomics.
  Target expose(Buffers buffer, const TargetOptions& options) {
    return open<Target>(target_work(options), buffer);
  }
  template <class Range>
    requires(std::is_convertible_v<Range, ConstBuffers> && !std::is_convertible_v<Range, Buffers>)
  Target expose(Range&& data, const TargetOptions& options) {
    return open<Target>(target_work(options), ConstBuffers(std::forward<Range>(data)));
  }

  // Opens a buffer until it is revoked, under a key that cannot be guessed.
  Region open_region(Buffers buffer, const RegionOptions& options = {}) {
    return open<Region>(region_work(options), buffer);
  }
  template <class Bytes>
    requires(std::is_convertible_v<Bytes, ConstBuffers> && !std::is_convertible_v<Bytes, Buffers>)
  Region open_region(Bytes&& data, const RegionOptions& options = {}) {
    return open<Region>(region_work(options), ConstBuffers(std::forward<Bytes>(data)));
  }

  // These use the peer's target with this tag, or its region with this key.
  Operation write(const Peer& peer, Tag tag, ConstBuffers data, const RmaOptions& options = {}) {
    return post(rma_work(TW_WRITE, peer, tag, options), data);
  }
  Operation write(const Peer& peer, Key key, ConstBuffers data, const RmaOptions& options = {}) {
    return post(rma_work(TW_WRITE, peer, key, options), data);
  }
  Operation read(const Peer& peer, Tag tag, Buffers buffer, const RmaOptions& options = {}) {
    return post(rma_work(TW_READ, peer, tag, options), buffer);
  }
  Operation read(const Peer& peer, Key key, Buffers buffer, const RmaOptions& options = {}) {
    return post(rma_work(TW_READ, peer, key, options), buffer);
  }
  Operation atomic(const Peer& peer, Tag tag, const Atomic& atomic, const RmaOptions& options = {}) {
    return post_atomic(rma_work(TW_ATOMIC, peer, tag, options), atomic);
  }
  Operation atomic(const Peer& peer, Key key, const Atomic& atomic, const RmaOptions& options = {}) {
    return post_atomic(rma_work(TW_ATOMIC, peer, key, options), atomic);
  }

  // Makes ranges of a region persistent, once this endpoint's earlier writes to it have landed.
  Operation commit(const Peer& peer, Key key, std::span<const Range> ranges,
                   const CommitOptions& options = {}) {
    static_assert(sizeof(Range) == sizeof(tw_range));
    tw_work work = work_for(TW_COMMIT, peer, key, flag(options.fence, TW_FENCE), options.context);
    work.ranges = reinterpret_cast<const tw_range*>(ranges.data());
    work.range_count = ranges.size();
    work.timeout_ns = timeout_of(options.timeout);
    return post(work, Buffers());
  }

  // Ends a claim that `more` kept open, or ends a target unused. The target completes with `code`. Its status
  // is `ok` if the code is 0 and the target was used or allows `Access::finish`, and else `declined`.
  Operation finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options = {}) {
    tw_work work = work_for(TW_FINISH, peer, tag, flag(options.wait, TW_WAIT) | flag(options.fence, TW_FENCE),
                            options.context);
    work.code = code;
    work.timeout_ns = timeout_of(options.timeout);
    return post(work, Buffers());
  }

  // True if the operation was stopped; its buffer is then never touched again. False if it is too late.
  // Either way its own completion, and no other, reports the outcome.
  bool cancel(const Operation& operation) { return tw_cancel(native_handle(), operation.handle()) == TW_OK; }
  bool revoke(const Target& target) { return cancel(target); }
  bool revoke(const Region& region) { return cancel(region); }

  // Runs the engine once, and returns how many completions it stored.
  std::size_t poll(std::span<Completion> completions) { return take_completions(tw_poll, completions); }
  // Polls until there is a completion or the time is up, and sleeps while idle.
  std::size_t wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) {
    return take_completions(tw_wait, completions, timeout.count());
  }
  // Makes one `wait` return 0, or the next. For any thread or signal handler, if the node is `interruptible`.
  bool interrupt() { return tw_interrupt(native_handle()) == TW_OK; }
  // Sends at once what is waiting for the next poll in order to share a packet.
  void flush() { tw_flush(native_handle()); }

  // For epoll: once `poll` has returned 0, this becomes readable when there is a completion. Don't read it.
  [[nodiscard]] int descriptor() {
    int descriptor = -1;
    const tw_status status = tw_endpoint_get_descriptor(native_handle(), &descriptor);
    if (status != TW_CLOSED) tw_detail::throw_unless_ok(status);
    return descriptor;
  }
  // For a program that polls often and sleeps seldom. From the first call on, `poll` no longer prepares the
  // descriptor, which takes time, and this does. False if there is a completion already.
  [[nodiscard]] bool prepare_wait() {
    const tw_status status = tw_prepare_wait(native_handle());
    if (status != TW_CLOSED && status != TW_TRY_AGAIN) tw_detail::throw_unless_ok(status);
    return status != TW_TRY_AGAIN;
  }

  // Lets transfers finish for up to `linger`, cancels the rest and tells the peers. The completions can
  // still be polled.
  void close() { tw_endpoint_close(native_handle()); }

  [[nodiscard]] Counters counters() const {
    tw_counter* list = nullptr;
    tw_endpoint_get_counters(native_handle(), &list);
    return tw_detail::take_counters(list);
  }

 private:
  static constexpr std::uint32_t flag(bool set, std::uint32_t bit) { return set ? bit : 0; }
  static constexpr std::uint32_t level_of(Level level) { return static_cast<std::uint32_t>(level) + 1; }
  // In C, 0 means no timeout. Were the second inlined, GCC 12 would warn that an empty optional is read.
  static std::int64_t timeout_of(const std::optional<std::chrono::nanoseconds>& timeout) {
    return timeout ? at_least_1_ns(timeout) : 0;
  }
  [[gnu::noinline]] static std::int64_t at_least_1_ns(
      const std::optional<std::chrono::nanoseconds>& timeout) {
    const std::int64_t count = timeout.value_or(std::chrono::nanoseconds()).count();
    return count != 0 ? count : 1;
  }

  template <class Name>
  static tw_work work_for(tw_verb verb, const Peer& peer, Name name, std::uint32_t flags,
                          std::uint64_t context) {
    tw_work work{};
    work.size = sizeof work;
    work.verb = verb;
    work.flags = flags;
    work.context = context;
    work.peer = tw_detail::to_c(peer);
    work.tag = static_cast<std::uint64_t>(name);
    return work;
  }

  static tw_work send_work(const Peer& peer, Tag tag, std::uint32_t flags, const SendOptions& options) {
    flags |= flag(options.fence, TW_FENCE) | flag(options.patient, TW_PATIENT) |
             flag(options.immediate.has_value(), TW_IMMEDIATE);
    tw_work work = work_for(TW_SEND, peer, tag, flags, options.context);
    work.level = level_of(options.level);
    work.target = options.target;
    work.immediate = options.immediate.value_or(0);
    work.timeout_ns = timeout_of(options.timeout);
    return work;
  }

  template <class Options>
  static tw_work receive_work(Tag tag, std::uint32_t flags, const Options& options) {
    constexpr bool kMany = std::is_same_v<Options, ReceiveManyOptions>;
    tw_work work = work_for(kMany ? TW_RECEIVE_MANY : TW_RECEIVE, options.peer, tag, flags, options.context);
    work.ignore = options.ignore;
    if constexpr (kMany) work.min_free = options.min_free;
    return work;
  }

  static tw_work target_work(const TargetOptions& options) {
    tw_work work = work_for(TW_EXPOSE, options.peer, options.tag.value_or(Tag{}),
                            flag(options.tag.has_value(), TW_OWN_TAG), options.context);
    work.access = static_cast<std::uint32_t>(options.access);
    work.level = level_of(options.level);
    work.timeout_ns = timeout_of(options.timeout);
    return work;
  }

  static tw_work region_work(const RegionOptions& options) {
    const std::uint32_t flags = flag(options.key.has_value(), TW_OWN_TAG) |
                                flag(options.single_use, TW_SINGLE_USE) | flag(options.report, TW_REPORT);
    tw_work work =
        work_for(TW_OPEN_REGION, options.peer, options.key.value_or(Key{}), flags, options.context);
    work.access = static_cast<std::uint32_t>(options.access);
    work.offset = options.offset;
    return work;
  }

  template <class Name>
  static tw_work rma_work(tw_verb verb, const Peer& peer, Name name, const RmaOptions& options) {
    const std::uint32_t flags = flag(std::is_same_v<Name, Key>, TW_REGION) | flag(options.more, TW_MORE) |
                                flag(options.wait, TW_WAIT) | flag(options.fence, TW_FENCE) |
                                flag(options.notice, TW_NOTICE) |
                                flag(options.immediate.has_value(), TW_IMMEDIATE);
    tw_work work = work_for(verb, peer, name, flags, options.context);
    work.level = level_of(options.level);
    work.offset = options.offset;
    work.immediate = options.immediate.value_or(0);
    work.timeout_ns = timeout_of(options.timeout);
    return work;
  }

  template <class Byte>
  Status submit(tw_work& work, const BasicBuffers<Byte>& buffers, tw_operation& made) {
    const auto segments = buffers.segments();
    if (segments.size() > 1) return submit_list(work, segments, made);
    work.buffer = segments[0].data();
    work.length = segments[0].size();
    return static_cast<Status>(tw_post(native_handle(), &work, &made));
  }

  template <class Segment>
  [[gnu::noinline]] Status submit_list(tw_work& work, std::span<const Segment> segments, tw_operation& made) {
    if (segments.size() > kMaxSegments) return Status::invalid_argument;
    std::array<iovec, kMaxSegments> list;
    std::ranges::transform(segments, list.begin(), [](Segment each) {
      return iovec{const_cast<std::byte*>(each.data()), each.size()};
    });
    work.list = list.data();
    work.list_count = segments.size();
    return static_cast<Status>(tw_post(native_handle(), &work, &made));
  }

  // `Work` is `tw_work`, or a reference to one. A copy would stall on the stores that have just filled it.
  template <class Work, class Byte>
  Operation post(Work&& work, const BasicBuffers<Byte>& buffers) {
    tw_operation made;
    const Status status = submit(work, buffers, made);
    return status == Status::ok ? Operation(made.id) : status;
  }

  Operation post_atomic(tw_work&& work, const Atomic& atomic) {
    if (atomic.compare.size() != (compares(atomic.op) ? atomic.operands.size() : 0))
      return Status::invalid_argument;
    work.atomic_op = static_cast<std::uint32_t>(atomic.op);
    work.atomic_type = static_cast<std::uint32_t>(atomic.type);
    work.operands = atomic.operands.data();
    work.compare = atomic.compare.data();
    work.operands_length = atomic.operands.size();
    return post(work, Buffers(atomic.fetched));
  }

  // `Opened` is `Target` or `Region`.
  template <class Opened, class Byte>
  Opened open(tw_work&& work, const BasicBuffers<Byte>& buffers) {
    if (std::is_const_v<Byte> && (work.access & (TW_ACCESS_WRITE | TW_ACCESS_ATOMIC)) != 0)
      return Status::invalid_argument;
    tw_operation made;
    const Status status = submit(work, buffers, made);
    using Name = std::conditional_t<std::is_same_v<Opened, Target>, Tag, Key>;
    return status == Status::ok ? Opened(made.id, Name{made.tag}) : status;
  }

  std::optional<Message> find_message(decltype(tw_peek)& find, Tag tag, const ReceiveOptions& options) {
    tw_message found{};
    found.size = sizeof found;
    if (find(native_handle(), tw_detail::to_c(options.peer), static_cast<std::uint64_t>(tag), options.ignore,
             &found) != TW_OK)
      return std::nullopt;
    return Message{tw_detail::from_c(found.peer), Tag{found.tag}, found.length,
                   found.has_immediate != 0 ? std::optional(found.immediate) : std::nullopt, found.id};
  }

  // The C call fills the caller's own array, and each record is then converted in its place.
  template <class Call, class... Timeout>
  std::size_t take_completions(Call& call, std::span<Completion> out, Timeout... timeout) {
    static_assert(sizeof(Completion) >= sizeof(tw_completion) && std::is_trivially_copyable_v<Completion>);
    std::size_t count = 0;
    call(native_handle(), reinterpret_cast<tw_completion*>(out.data()), sizeof(tw_completion), out.size(),
         &count, timeout...);
    for (std::size_t index = count; index-- > 0;) {
      tw_completion done;
      const auto* const from = reinterpret_cast<const char*>(out.data()) + (index * sizeof done);
      // Field by field, since a copy of the whole would go through memory, and stall.
      const auto load = [&](auto&... fields) {
        (std::memcpy(&fields, from + (reinterpret_cast<char*>(&fields) - reinterpret_cast<char*>(&done)),
                     sizeof fields),
         ...);
      };
      load(done.context, done.status, done.kind, done.effect, done.access, done.has_immediate,
           done.peer.address, done.peer.identity, done.tag, done.length, done.offset, done.immediate,
           done.code, done.flags);
      // An assignment would build it elsewhere first, and stall on reading that back.
      new (&out[index]) Completion(tw_detail::from_c(done));
    }
    return count;
  }

  struct Free {
    void operator()(tw_endpoint* handle) const { tw_endpoint_free(handle); }
  };
  std::unique_ptr<tw_endpoint, Free> handle_;
};
// NOLINTEND(readability-make-member-function-const)

}  // namespace tagwire::inline tw_v2
