// A node and its special memory, as inline wrappers over the C API.
#pragma once

#include <vector>

#include <tagwire/endpoint.hpp>

namespace tagwire::inline tw_v2 {

enum class Security : std::uint8_t {
  gcm,
  none,  // for trusted fabrics: a checksum, and no cluster key. Both sides must choose it.
};

struct NodeOptions {
  std::string link{};      // such as "af_packet:eth1"; by default $TAGWIRE_LINK, the host's daemon, or "udp"
  std::string address{};   // IP[/PREFIX]; by default the link's own
  std::string key_file{};  // by default $TAGWIRE_KEY_FILE, or else the user's key, made on first use
  std::uint32_t mtu = 0;   // 576 to 9000; by default the link's own
  std::optional<Security> security{};  // by default $TAGWIRE_SECURITY, or else `gcm`
  std::string node_key_file{};         // by default the daemon's key, or a new one for each run
  std::string allow_list_file{};       // the only public keys to connect with; by default any
  std::uint32_t dscp = 0;              // 0 to 63
  std::string gateway{};  // on DPDK links, the router for what is outside the prefix; by default the kernel's
  std::uint32_t vlan = 0;  // on DPDK links, 1 to 4094; by default frames are untagged
  // A polling core on each of these CPUs, or anywhere for -1. By default the engine runs inside the calls.
  std::vector<int> cores{};
  bool spin = false;      // the cores never back off
  std::string metrics{};  // serve Prometheus at [HOST]:PORT, where the host is 127.0.0.1 by default
  bool reattach = false;  // outlive the loss of the daemon, and report it with completions of `Kind::daemon`
  bool thread_safe = false;    // any thread may make any call at any time, in every mode
  bool interruptible = false;  // a signal or `Endpoint::interrupt` ends a wait
};

struct NodeInfo {
  std::string link;
  std::string cipher;
  std::uint32_t ip = 0;  // as in `Address`
  std::uint32_t mtu = 0;
  PublicKey public_key{};
  std::string daemon_link{};  // the one that the daemon has, if `link` is a daemon
  std::uint32_t cores = 0;
  bool up = true;
  bool interrupts = false;  // an arrival wakes a core that sleeps
  std::string steering{};   // how packets reach their core: "rte_flow", "software", "kernel" or "none"
  std::string steering_reason{};
  std::string key_file{};  // of the cluster key, or empty with no security
};

namespace tw_detail {

// Copies share the memory, which is freed with the last of them.
class Memory {
 public:
  [[nodiscard]] std::span<std::byte> bytes() const { return bytes_; }

 protected:
  Memory() = default;
  explicit Memory(tw_memory* handle)
      : handle_(handle, tw_memory_free),
        bytes_(static_cast<std::byte*>(tw_memory_data(handle)), tw_memory_length(handle)) {}

 private:
  std::shared_ptr<tw_memory> handle_;
  std::span<std::byte> bytes_;
};

}  // namespace tw_detail

// Memory that a daemon can reach without a copy, and without the help of this process. It must outlast the
// operations on it.
class SharedBuffer : public tw_detail::Memory {
 public:
  SharedBuffer() = default;

 private:
  friend class Node;
  explicit SharedBuffer(tw_memory* handle) : Memory(handle) {}
};

// A file in memory. For its node's endpoints, any buffer inside it can reach `Level::persistent`. It must
// outlast the operations on it, and belongs to its node's thread.
class MappedFile : public tw_detail::Memory {
 private:
  friend class Node;
  explicit MappedFile(tw_memory* handle) : Memory(handle) {}
};

// The owner of a link. Copies share it, and the link stays open until they and all its endpoints are gone.
// The calls that make something throw `Error`.
class Node {
 public:
  static Node open(const NodeOptions& options = {}) {
    tw_node_options plain{};
    plain.size = sizeof plain;
    plain.mtu = options.mtu;
    plain.link = options.link.c_str();
    plain.address = options.address.c_str();
    plain.gateway = options.gateway.c_str();
    plain.key_file = options.key_file.c_str();
    plain.node_key_file = options.node_key_file.c_str();
    plain.allow_list_file = options.allow_list_file.c_str();
    plain.metrics = options.metrics.c_str();
    plain.cores = options.cores.data();
    plain.core_count = options.cores.size();
    plain.spin = options.spin ? 1 : 0;
    if (options.security)
      plain.security = *options.security == Security::none ? TW_SECURITY_NONE : TW_SECURITY_GCM;
    plain.dscp = options.dscp;
    plain.vlan = options.vlan;
    if (options.reattach) plain.flags |= TW_NODE_REATTACH;
    if (options.thread_safe) plain.flags |= TW_NODE_THREAD_SAFE;
    if (options.interruptible) plain.flags |= TW_NODE_INTERRUPTIBLE;
    tw_node* handle = nullptr;
    tw_detail::throw_unless_ok(tw_node_open(&plain, &handle));
    return Node(handle);
  }

  // The handle, for calls of the C API.
  [[nodiscard]] tw_node* native_handle() const { return handle_.get(); }

  // NOLINTBEGIN(readability-make-member-function-const): these change the node
  Endpoint endpoint(const EndpointOptions& options = {}) {
    const auto exactly = [](std::int64_t value) { return value != 0 ? value : TW_ZERO; };
    tw_endpoint_options plain{};
    plain.size = sizeof plain;
    plain.port = options.port;
    plain.max_operations = exactly(options.max_operations);
    plain.max_peers = exactly(options.max_peers);
    plain.unexpected_bytes =
        exactly(static_cast<std::int64_t>(std::min<std::size_t>(options.unexpected_bytes, INT64_MAX)));
    plain.peer_timeout_ns = exactly(options.peer_timeout.count());
    plain.idle_timeout_ns = exactly(options.idle_timeout.count());
    plain.wait_timeout_ns = exactly(options.wait_timeout.count());
    plain.linger_ns = exactly(options.linger.count());
    plain.max_window = exactly(options.max_window);
    if (options.dead_timeout) plain.dead_timeout_ns = exactly(options.dead_timeout->count());
    const std::string key_file(options.node_key_file);
    const std::string list_file(options.allow_list_file);
    plain.node_key_file = key_file.c_str();
    plain.allow_list_file = list_file.c_str();
    plain.member = options.member;
    plain.members = options.members;
    if (options.core) plain.core = exactly(*options.core);
    tw_endpoint* handle = nullptr;
    tw_detail::throw_unless_ok(tw_endpoint_open(native_handle(), &plain, &handle));
    return Endpoint(handle);
  }

  // The memory is zeroed, and starts on a page boundary.
  SharedBuffer allocate(std::size_t size) {
    tw_memory* memory = nullptr;
    tw_detail::throw_unless_ok(tw_memory_allocate(native_handle(), size, &memory));
    return SharedBuffer(memory);
  }

  // The same in huge pages, of which the machine must have enough free.
  SharedBuffer allocate_huge(std::size_t size) {
    tw_memory* memory = nullptr;
    tw_detail::throw_unless_ok(tw_memory_allocate_huge(native_handle(), size, &memory));
    return SharedBuffer(memory);
  }

  // Shares a pool that the program has mapped from `offset` in a memfd with F_SEAL_SHRINK, and keeps mapped.
  SharedBuffer share(std::span<std::byte> bytes, int memfd, std::uint64_t offset = 0) {
    tw_memory* memory = nullptr;
    tw_detail::throw_unless_ok(
        tw_memory_share(native_handle(), bytes.data(), bytes.size(), memfd, offset, &memory));
    return SharedBuffer(memory);
  }

  // Maps the first `size` bytes of a file, creating it or growing it to whole pages. With 0 it maps all of a
  // file that exists.
  MappedFile map_file(const std::string& path, std::uint64_t size = 0) {
    tw_memory* memory = nullptr;
    tw_detail::throw_unless_ok(tw_memory_map_file(native_handle(), path.c_str(), size, &memory));
    return MappedFile(memory);
  }

  // Lets part of a file reach `Level::persistent`, if the program has mapped it shared and keeps it mapped.
  MappedFile adopt_mapping(std::span<std::byte> bytes) {
    tw_memory* memory = nullptr;
    tw_detail::throw_unless_ok(tw_memory_adopt(native_handle(), bytes.data(), bytes.size(), &memory));
    return MappedFile(memory);
  }
  // NOLINTEND(readability-make-member-function-const)

  [[nodiscard]] NodeInfo info() const {
    tw_node_info* plain = nullptr;
    tw_detail::throw_unless_ok(tw_node_get_info(native_handle(), &plain));
    const tw_detail::Result<tw_node_info> owner(plain, tw_free);
    return {plain->link,
            plain->cipher,
            tw_detail::from_c(plain->address).ip,
            plain->mtu,
            std::to_array(plain->public_key),
            plain->daemon_link,
            plain->cores,
            plain->up != 0,
            plain->interrupts != 0,
            plain->steering,
            plain->steering_reason,
            plain->key_file};
  }

  // Prometheus text, for a program with its own exporter. It is empty with a daemon, which serves its own.
  [[nodiscard]] std::string metrics() const {
    char* text = nullptr;
    tw_detail::throw_unless_ok(tw_node_get_metrics(native_handle(), &text));
    return tw_detail::Result<char>(text, tw_free).get();
  }

  [[nodiscard]] Counters counters() const {
    tw_counter* list = nullptr;
    tw_detail::throw_unless_ok(tw_node_get_counters(native_handle(), &list));
    return tw_detail::take_counters(list);
  }

 private:
  explicit Node(tw_node* handle) : handle_(handle, tw_node_free) {}

  std::shared_ptr<tw_node> handle_;
};

}  // namespace tagwire::inline tw_v2
