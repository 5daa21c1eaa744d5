// Tagwire: tagged messages and use-once RMA over encrypted UDP. docs/api.md is the guide.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include <tagwire/atomic.hpp>
#include <tagwire/buffers.hpp>
#include <tagwire/operation.hpp>
#include <tagwire/status.hpp>

namespace tagwire {

namespace backends {
class NodeBackend;
class EndpointBackend;
}  // namespace backends

// Totals since the start, by name.
using Counters = std::map<std::string, std::uint64_t, std::less<>>;

enum class Security : std::uint8_t {
  gcm,
  none,  // for trusted fabrics: a checksum, and no cluster key. Both sides must choose it.
};

struct NodeOptions {
  std::string link{};  // such as "af_packet:eth1"; by default $TAGWIRE_LINK, a daemon that answers, or "udp"
  std::string address{};   // IP[/PREFIX]; by default the link's own
  std::string key_file{};  // by default $TAGWIRE_KEY_FILE, or else the user's key, made on first use
  std::uint32_t mtu = 0;   // 576 to 9000; by default the link's own
  std::optional<Security> security{};  // by default $TAGWIRE_SECURITY, or else `gcm`
  std::string node_key_file{};         // by default a new key pair for each run
  std::string allow_list_file{};       // the only public keys to connect with; by default any
  std::uint32_t dscp = 0;              // 0 to 63
  std::string gateway{};  // on DPDK links, the router for what is outside the prefix; by default the kernel's
  std::uint32_t vlan = 0;  // on DPDK links, 1 to 4094; by default frames are untagged
  // A polling core on each of these CPUs, or anywhere for -1. By default the engine runs inside the calls.
  std::vector<int> cores{};
  bool spin = false;      // the cores never back off
  std::string metrics{};  // serve Prometheus at [HOST]:PORT, where the host is 127.0.0.1 by default
};

struct NodeInfo {
  std::string link;
  std::string cipher;
  std::uint32_t ip = 0;
  std::uint32_t mtu = 0;
  PublicKey public_key{};
  std::string daemon_link{};  // the one that the daemon has, if `link` is a daemon
  std::uint32_t cores = 0;
  bool up = true;
  bool interrupts = false;  // an arrival wakes a core that sleeps
  std::string steering{};   // how packets reach their core: "rte_flow", "software", "kernel" or "none"
  std::string steering_reason{};
};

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
};

// One UDP port of a node, for one thread at a time. If the node has neither cores nor a daemon, the engine
// runs inside the calls, and that is one thread for the node and all its endpoints. Only `peer`,
// `descriptor` and `prepare_wait` throw.
class TAGWIRE_API Endpoint {
 public:
  Endpoint(Endpoint&&) noexcept;
  Endpoint& operator=(Endpoint&&) noexcept;
  // Cancels every operation first, so that no buffer is touched, and then closes.
  ~Endpoint();

  [[nodiscard]] Address address() const;

  // Names the endpoint at `HOST[:PORT]`. The first operation connects.
  [[nodiscard]] Peer peer(std::string_view address) const;

  // The key that the peer proved, and the way to it, while there is a session.
  [[nodiscard]] std::optional<PublicKey> public_key(const Peer& peer) const;
  [[nodiscard]] std::optional<Path> path(const Peer& peer) const;

  // Untagged messages match untagged receives only.
  Operation send(const Peer& peer, ConstBuffers data, const SendOptions& options = {});
  Operation send(const Peer& peer, Tag tag, ConstBuffers data, const SendOptions& options = {});
  Operation receive(Buffers buffer, const ReceiveOptions& options = {});
  Operation receive(Tag tag, Buffers buffer, const ReceiveOptions& options = {});

  // Packs one message after another into the buffer, until the next does not fit.
  Operation receive_many(std::span<std::byte> buffer, const ReceiveManyOptions& options = {});
  Operation receive_many(Tag tag, std::span<std::byte> buffer, const ReceiveManyOptions& options = {});

  // The message that a receive would take now. `claim` also reserves it for `receive` or `discard`.
  [[nodiscard]] std::optional<Message> peek(Tag tag, const ReceiveOptions& options = {});
  [[nodiscard]] std::optional<Message> claim(Tag tag, const ReceiveOptions& options = {});
  Operation receive(const Message& claimed, Buffers buffer, std::uint64_t context = 0);
  bool discard(const Message& claimed);

  // Opens a buffer to one operation. Constant memory can be opened for reading only.
  Target expose(Buffers buffer, const TargetOptions& options);
  template <class Range>
    requires(std::is_convertible_v<Range, ConstBuffers> && !std::is_convertible_v<Range, Buffers>)
  Target expose(Range&& data, const TargetOptions& options) {
    return expose_constant(std::forward<Range>(data), options);
  }

  // Opens a buffer until it is revoked, under a key that cannot be guessed.
  Region open_region(Buffers buffer, const RegionOptions& options = {});
  template <class Bytes>
    requires(std::is_convertible_v<Bytes, ConstBuffers> && !std::is_convertible_v<Bytes, Buffers>)
  Region open_region(Bytes&& data, const RegionOptions& options = {}) {
    return open_constant_region(std::forward<Bytes>(data), options);
  }

  // Use the peer's target with this tag, or its region with this key.
  Operation write(const Peer& peer, Tag tag, ConstBuffers data, const RmaOptions& options = {});
  Operation write(const Peer& peer, Key key, ConstBuffers data, const RmaOptions& options = {});
  Operation read(const Peer& peer, Tag tag, Buffers buffer, const RmaOptions& options = {});
  Operation read(const Peer& peer, Key key, Buffers buffer, const RmaOptions& options = {});
  Operation atomic(const Peer& peer, Tag tag, const Atomic& atomic, const RmaOptions& options = {});
  Operation atomic(const Peer& peer, Key key, const Atomic& atomic, const RmaOptions& options = {});

  // Makes ranges of a region persistent, once this endpoint's earlier writes to it have landed.
  Operation commit(const Peer& peer, Key key, std::span<const Range> ranges,
                   const CommitOptions& options = {});

  // Ends a claim that `more` kept open, or declines a target unused. The target completes with `code`,
  // and with `ok` only if it was used and the code is 0.
  Operation finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options = {});

  // True if the operation was stopped; its buffer is then never touched again. False if it is too late.
  // Either way its own completion, and no other, reports the outcome.
  bool cancel(const Operation& operation);
  bool revoke(const Target& target) { return cancel(target); }
  bool revoke(const Region& region) { return cancel(region); }

  // Runs the engine once, and returns how many completions it stored.
  std::size_t poll(std::span<Completion> completions);
  // Sends at once what waits for the next poll in order to share a packet.
  void flush();
  // Polls until there is a completion or the time is up, and sleeps while idle.
  std::size_t wait(std::span<Completion> completions, std::chrono::nanoseconds timeout);

  // For epoll: once `poll` has returned 0, this becomes readable when there is a completion. Don't read it.
  [[nodiscard]] int descriptor();
  // For a program that polls often and sleeps seldom. From the first call on, `poll` no longer readies the
  // descriptor, which takes time, and this does. False if there is a completion already.
  [[nodiscard]] bool prepare_wait();

  // Lets transfers finish for up to `linger`, cancels the rest and tells the peers. The completions can
  // still be polled.
  void close();

  [[nodiscard]] Counters counters() const;

 private:
  friend class Node;
  explicit Endpoint(std::shared_ptr<backends::EndpointBackend> endpoint);
  Target expose_constant(ConstBuffers data, const TargetOptions& options);
  Region open_constant_region(ConstBuffers data, const RegionOptions& options);

  std::shared_ptr<backends::EndpointBackend> endpoint_;
};

// Memory that a daemon can reach, so that it needs no copy and nothing of this process. Copies share it, and
// it must outlast the operations on it.
class SharedBuffer {
 public:
  SharedBuffer() = default;
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  friend class Node;
  SharedBuffer(std::shared_ptr<void> memory, std::span<std::byte> bytes)
      : memory_(std::move(memory)), bytes_(bytes) {}

  std::shared_ptr<void> memory_;
  std::span<std::byte> bytes_;
};

// A file in memory. For its node's endpoints, any buffer inside it can reach `Level::persistent`.
// Copies share the mapping. It must outlast the operations on it, and belongs to its node's thread.
class MappedFile {
 public:
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 private:
  friend class Node;
  MappedFile(std::shared_ptr<void> mapping, std::span<std::byte> bytes)
      : mapping_(std::move(mapping)), bytes_(bytes) {}

  std::shared_ptr<void> mapping_;
  std::span<std::byte> bytes_;
};

// The owner of a link. The link stays open until the node and all its endpoints are gone.
class TAGWIRE_API Node {
 public:
  // These five throw `Error`.
  static Node open(const NodeOptions& options = {});
  Endpoint endpoint(const EndpointOptions& options = {});
  // Zeroed, and on a page boundary.
  SharedBuffer allocate(std::size_t size);
  // Maps the first `size` bytes, creating the file or growing it to whole pages, or with 0 all of one that
  // exists.
  MappedFile map_file(const std::string& path, std::uint64_t size = 0);
  // The same for part of a file that the program has mapped itself, shared, and keeps mapped.
  MappedFile adopt_mapping(std::span<std::byte> bytes);

  [[nodiscard]] NodeInfo info() const;
  // What that would serve, for a program with an exporter of its own. Empty with a daemon, which serves its
  // own.
  [[nodiscard]] std::string metrics() const;
  [[nodiscard]] Counters counters() const;

 private:
  friend class backends::NodeBackend;
  explicit Node(std::shared_ptr<backends::NodeBackend> node) : node_(std::move(node)) {}

  std::shared_ptr<backends::NodeBackend> node_;
};

}  // namespace tagwire
