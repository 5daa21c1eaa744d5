// `tagwire ping`: times the handshake with a peer, and then a series of round trips.
#include "apps/tool/diagnose/bring_up.hpp"
#include "apps/tool/diagnose/inspection.hpp"
#include "apps/tool/probes.hpp"
#include "engine/runtime/key_file.hpp"

namespace tagwire::tool {

int run_ping(const PingOptions& options) {
  const Address address = Address::parse(options.address);
  Node node = open_node(options.node);
  const NodeInfo info = node.info();
  if (options.size > largest_probe(info.mtu, address))
    throw bad_usage(fmt::format("ping: --size does not fit in one packet; give at most {}",
                                largest_probe(info.mtu, address)));
  const SharedBuffer data = node.allocate(options.size);
  Endpoint endpoint = node.endpoint(kProbing);
  const FirstProbe first = first_probe(endpoint, options.address, data.bytes());
  const Peer peer = first.peer;
  const std::string name = peer.address().to_string();
  const auto in_us = [&](Status status, Clock::duration time) {
    if (status != Status::ok)
      throw failure(fmt::format("ping {} on link {}: {}", name, link_of(info), describe(status)));
    return seconds(time) * 1e6;
  };
  const auto timed_ping = [&] {
    const auto start = Clock::now();
    const Status status = probe(endpoint, peer, data.bytes());
    return in_us(status, Clock::now() - start);
  };

  const double connect_us = in_us(first.status, first.took);
  const std::string key = format_key(endpoint.public_key(peer).value_or(PublicKey{}));
  if (!options.json)
    fmt::print("{}: connected in {:.0f} us on link {}, {}\nit is {}\n", name, connect_us, link_of(info),
               info.cipher, key);
  catch_interrupts();
  std::uint32_t count = 0;
  double least = std::numeric_limits<double>::infinity();
  double most = 0;
  double sum = 0;
  do {
    const double time = timed_ping();
    least = std::min(least, time);
    most = std::max(most, time);
    sum += time;
    if (!options.json) fmt::print("{} bytes: {:.1f} us\n", options.size, time);
    std::fflush(stdout);
  } while (++count < options.count && sleep_for(duration_of(options.interval)));

  const std::uint32_t mtu = endpoint.path(peer).value_or(Path{}).mtu;
  const std::uint64_t lost = endpoint.counters().at("packets_lost");
  if (options.json) {
    print_json_line({{"address", name},
                     {"link", info.link},
                     {"public_key", key},
                     {"count", count},
                     {"connect_us", connect_us},
                     {"min_us", least},
                     {"mean_us", sum / count},
                     {"max_us", most},
                     {"path_mtu", mtu},
                     {"packets_lost", lost}});
  } else {
    fmt::print("{} round trips: min {:.1f} us, mean {:.1f}, max {:.1f}; {} packets lost; path MTU {}\n",
               count, least, sum / count, most, lost, mtu);
  }
  return 0;
}

}  // namespace tagwire::tool
