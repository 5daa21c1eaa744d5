#include "apps/tool/perf_run.hpp"

namespace tagwire::tool::perf {
namespace {

// Keeps `depth` operations under way.
class Driver {
 public:
  Driver(Endpoint& endpoint, const Peer& server, const Plan& plan)
      : endpoint_(endpoint),
        server_(server),
        plan_(plan),
        buffers_(plan),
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
    Tag request{};  // an RPC's request is the tag of its target
  };

  void start(std::size_t slot, Clock::time_point now) {
    const std::size_t lane = next_lane_[slot];
    next_lane_[slot] = lane == slot ? slot + plan_.depth : slot;
    const Tag tag = plan_.tag_of(lane);
    lanes_[lane] = {.started = now, .pending = 1};
    switch (plan_.test) {
      case Test::pingpong:
        ++lanes_[lane].pending;
        must(endpoint_.send(server_, tag, buffers_.outgoing(lane), {.context = lane}));
        return must(endpoint_.receive(tag, buffers_.incoming(lane), {.peer = server_, .context = lane}));
      case Test::send: return must(endpoint_.send(server_, tag, buffers_.outgoing(lane), {.context = lane}));
      case Test::tagged_write:
        return must(endpoint_.write(server_, tag, buffers_.outgoing(lane), {.wait = true, .context = lane}));
      case Test::tagged_read:
        return must(endpoint_.read(server_, tag, buffers_.incoming(lane), {.wait = true, .context = lane}));
      case Test::rpc_put: return call(lane, buffers_.outgoing(lane), Access::read);
      default: return call(lane, buffers_.incoming(lane), Access::write);
    }
  }

  void call(std::size_t lane, std::span<std::byte> data, Access access) {
    const Target target = endpoint_.expose(data, {.peer = server_, .access = access, .context = lane});
    must(target);
    ++lanes_[lane].pending;
    lanes_[lane].request = target.tag();
    must(endpoint_.send(server_, plan_.tag_of(lane), one(lanes_[lane].request), {.context = lane}));
  }

  // True when the lane's operation is over.
  bool finish(const Completion& done) {
    must_succeed(done);
    if (done.kind == Kind::receive || done.kind == Kind::read ||
        (done.kind == Kind::target && plan_.test == Test::rpc_get)) {
      buffers_.check_incoming(done.context, done.length);
    }
    if (--lanes_[done.context].pending > 0) return false;
    buffers_.next_round(done.context);
    return true;
  }

  Endpoint& endpoint_;
  Peer server_;
  Plan plan_;
  Lanes buffers_;
  std::vector<Lane> lanes_;
  std::vector<std::size_t> next_lane_;  // of each slot
};

}  // namespace

Result run_client(Node& node, const Address& server_address, Plan& plan, Extent extent,
                  const std::function<void()>& connected) {
  Endpoint endpoint = node.endpoint();
  must(endpoint.send(Peer(server_address), kPlanTag, one(plan)));
  const Peer server = succeed(endpoint).peer;
  Ready ready;
  must(endpoint.receive(kReadyTag, one(ready), {.peer = server}));
  succeed(endpoint);
  connected();
  if (ready.accepted == 0)
    throw failure("the server refused this test; lower --size or --depth, or upgrade the server");
  plan.mtu = std::clamp(ready.mtu, 576U, plan.mtu);

  Result result;
  if (is_raw(plan.test)) {
    result =
        run_raw_client(node, {server_address.ip, static_cast<std::uint16_t>(ready.raw_port)}, plan, extent);
  } else {
    Driver driver(endpoint, server, plan);
    // A timed run starts warm. A counted one does exactly its count, so that interface counters add up.
    if (extent.time != Extent().time)
      driver.run({.time = std::min<Clock::duration>(extent.time / 10, 100ms)});
    result = driver.run(extent);
  }

  std::uint64_t server_errors = 0;
  must(endpoint.receive(kErrorsTag, one(server_errors), {.peer = server}));
  must(endpoint.send(server, kStopTag, {}));
  succeed(endpoint, 2);
  result.errors += server_errors;
  result.lost_packets = endpoint.counters().at("packets_lost");
  result.path_mtu = endpoint.path(server).value_or(Path{.mtu = plan.mtu}).mtu;
  return result;
}

}  // namespace tagwire::tool::perf
