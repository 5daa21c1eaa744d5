// What the two sides of a perf run share.
//
// The client sends a `Plan`, the server answers `Ready`, the test runs, and `Stop` is answered with the
// server's `Tally`. Operations go in *lanes*, two for each of the `depth` that are under way, used
// in turn: the server prepares one while the other is in use.
#pragma once

#include <atomic>
#include <cstring>
#include <functional>
#include <utility>
#include <vector>

#include "apps/tool/calls.hpp"
#include "pmd_glue/os/unique_fd.hpp"
#include "telemetry/histogram.hpp"

namespace tagwire::tool::perf {

// The numbers go on the wire.
enum class Test : std::uint32_t {
  pingpong,
  send,
  tagged_write,
  tagged_read,
  rpc_put,
  rpc_get,
  raw_pingpong,
  raw_send,
  write,
  read,
  atomic
};
inline constexpr std::array<std::string_view, 11> kTestNames{
    "pingpong",     "send",     "tagged-write", "tagged-read", "rpc-put", "rpc-get",
    "raw-pingpong", "raw-send", "write",        "read",        "atomic"};
constexpr bool is_rpc(Test test) { return test == Test::rpc_put || test == Test::rpc_get; }
constexpr bool uses_region(Test test) { return test >= Test::write; }
constexpr bool is_raw(Test test) { return test == Test::raw_pingpong || test == Test::raw_send; }
constexpr bool is_pingpong(Test test) { return test == Test::pingpong || test == Test::raw_pingpong; }

inline constexpr Tag kPlanTag{1};
inline constexpr Tag kReadyTag{2};
inline constexpr Tag kStopTag{3};
inline constexpr Tag kTallyTag{4};
inline constexpr std::uint64_t kControlContext = ~std::uint64_t{0};

struct Plan {
  static constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 30;
  static constexpr std::uint32_t kMaxDepth = 8192;
  static constexpr std::uint32_t kMaxIdleTargets = 200'000;
  static constexpr std::uint64_t kMaxMemory = std::uint64_t{4} << 30;

  Test test{};
  std::uint32_t depth = 0;
  std::uint64_t size = 0;
  std::uint64_t spread = 0;
  std::uint64_t first_tag = 0;  // random, so that nothing left from an earlier run can match
  std::uint32_t verify = 0;
  std::uint32_t mtu = 0;
  std::uint32_t level_number = 0;
  std::uint32_t classic = 0;
  std::uint32_t idle_targets = 0;  // that the server arms besides
  std::uint32_t idle_peers = 0;
  std::array<std::uint8_t, 32> raw_key{};

  [[nodiscard]] Level level() const { return static_cast<Level>(level_number); }
  [[nodiscard]] std::size_t lanes() const { return std::size_t{2} * depth; }
  [[nodiscard]] Tag tag_of(std::size_t lane) const { return Tag{first_tag + lane}; }
  // Each direction has this many. Unverified data is never looked at, so lanes may share them.
  [[nodiscard]] std::uint64_t buffers() const {
    return verify != 0 ? lanes() : std::max<std::uint64_t>(spread / std::max<std::uint64_t>(size, 1), 1);
  }
  [[nodiscard]] std::uint64_t memory() const { return 2 * size * buffers(); }
  [[nodiscard]] bool valid() const {
    return static_cast<std::size_t>(test) < kTestNames.size() && depth >= 1 && depth <= kMaxDepth &&
           idle_targets <= kMaxIdleTargets && size <= kMaxSize && spread <= kMaxSize &&
           memory() <= kMaxMemory && first_tag < (std::uint64_t{1} << 62) && mtu >= 576 &&
           level_number <= static_cast<std::uint32_t>(Level::persistent);
  }
};

struct Ready {
  std::uint32_t accepted = 0;
  std::uint32_t mtu = 0;    // the smaller of the two sides'
  std::uint64_t place = 0;  // the raw tests' port, or the region's key
};

struct Tally {
  std::uint64_t errors = 0;
  std::uint64_t requests = 0;
  std::uint64_t operations = 0;  // that the server started for them
};

// A node, and the folder for its file at the persistent level.
struct Side {
  Node& node;
  std::string folder{};
};

// One side's buffers. With `verify`, each round of each lane has bytes of its own, which the receiver checks.
class Lanes {
 public:
  static constexpr std::byte kFill{'t'};

  // In a mapped file, if the plan's level needs that.
  Lanes(const Plan& plan, const Side& side) : plan_(plan), rounds_(plan.lanes()) {
    memory_ =
        plan.level() == Level::persistent ? map(side) : (shared_ = side.node.allocate(plan.memory())).bytes();
    memory_ = memory_.first(plan.memory());
    std::ranges::fill(memory_, kFill);
  }

  [[nodiscard]] std::span<std::byte> all() const { return memory_; }
  // Without `verify`, each call gives the next buffer of that direction.
  [[nodiscard]] std::uint64_t offset_of(std::size_t lane, bool outgoing) {
    const std::uint64_t half = memory_.size() / 2;
    std::uint64_t& next = next_[outgoing ? 1 : 0];
    next = plan_.verify != 0 ? lane * plan_.size : next + plan_.size < half ? next + plan_.size : 0;
    return (outgoing ? half : 0) + next;
  }
  [[nodiscard]] std::uint64_t round(std::size_t lane) const { return rounds_[lane]; }
  void count_error() { ++errors_; }

  [[nodiscard]] std::span<std::byte> incoming(std::size_t lane) {
    return memory_.subspan(offset_of(lane, false), plan_.size);
  }

  // Filled for this round.
  [[nodiscard]] std::span<std::byte> outgoing(std::size_t lane) {
    const auto bytes = memory_.subspan(offset_of(lane, true), plan_.size);
    if (plan_.verify != 0)
      for_each_word(lane, bytes,
                    [](std::byte* at, const void* word, std::size_t size) { std::memcpy(at, word, size); });
    return bytes;
  }

  void check_incoming(std::size_t lane, std::uint64_t length) {
    bool right = length == plan_.size;
    if (plan_.verify != 0) {
      for_each_word(lane, incoming(lane), [&](const std::byte* at, const void* word, std::size_t size) {
        right &= std::memcmp(at, word, size) == 0;
      });
    }
    errors_ += right ? 0 : 1;
  }

  void next_round(std::size_t lane) { ++rounds_[lane]; }
  [[nodiscard]] std::uint64_t errors() const { return errors_; }

 private:
  std::span<std::byte> map(const Side& side) {
    std::string path = side.folder + "/tagwire-perf-XXXXXX";
    const pmd_glue::UniqueFd made(mkstemp(path.data()));
    if (!made) throw failure(fmt::format("perf: cannot make a file in {}; give another --dir", side.folder));
    const std::unique_ptr<const char, int (*)(const char*)> remove(path.c_str(), unlink);
    return file_.emplace(side.node.map_file(path, std::max<std::uint64_t>(plan_.memory(), 1))).bytes();
  }

  // The first word is the text "tagwire!", which a capture can be searched for.
  template <class Use>
  void for_each_word(std::size_t lane, std::span<std::byte> bytes, Use use) const {
    std::uint64_t word = (plan_.first_tag + lane + (rounds_[lane] << 20)) * 0x9e3779b97f4a7c15;
    std::size_t at = 0;
    if (bytes.size() >= 16) use(&bytes[std::exchange(at, 8)], "tagwire!", 8);
    for (; at + 8 <= bytes.size(); at += 8, word += 0xd6e8feb86659fd93) use(&bytes[at], &word, 8);
    if (at < bytes.size()) use(&bytes[at], &word, bytes.size() - at);
  }

  Plan plan_;
  SharedBuffer shared_;
  std::optional<MappedFile> file_;
  std::span<std::byte> memory_;
  std::vector<std::uint64_t> rounds_;
  std::array<std::uint64_t, 2> next_{};
  std::uint64_t errors_ = 0;
};

// How long the client goes on.
struct Extent {
  Clock::duration time = Clock::duration::max();
  std::uint64_t count = ~std::uint64_t{0};
};

struct Result {
  std::uint64_t ops = 0;
  Clock::duration elapsed{};
  PacketCount packets;
  std::uint64_t lost_packets = 0;
  std::uint32_t path_mtu = 0;
  Tally server;
  std::uint64_t errors = 0;
  std::unique_ptr<telemetry::Histogram> latency_ns = std::make_unique<telemetry::Histogram>();
};

// Runs the plan against a server. `connected` is called once the server has answered.
Result run_client(const Side& side, const Address& server, Plan& plan, Extent extent,
                  const std::function<void()>& connected);

// Serves one client after another until `stop` is set. `log` gets a line for each.
void serve(const Side& side, Endpoint& endpoint, const std::atomic<bool>& stop,
           const std::function<void(const std::string&)>& log);

// Polling cores never leave the link to a raw test.
inline bool can_run(const Node& node, Test test) { return !is_raw(test) || node.info().cores == 0; }

// The two raw tests: the same link, frame size, cipher and copies, with no protocol.
Result run_raw_client(Node& node, Address server, const Plan& plan, Extent extent);
// `announce` must tell the client the port. Returns the count of errors.
std::uint64_t serve_raw(Node& node, const Plan& plan, Address client,
                        const std::function<void(std::uint16_t port)>& announce);

}  // namespace tagwire::tool::perf
