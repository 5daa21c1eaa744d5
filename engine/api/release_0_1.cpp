// The C++ symbols of release 0.1, for the programs that were linked against it. This file is frozen.
//
// Those programs pass the structs below across the library's boundary, so no field may change. They are that
// release's declarations without their inline parts, and must not meet today's C++ headers, which use the
// same names. Each function is a call of the C API.
#include <tagwire/tagwire.h>

#include <array>
#include <chrono>
#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

// NOLINTBEGIN(readability-make-member-function-const,performance-unnecessary-value-param): the signatures are
// fixed
namespace tagwire {

// clang-format off
enum class Status : std::uint8_t {
  ok, try_again, invalid_argument, not_supported, closed, cancelled, truncated, no_target, access_denied,
  out_of_bounds, overloaded, revoked, expired, declined, aborted, flush_failed, unreachable, wrong_key,
  wrong_security, not_allowed, incompatible, peer_lost, peer_restarted, peer_closed, protocol_error, daemon_lost,
};
enum class Tag : std::uint64_t {};
enum class Key : std::uint64_t {};
enum class Level : std::uint8_t { reusable, received, visible, persistent };
enum class Access : std::uint8_t { read = 1, write = 2, read_write = 3, atomic = 4, all = 7 };
enum class Kind : std::uint8_t {
  send, receive, release, write, read, atomic, commit, finish, notice, target, region, access,
};
enum class Effect : std::uint8_t { none, possible, complete };
enum class AtomicOp : std::uint8_t { add, swap, compare_swap, min, max, bit_and, bit_or, bit_xor };
enum class NumberType : std::uint8_t { i8, u8, i16, u16, i32, u32, i64, u64, f32, f64 };
enum class Security : std::uint8_t { gcm, none };

using PublicKey = std::array<std::uint8_t, 32>;
using Counters = std::map<std::string, std::uint64_t, std::less<>>;

struct Address {
  std::uint32_t ip; std::uint16_t port;
  TW_API static Address parse(std::string_view text);
  [[nodiscard]] TW_API std::string to_string() const;
};
class Peer { public: Address address_; std::uint64_t identity_; };
class Operation { public: std::uint64_t handle_ = 0; Status status_ = Status::invalid_argument; };
class Target : public Operation { public: Tag tag_{}; };
class Region : public Operation { public: Key key_{}; };
template <class Byte>
class BasicBuffers {
 public:
  using Segment = std::span<Byte>;
  Segment single_; std::span<const Segment> list_;
};
using ConstBuffers = BasicBuffers<const std::byte>;
using Buffers = BasicBuffers<std::byte>;

struct Path { std::uint32_t mtu; std::chrono::nanoseconds round_trip; std::uint64_t window; };
struct Range { std::uint64_t offset; std::uint64_t length; };
struct Atomic {
  AtomicOp op; NumberType type; std::span<const std::byte> operands; std::span<const std::byte> compare;
  std::span<std::byte> fetched;
};
struct SendOptions {
  Level level; bool fence; bool patient; std::optional<std::uint64_t> immediate; std::uint64_t context;
};
struct ReceiveOptions { Peer peer; std::uint64_t ignore; std::uint64_t context; };
struct ReceiveManyOptions { Peer peer; std::uint64_t ignore; std::uint64_t min_free; std::uint64_t context; };
struct TargetOptions {
  Peer peer; Access access; std::optional<std::chrono::nanoseconds> timeout; Level level; std::optional<Tag> tag;
  std::uint64_t context;
};
struct RegionOptions {
  Peer peer; Access access; bool single_use; bool report; std::optional<Key> key; std::uint64_t context;
};
struct RmaOptions {
  std::uint64_t offset; Level level; bool more; bool wait; bool fence; bool notice;
  std::optional<std::uint64_t> immediate; std::uint64_t context;
};
struct FinishOptions { bool wait; bool fence; std::uint64_t context; };
struct CommitOptions { bool fence; std::uint64_t context; };
struct Message {
  Peer peer; Tag tag; std::uint64_t length; std::optional<std::uint64_t> immediate; std::uint64_t handle;
};
struct Completion {
  std::uint64_t context; Kind kind; Status status; Effect effect; Access access; std::uint32_t code; Peer peer;
  Tag tag; std::uint64_t length; std::uint64_t offset; std::optional<std::uint64_t> immediate;
};
struct NodeOptions {
  std::string link; std::string address; std::string key_file; std::uint32_t mtu; std::optional<Security> security;
  std::string node_key_file; std::string allow_list_file; std::uint32_t dscp; std::string gateway;
  std::uint32_t vlan; std::vector<int> cores; bool spin; std::string metrics;
};
struct NodeInfo {
  std::string link; std::string cipher; std::uint32_t ip; std::uint32_t mtu; PublicKey public_key;
  std::string daemon_link; std::uint32_t cores; bool up; bool interrupts; std::string steering;
  std::string steering_reason;
};
struct EndpointOptions {
  std::uint16_t port; std::uint32_t max_operations; std::uint32_t max_peers; std::size_t unexpected_bytes;
  std::chrono::nanoseconds peer_timeout; std::chrono::nanoseconds idle_timeout;
  std::chrono::nanoseconds wait_timeout; std::chrono::nanoseconds linger; std::optional<std::uint32_t> core;
};
class SharedBuffer { public: std::shared_ptr<void> memory_; std::span<std::byte> bytes_; };
class MappedFile { public: std::shared_ptr<void> mapping_; std::span<std::byte> bytes_; };
// clang-format on

TW_API std::string_view name(Status status) { return tw_status_name(static_cast<tw_status>(status)); }
TW_API std::string_view describe(Status status) { return tw_status_text(static_cast<tw_status>(status)); }

class TW_API Error : public std::runtime_error {
 public:
  enum class Kind : std::uint8_t { configuration, system };
  Error(Kind kind, const std::string& message);

 private:
  [[maybe_unused]] Kind kind_;
};

// Programs only hold pointers to these two, which are really the C API's handles.
namespace host {
class NodeHost;
class EndpointHost;
}  // namespace host

class TW_API Endpoint {
 public:
  explicit Endpoint(std::shared_ptr<host::EndpointHost> endpoint);
  Endpoint(Endpoint&&) noexcept;
  Endpoint& operator=(Endpoint&&) noexcept;
  ~Endpoint();

  [[nodiscard]] Address address() const;
  [[nodiscard]] Peer peer(std::string_view address) const;
  [[nodiscard]] std::optional<PublicKey> public_key(const Peer& peer) const;
  [[nodiscard]] std::optional<Path> path(const Peer& peer) const;
  Operation send(const Peer& peer, ConstBuffers data, const SendOptions& options);
  Operation send(const Peer& peer, Tag tag, ConstBuffers data, const SendOptions& options);
  Operation receive(Buffers buffer, const ReceiveOptions& options);
  Operation receive(Tag tag, Buffers buffer, const ReceiveOptions& options);
  Operation receive_many(std::span<std::byte> buffer, const ReceiveManyOptions& options);
  Operation receive_many(Tag tag, std::span<std::byte> buffer, const ReceiveManyOptions& options);
  std::optional<Message> peek(Tag tag, const ReceiveOptions& options);
  std::optional<Message> claim(Tag tag, const ReceiveOptions& options);
  Operation receive(const Message& claimed, Buffers buffer, std::uint64_t context);
  bool discard(const Message& claimed);
  Target expose(Buffers buffer, const TargetOptions& options);
  Target expose_constant(ConstBuffers data, const TargetOptions& options);
  Region open_region(Buffers buffer, const RegionOptions& options);
  Region open_constant_region(ConstBuffers data, const RegionOptions& options);
  Operation write(const Peer& peer, Tag tag, ConstBuffers data, const RmaOptions& options);
  Operation write(const Peer& peer, Key key, ConstBuffers data, const RmaOptions& options);
  Operation read(const Peer& peer, Tag tag, Buffers buffer, const RmaOptions& options);
  Operation read(const Peer& peer, Key key, Buffers buffer, const RmaOptions& options);
  Operation atomic(const Peer& peer, Tag tag, const Atomic& atomic, const RmaOptions& options);
  Operation atomic(const Peer& peer, Key key, const Atomic& atomic, const RmaOptions& options);
  Operation commit(const Peer& peer, Key key, std::span<const Range> ranges, const CommitOptions& options);
  Operation finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options);
  bool cancel(const Operation& operation);
  std::size_t poll(std::span<Completion> completions);
  void flush();
  std::size_t wait(std::span<Completion> completions, std::chrono::nanoseconds timeout);
  int descriptor();
  bool prepare_wait();
  void close();
  [[nodiscard]] Counters counters() const;

  std::shared_ptr<host::EndpointHost> endpoint_;
};

class TW_API Node {
 public:
  static Node open(const NodeOptions& options);
  Endpoint endpoint(const EndpointOptions& options);
  SharedBuffer allocate(std::size_t size);
  MappedFile map_file(const std::string& path, std::uint64_t size);
  MappedFile adopt_mapping(std::span<std::byte> bytes);
  [[nodiscard]] NodeInfo info() const;
  [[nodiscard]] std::string metrics() const;
  [[nodiscard]] Counters counters() const;

  std::shared_ptr<host::NodeHost> node_;
};

namespace {

tw_endpoint* handle_of(const Endpoint* endpoint) {
  return reinterpret_cast<tw_endpoint*>(endpoint->endpoint_.get());
}
tw_node* handle_of(const Node* node) { return reinterpret_cast<tw_node*>(node->node_.get()); }

template <class Opaque, class Handle>
std::shared_ptr<Opaque> own(Handle* handle, void (*free)(Handle*)) {
  return std::reinterpret_pointer_cast<Opaque>(std::shared_ptr<Handle>(handle, free));
}

template <class Result>
using Freed = std::unique_ptr<Result, void (*)(void*)>;

void require(tw_status status) {
  if (status != TW_OK)
    throw Error(status == TW_SYSTEM_ERROR ? Error::Kind::system : Error::Kind::configuration,
                tw_last_error());
}

std::string printable(const std::string& text) {
  std::string result(tw_printable(text.data(), text.size(), nullptr, 0), '\0');
  tw_printable(text.data(), text.size(), result.data(), result.size() + 1);
  return result;
}

tw_peer to_c(const Peer& peer) {
  return {TW_ADDRESS_IPV4(peer.address_.ip, peer.address_.port), peer.identity_};
}
Address from_c(tw_address address) {
  return {static_cast<std::uint32_t>(address >> 16), static_cast<std::uint16_t>(address)};
}
Peer from_c(tw_peer peer) { return {from_c(peer.address), peer.identity}; }
std::optional<std::uint64_t> value_if(std::uint32_t present, std::uint64_t value) {
  return present != 0 ? std::optional(value) : std::nullopt;
}
std::uint32_t flag(bool set, std::uint32_t bit) { return set ? bit : 0; }
std::uint32_t level_of(Level level) { return static_cast<std::uint32_t>(level) + 1; }

Counters take_counters(tw_counter* list) {
  const Freed<tw_counter> owner(list, tw_free);
  Counters counters;
  for (; list != nullptr && list->name != nullptr; ++list) counters.emplace(list->name, list->value);
  return counters;
}

template <class Result>
Result take_memory(tw_memory* memory) {
  return {own<void>(memory, tw_memory_free),
          {static_cast<std::byte*>(tw_memory_data(memory)), tw_memory_length(memory)}};
}

template <class Name>
tw_work work_for(tw_verb verb, const Peer& peer, Name name, std::uint32_t flags, std::uint64_t context) {
  return {.size = sizeof(tw_work),
          .verb = verb,
          .flags = flags,
          .context = context,
          .peer = to_c(peer),
          .tag = static_cast<std::uint64_t>(name)};
}

tw_work send_work(const Peer& peer, Tag tag, std::uint32_t flags, const SendOptions& options) {
  flags |= flag(options.fence, TW_FENCE) | flag(options.patient, TW_PATIENT) |
           flag(options.immediate.has_value(), TW_IMMEDIATE);
  tw_work work = work_for(TW_SEND, peer, tag, flags, options.context);
  work.level = level_of(options.level);
  work.immediate = options.immediate.value_or(0);
  return work;
}

template <class Options>
tw_work receive_work(Tag tag, std::uint32_t flags, const Options& options) {
  constexpr bool kMany = std::is_same_v<Options, ReceiveManyOptions>;
  tw_work work = work_for(kMany ? TW_RECEIVE_MANY : TW_RECEIVE, options.peer, tag, flags, options.context);
  work.ignore = options.ignore;
  if constexpr (kMany) work.min_free = options.min_free;
  return work;
}

template <class Name>
tw_work rma_work(tw_verb verb, const Peer& peer, Name name, const RmaOptions& options) {
  const std::uint32_t flags = flag(std::is_same_v<Name, Key>, TW_REGION) | flag(options.more, TW_MORE) |
                              flag(options.wait, TW_WAIT) | flag(options.fence, TW_FENCE) |
                              flag(options.notice, TW_NOTICE) |
                              flag(options.immediate.has_value(), TW_IMMEDIATE);
  tw_work work = work_for(verb, peer, name, flags, options.context);
  work.level = level_of(options.level);
  work.offset = options.offset;
  work.immediate = options.immediate.value_or(0);
  return work;
}

// A span is laid out as an iovec. `name` gets the tag or key of a target or region.
template <class Byte>
Operation post(const Endpoint* endpoint, tw_work work, const BasicBuffers<Byte>& buffers,
               std::uint64_t* name = nullptr) {
  if (buffers.list_.size() > 1) {
    work.list = reinterpret_cast<const iovec*>(buffers.list_.data());
    work.list_count = buffers.list_.size();
  } else {
    const std::span<Byte> only = buffers.list_.empty() ? buffers.single_ : buffers.list_[0];
    work.buffer = only.data();
    work.length = only.size();
  }
  if (std::is_const_v<Byte> && (work.access & ~std::uint32_t{TW_ACCESS_READ}) != 0) return {};
  tw_operation made{};
  const tw_status status = tw_post(handle_of(endpoint), &work, &made);
  if (name != nullptr) *name = made.tag;
  return {made.id, static_cast<Status>(status)};
}

Operation post_atomic(const Endpoint* endpoint, tw_work work, const Atomic& atomic) {
  if (atomic.compare.size() != (atomic.op == AtomicOp::compare_swap ? atomic.operands.size() : 0)) return {};
  work.atomic_op = static_cast<std::uint32_t>(atomic.op);
  work.atomic_type = static_cast<std::uint32_t>(atomic.type);
  work.operands = atomic.operands.data();
  work.compare = atomic.compare.data();
  work.operands_length = atomic.operands.size();
  return post(endpoint, work, Buffers{atomic.fetched});
}

template <class Byte>
Target post_target(const Endpoint* endpoint, const BasicBuffers<Byte>& buffers,
                   const TargetOptions& options) {
  tw_work work = work_for(TW_EXPOSE, options.peer, options.tag.value_or(Tag{}),
                          flag(options.tag.has_value(), TW_OWN_TAG), options.context);
  work.access = static_cast<std::uint32_t>(options.access);
  work.level = level_of(options.level);
  if (options.timeout) work.timeout_ns = options.timeout->count() != 0 ? options.timeout->count() : 1;
  std::uint64_t tag = 0;
  return {post(endpoint, work, buffers, &tag), Tag{tag}};
}

template <class Byte>
Region post_region(const Endpoint* endpoint, const BasicBuffers<Byte>& buffers,
                   const RegionOptions& options) {
  const std::uint32_t flags = flag(options.key.has_value(), TW_OWN_TAG) |
                              flag(options.single_use, TW_SINGLE_USE) | flag(options.report, TW_REPORT);
  tw_work work = work_for(TW_OPEN_REGION, options.peer, options.key.value_or(Key{}), flags, options.context);
  work.access = static_cast<std::uint32_t>(options.access);
  std::uint64_t key = 0;
  return {post(endpoint, work, buffers, &key), Key{key}};
}

std::optional<Message> find_message(decltype(tw_peek)& find, const Endpoint* endpoint, Tag tag,
                                    const ReceiveOptions& options) {
  tw_message found{.size = sizeof found};
  if (find(handle_of(endpoint), to_c(options.peer), static_cast<std::uint64_t>(tag), options.ignore,
           &found) != TW_OK)
    return std::nullopt;
  return Message{from_c(found.peer), Tag{found.tag}, found.length,
                 value_if(found.has_immediate, found.immediate), found.id};
}

// Each record is filled with the first release's `tw_completion`, and then converted in its place.
template <class Call, class... Timeout>
std::size_t take_completions(Call& call, const Endpoint* endpoint, std::span<Completion> out,
                             Timeout... timeout) {
  std::size_t count = 0;
  call(handle_of(endpoint), reinterpret_cast<tw_completion*>(out.data()), sizeof(Completion), out.size(),
       &count, timeout...);
  for (Completion& each : out.first(count)) {
    tw_completion done;
    std::memcpy(&done, &each, sizeof each);
    each = {done.context,
            static_cast<Kind>(done.kind),
            static_cast<Status>(done.status),
            static_cast<Effect>(done.effect),
            static_cast<Access>(done.access),
            done.code,
            from_c(done.peer),
            Tag{done.tag},
            done.length,
            done.offset,
            value_if(done.has_immediate, done.immediate)};
  }
  return count;
}

}  // namespace

Error::Error(Kind kind, const std::string& message) : std::runtime_error(printable(message)), kind_(kind) {}

Address Address::parse(std::string_view text) {
  tw_address address = 0;
  require(tw_address_parse(std::string(text).c_str(), &address));
  return from_c(address);
}
std::string Address::to_string() const {
  std::array<char, TW_ADDRESS_TEXT_SIZE> text{};
  tw_address_format(TW_ADDRESS_IPV4(ip, port), text.data(), text.size());
  return text.data();
}

Endpoint::Endpoint(std::shared_ptr<host::EndpointHost> endpoint) : endpoint_(std::move(endpoint)) {}
Endpoint::Endpoint(Endpoint&&) noexcept = default;
Endpoint& Endpoint::operator=(Endpoint&&) noexcept = default;
Endpoint::~Endpoint() = default;

Address Endpoint::address() const {
  tw_address address = 0;
  tw_endpoint_get_address(handle_of(this), &address);
  return from_c(address);
}
Peer Endpoint::peer(std::string_view address) const { return {Address::parse(address), 0}; }
std::optional<PublicKey> Endpoint::public_key(const Peer& peer) const {
  PublicKey key;
  return tw_peer_get_key(handle_of(this), to_c(peer), key.data()) == TW_OK ? std::optional(key)
                                                                           : std::nullopt;
}
std::optional<Path> Endpoint::path(const Peer& peer) const {
  tw_path path{.size = sizeof path};
  if (tw_peer_get_path(handle_of(this), to_c(peer), &path) != TW_OK) return std::nullopt;
  return Path{path.mtu, std::chrono::nanoseconds(path.round_trip_ns), path.window};
}

Operation Endpoint::send(const Peer& peer, ConstBuffers data, const SendOptions& options) {
  return post(this, send_work(peer, Tag{}, TW_UNTAGGED, options), data);
}
Operation Endpoint::send(const Peer& peer, Tag tag, ConstBuffers data, const SendOptions& options) {
  return post(this, send_work(peer, tag, 0, options), data);
}
Operation Endpoint::receive(Buffers buffer, const ReceiveOptions& options) {
  return post(this, receive_work(Tag{}, TW_UNTAGGED, options), buffer);
}
Operation Endpoint::receive(Tag tag, Buffers buffer, const ReceiveOptions& options) {
  return post(this, receive_work(tag, 0, options), buffer);
}
Operation Endpoint::receive_many(std::span<std::byte> buffer, const ReceiveManyOptions& options) {
  return post(this, receive_work(Tag{}, TW_UNTAGGED, options), Buffers{buffer});
}
Operation Endpoint::receive_many(Tag tag, std::span<std::byte> buffer, const ReceiveManyOptions& options) {
  return post(this, receive_work(tag, 0, options), Buffers{buffer});
}
Operation Endpoint::receive(const Message& claimed, Buffers buffer, std::uint64_t context) {
  tw_work work = work_for(TW_RECEIVE_CLAIMED, claimed.peer, Tag{}, 0, context);
  work.message = claimed.handle;
  return post(this, work, buffer);
}
std::optional<Message> Endpoint::peek(Tag tag, const ReceiveOptions& options) {
  return find_message(tw_peek, this, tag, options);
}
std::optional<Message> Endpoint::claim(Tag tag, const ReceiveOptions& options) {
  return find_message(tw_claim, this, tag, options);
}
bool Endpoint::discard(const Message& claimed) {
  return tw_discard(handle_of(this), claimed.handle) == TW_OK;
}
Target Endpoint::expose(Buffers buffer, const TargetOptions& options) {
  return post_target(this, buffer, options);
}
Target Endpoint::expose_constant(ConstBuffers data, const TargetOptions& options) {
  return post_target(this, data, options);
}
Region Endpoint::open_region(Buffers buffer, const RegionOptions& options) {
  return post_region(this, buffer, options);
}
Region Endpoint::open_constant_region(ConstBuffers data, const RegionOptions& options) {
  return post_region(this, data, options);
}
Operation Endpoint::write(const Peer& peer, Tag tag, ConstBuffers data, const RmaOptions& options) {
  return post(this, rma_work(TW_WRITE, peer, tag, options), data);
}
Operation Endpoint::write(const Peer& peer, Key key, ConstBuffers data, const RmaOptions& options) {
  return post(this, rma_work(TW_WRITE, peer, key, options), data);
}
Operation Endpoint::read(const Peer& peer, Tag tag, Buffers buffer, const RmaOptions& options) {
  return post(this, rma_work(TW_READ, peer, tag, options), buffer);
}
Operation Endpoint::read(const Peer& peer, Key key, Buffers buffer, const RmaOptions& options) {
  return post(this, rma_work(TW_READ, peer, key, options), buffer);
}
Operation Endpoint::atomic(const Peer& peer, Tag tag, const Atomic& atomic, const RmaOptions& options) {
  return post_atomic(this, rma_work(TW_ATOMIC, peer, tag, options), atomic);
}
Operation Endpoint::atomic(const Peer& peer, Key key, const Atomic& atomic, const RmaOptions& options) {
  return post_atomic(this, rma_work(TW_ATOMIC, peer, key, options), atomic);
}
Operation Endpoint::commit(const Peer& peer, Key key, std::span<const Range> ranges,
                           const CommitOptions& options) {
  tw_work work = work_for(TW_COMMIT, peer, key, flag(options.fence, TW_FENCE), options.context);
  work.ranges = reinterpret_cast<const tw_range*>(ranges.data());
  work.range_count = ranges.size();
  return post(this, work, Buffers());
}
Operation Endpoint::finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) {
  tw_work work = work_for(TW_FINISH, peer, tag, flag(options.wait, TW_WAIT) | flag(options.fence, TW_FENCE),
                          options.context);
  work.code = code;
  return post(this, work, Buffers());
}
bool Endpoint::cancel(const Operation& operation) {
  return tw_cancel(handle_of(this), operation.handle_) == TW_OK;
}

std::size_t Endpoint::poll(std::span<Completion> completions) {
  return take_completions(tw_poll, this, completions);
}
std::size_t Endpoint::wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) {
  return take_completions(tw_wait, this, completions, timeout.count());
}
void Endpoint::flush() { tw_flush(handle_of(this)); }
int Endpoint::descriptor() {
  int descriptor = -1;
  if (const tw_status status = tw_endpoint_get_descriptor(handle_of(this), &descriptor); status != TW_CLOSED)
    require(status);
  return descriptor;
}
bool Endpoint::prepare_wait() {
  const tw_status status = tw_prepare_wait(handle_of(this));
  if (status != TW_CLOSED && status != TW_TRY_AGAIN) require(status);
  return status != TW_TRY_AGAIN;
}
void Endpoint::close() { tw_endpoint_close(handle_of(this)); }
Counters Endpoint::counters() const {
  tw_counter* list = nullptr;
  tw_endpoint_get_counters(handle_of(this), &list);
  return take_counters(list);
}

Node Node::open(const NodeOptions& options) {
  const tw_security security = options.security == Security::none ? TW_SECURITY_NONE : TW_SECURITY_GCM;
  const tw_node_options plain{.size = sizeof plain,
                              .mtu = options.mtu,
                              .link = options.link.c_str(),
                              .address = options.address.c_str(),
                              .gateway = options.gateway.c_str(),
                              .key_file = options.key_file.c_str(),
                              .node_key_file = options.node_key_file.c_str(),
                              .allow_list_file = options.allow_list_file.c_str(),
                              .metrics = options.metrics.c_str(),
                              .cores = options.cores.data(),
                              .core_count = options.cores.size(),
                              .spin = options.spin,
                              .security = options.security ? security : TW_SECURITY_DEFAULT,
                              .dscp = options.dscp,
                              .vlan = options.vlan};
  tw_node* node = nullptr;
  require(tw_node_open(&plain, &node));
  return {own<host::NodeHost>(node, tw_node_free)};
}

Endpoint Node::endpoint(const EndpointOptions& options) {
  const auto exactly = [](std::int64_t value) { return value != 0 ? value : TW_ZERO; };
  const tw_endpoint_options plain{
      .size = sizeof plain,
      .port = options.port,
      .max_operations = exactly(options.max_operations),
      .max_peers = exactly(options.max_peers),
      .unexpected_bytes =
          exactly(static_cast<std::int64_t>(std::min<std::size_t>(options.unexpected_bytes, INT64_MAX))),
      .peer_timeout_ns = exactly(options.peer_timeout.count()),
      .idle_timeout_ns = exactly(options.idle_timeout.count()),
      .wait_timeout_ns = exactly(options.wait_timeout.count()),
      .linger_ns = exactly(options.linger.count()),
      .core = options.core ? exactly(*options.core) : 0};
  tw_endpoint* endpoint = nullptr;
  require(tw_endpoint_open(handle_of(this), &plain, &endpoint));
  return Endpoint(own<host::EndpointHost>(endpoint, tw_endpoint_free));
}

SharedBuffer Node::allocate(std::size_t size) {
  tw_memory* memory = nullptr;
  require(tw_memory_allocate(handle_of(this), size, &memory));
  return take_memory<SharedBuffer>(memory);
}
MappedFile Node::map_file(const std::string& path, std::uint64_t size) {
  tw_memory* memory = nullptr;
  require(tw_memory_map_file(handle_of(this), path.c_str(), size, &memory));
  return take_memory<MappedFile>(memory);
}
MappedFile Node::adopt_mapping(std::span<std::byte> bytes) {
  tw_memory* memory = nullptr;
  require(tw_memory_adopt(handle_of(this), bytes.data(), bytes.size(), &memory));
  return take_memory<MappedFile>(memory);
}

NodeInfo Node::info() const {
  tw_node_info* plain = nullptr;
  require(tw_node_get_info(handle_of(this), &plain));
  const Freed<tw_node_info> owner(plain, tw_free);
  return {plain->link,
          plain->cipher,
          from_c(plain->address).ip,
          plain->mtu,
          std::to_array(plain->public_key),
          plain->daemon_link,
          plain->cores,
          plain->up != 0,
          plain->interrupts != 0,
          plain->steering,
          plain->steering_reason};
}
std::string Node::metrics() const {
  char* text = nullptr;
  require(tw_node_get_metrics(handle_of(this), &text));
  return Freed<char>(text, tw_free).get();
}
Counters Node::counters() const {
  tw_counter* list = nullptr;
  require(tw_node_get_counters(handle_of(this), &list));
  return take_counters(list);
}

}  // namespace tagwire
// NOLINTEND(readability-make-member-function-const,performance-unnecessary-value-param)
