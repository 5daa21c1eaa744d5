// Keeps a number of reads or writes under way on a volume, and times them.
#include <random>

#include "apps/tool/nodes.hpp"
#include "apps/tool/perf/report.hpp"
#include "apps/tool/volume.hpp"
#include "apps/volume/client/client.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {

int run_volume_bench(const VolumeOptions& options) {
  const bool writes = options.pattern.ends_with("write");
  if (writes && !options.destroy_data)
    throw bad_usage(fmt::format(
        "volume bench: the pattern {} overwrites the volume; add --destroy-data if nothing on it is needed",
        options.pattern));
  const Address server = Address::parse(options.connect);
  Node node = open_node(reattaching(options.node));
  const SharedBuffer memory = node.allocate(std::size_t{options.size} * options.depth);
  std::mt19937_64 chance(std::random_device{}());
  std::ranges::generate(memory.bytes(), [&] { return static_cast<std::byte>(chance()); });
  using Role = volume::Client::Role;
  volume::Client client(node,
                        {server, base::printable(options.name), duration_of(options.timeout),
                         writes ? Role::benchmark : Role::reader},
                        warn);
  const auto failed = [&](volume::Fault fault) { return client.failure(explain(fault)); };
  const std::uint64_t blocks = client.description().size / options.size;
  if (blocks == 0) throw failed({volume::Problem::out_of_range});

  const bool random = options.pattern.starts_with("rand");
  std::uint64_t submitted = 0;
  std::vector<Clock::time_point> started(options.depth);
  const auto submit = [&](std::uint64_t lane, Clock::time_point now) {
    const std::span<std::byte> buffer = memory.bytes().subspan(lane * options.size, options.size);
    started[lane] = now;
    client.submit({.verb = writes ? volume::Verb::write : volume::Verb::read,
                   .offset = (random ? chance() : submitted++) % blocks * options.size,
                   .length = options.size,
                   .data = {&buffer, 1},
                   .context = lane});
  };

  perf::Result result;
  volume::Fault fault;
  const auto count_packets = [&] {
    PacketCount sum;
    for (const Endpoint& each : client.endpoints()) sum = sum + PacketCount::of(each);
    return sum;
  };
  const PacketCount before = count_packets();
  service::Waiter waiter(client.endpoints(), 10ms);
  const auto start = Clock::now();
  const auto end = start + duration_of(options.seconds);
  for (std::uint32_t lane = 0; lane < options.depth; ++lane) submit(lane, start);
  while (client.open_commands() > 0) {
    if (waiter.should_sleep(client.turn())) waiter.sleep();
    const auto now = Clock::now();
    for (const volume::Result& done : client.results()) {
      ++(done.fault ? result.errors : result.ops);
      if (done.fault) fault = done.fault;
      result.latency_ns->record((now - started[done.context]).count());
      if (now < end && !fault) submit(done.context, now);
    }
  }
  result.elapsed = Clock::now() - start;
  result.packets = count_packets() - before;
  for (const Endpoint& each : client.endpoints()) result.lost_packets += each.counters().at("packets_lost");
  const NodeInfo info = node.info();
  result.path_mtu = client.endpoints().front().path(Peer(server)).value_or(Path{info.mtu}).mtu;
  if (fault) throw failed(fault);
  client.detach();
  perf::print_report({.test = options.pattern, .mtu = info.mtu, .size = options.size, .depth = options.depth},
                     info, result, options.json);
  return 0;
}

}  // namespace tagwire::tool
