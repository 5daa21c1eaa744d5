// The client side of `tagwire perf`: it keeps operations in flight, and times them.
#include "apps/tool/perf/run.hpp"
#include "apps/tool/probes.hpp"

namespace tagwire::tool::perf {
namespace {

// Keeps `depth` operations under way.
class Driver {
 public:
  Driver(Endpoint& endpoint, const Peer& server, const Plan& plan, Lanes& buffers, Key key)
      : endpoint_(endpoint),
        server_(server),
        plan_(plan),
        buffers_(buffers),
        key_(key),
        lanes_(plan.lanes()),
        next_lane_(plan.depth) {
    for (std::size_t slot = 0; slot < plan.depth; ++slot) next_lane_[slot] = slot;
  }

  Result run(Extent extent) {
    Result result;
    const PacketCount before = PacketCount::of(endpoint_);
    const auto begin = Clock::now();
    auto now = begin;
    std::uint64_t started = 0;
    for (; started < std::min<std::uint64_t>(plan_.depth, extent.count); ++started) start(started, now);

    std::array<Completion, 256> batch;
    while (result.ops < started) {
      const std::size_t count = endpoint_.wait(batch, 1s);
      now = Clock::now();
      for (const Completion& done : std::span(batch).first(count)) {
        if (!finish(done)) continue;
        ++result.ops;
        result.latency_ns->record(static_cast<std::uint64_t>((now - lanes_[done.context].started).count()));
        if (started == extent.count || now - begin >= extent.time) continue;
        ++started;
        start(done.context < plan_.depth ? done.context : done.context - plan_.depth, now);
      }
    }
    result.elapsed = now - begin;
    result.packets = PacketCount::of(endpoint_) - before;
    result.errors = buffers_.errors();
    return result;
  }

 private:
  struct Lane {
    Clock::time_point started;
    int pending = 0;
    std::uint64_t request = 0;  // an RPC's is the tag of its target, or the key of its region
    Region region;
  };

  // At `reusable` an operation completes before it has gone, so the depth does not bound those under way.
  template <class Call>
  void post(Call call) {
    Operation operation = call();
    for (; operation.status() == Status::try_again; operation = call()) endpoint_.poll({});
    must(operation);
  }

  void start(std::size_t slot, Clock::time_point now) {
    const std::size_t lane = next_lane_[slot];
    next_lane_[slot] = lane == slot ? slot + plan_.depth : slot;
    const Tag tag = plan_.tag_of(lane);
    lanes_[lane] = {.started = now, .pending = 1};
    const SendOptions message{.level = plan_.level(), .context = lane};
    const RmaOptions tagged{.level = plan_.level(), .wait = true, .context = lane};
    const auto keyed = [&](bool outgoing) {
      return RmaOptions{
          .offset = buffers_.offset_of(lane, outgoing), .level = plan_.level(), .context = lane};
    };
    switch (plan_.test) {
      case Test::pingpong:
        ++lanes_[lane].pending;
        must(endpoint_.send(server_, tag, buffers_.outgoing(lane), message));
        return must(endpoint_.receive(tag, buffers_.incoming(lane), {.peer = server_, .context = lane}));
      case Test::send:
        return post([&] { return endpoint_.send(server_, tag, buffers_.outgoing(lane), message); });
      case Test::tagged_write: return must(endpoint_.write(server_, tag, buffers_.outgoing(lane), tagged));
      case Test::tagged_read: return must(endpoint_.read(server_, tag, buffers_.incoming(lane), tagged));
      case Test::write:
        return post([&] { return endpoint_.write(server_, key_, buffers_.outgoing(lane), keyed(false)); });
      case Test::read:
        if (plan_.verify != 0) std::ranges::fill(buffers_.incoming(lane), Lanes::kFill);
        return must(endpoint_.read(server_, key_, buffers_.incoming(lane), keyed(true)));
      case Test::atomic:
        return must(endpoint_.atomic(
            server_, key_, Atomic::of<std::uint64_t>(AtomicOp::add, 1, &lanes_[lane].request), keyed(false)));
      case Test::rpc_put: return call(lane, buffers_.outgoing(lane), Access::read);
      default: return call(lane, buffers_.incoming(lane), Access::write);
    }
  }

  void call(std::size_t lane, std::span<std::byte> data, Access access) {
    Lane& own = lanes_[lane];
    if (plan_.classic != 0) {
      must(own.region = endpoint_.open_region(data, {.peer = server_, .access = access, .context = lane}));
      must(endpoint_.receive(plan_.tag_of(lane), {}, {.peer = server_, .context = lane}));
      own.request = static_cast<std::uint64_t>(own.region.key());
      own.pending += 2;
    } else {
      const Target target = endpoint_.expose(
          data, {.peer = server_, .access = access, .level = plan_.level(), .context = lane});
      must(target);
      own.request = static_cast<std::uint64_t>(target.tag());
      ++own.pending;
    }
    must(endpoint_.send(server_, plan_.tag_of(lane), one(own.request), {.context = lane}));
  }

  // True when the lane's operation is over.
  bool finish(const Completion& done) {
    const std::size_t lane = done.context;
    if (done.kind != Kind::region || done.status != Status::revoked) must_succeed(done);
    if (done.kind == Kind::receive && plan_.classic != 0) {
      endpoint_.revoke(lanes_[lane].region);
      if (plan_.test == Test::rpc_get) buffers_.check_incoming(lane, plan_.size);
    } else if (done.kind == Kind::receive || done.kind == Kind::read ||
               (done.kind == Kind::target && plan_.test == Test::rpc_get)) {
      buffers_.check_incoming(lane, done.length);
    } else if (plan_.verify != 0 && done.kind == Kind::atomic) {
      constexpr std::uint64_t kAtFirst = 0x0101010101010101 * static_cast<std::uint64_t>(Lanes::kFill);
      if (lanes_[lane].request != kAtFirst + buffers_.round(lane)) buffers_.count_error();
    } else if (plan_.verify != 0 && plan_.test == Test::write) {
      // The server is not told of a write, so it is checked by reading it back.
      must(endpoint_.read(server_, key_, buffers_.incoming(lane),
                          {.offset = buffers_.offset_of(lane, false), .context = lane}));
      return false;
    }
    if (--lanes_[lane].pending > 0) return false;
    // Nobody refills a region between reads.
    if (plan_.test != Test::read) buffers_.next_round(lane);
    return true;
  }

  Endpoint& endpoint_;
  Peer server_;
  Plan plan_;
  Lanes& buffers_;
  Key key_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> next_lane_;  // of each slot
};

}  // namespace

Result run_client(const Side& side, const Address& server_address, Plan& plan, Extent extent,
                  const std::function<void()>& connected) {
  Node& node = side.node;
  // Before the endpoint, which so lets go of them first.
  std::optional<Lanes> buffers;
  if (!is_raw(plan.test)) buffers.emplace(plan, side);
  std::vector<Endpoint> idle_peers;
  while (idle_peers.size() < plan.idle_peers) {
    Endpoint& idle =
        idle_peers.emplace_back(node.endpoint({.max_operations = 8, .max_peers = 1, .unexpected_bytes = 0}));
    must_succeed({.status = probe(idle, Peer(server_address)), .peer = Peer(server_address)});
  }
  Endpoint endpoint = node.endpoint();
  must(endpoint.send(Peer(server_address), kPlanTag, one(plan)));
  // A server in a raw test acknowledges nothing, so the plan's completion may come only after the test.
  Completion done;
  std::optional<Message> answer;
  while (!answer && endpoint.wait({&done, 1}, 1ms) == 0) answer = endpoint.peek(kReadyTag);
  must_succeed(done);
  const Peer server = answer ? answer->peer : done.peer;
  Ready ready;
  must(endpoint.receive(kReadyTag, one(ready), {.peer = server}));
  int unfinished = answer ? 1 : 0;
  while (succeed(endpoint).kind != Kind::receive) --unfinished;
  if (!is_raw(plan.test)) succeed(endpoint, std::exchange(unfinished, 0));
  connected();
  if (ready.accepted == 0)
    throw failure("the server refused this test; see its log, and lower --size or --depth");
  plan.mtu = std::clamp(ready.mtu, 576U, plan.mtu);

  Result result;
  if (is_raw(plan.test)) {
    result = run_raw_client(node, {server_address.ip, static_cast<std::uint16_t>(ready.place)}, plan, extent);
  } else {
    Driver driver(endpoint, server, plan, *buffers, Key{ready.place});
    // A timed run starts warm. A counted one does exactly its count, so that interface counters add up.
    if (extent.time != Extent().time)
      driver.run({.time = std::min<Clock::duration>(extent.time / 10, 100ms)});
    result = driver.run(extent);
  }

  must(endpoint.receive(kTallyTag, one(result.server), {.peer = server}));
  must(endpoint.send(server, kStopTag, {}));
  succeed(endpoint, 2 + unfinished);
  result.errors += result.server.errors;
  result.lost_packets = endpoint.counters().at("packets_lost");
  result.path_mtu = endpoint.path(server).value_or(Path{.mtu = plan.mtu}).mtu;
  // The route to the server may not be through the interface whose MTU the node reports.
  if (!is_raw(plan.test) && endpoint.counters().at("mtu_fallbacks") == 0) plan.mtu = result.path_mtu;
  return result;
}

}  // namespace tagwire::tool::perf
