// One send and its receive in the simulator, at an endpoint that has other, idle peers.
#include <benchmark/benchmark.h>

#include "tests/sim/simulator.hpp"

namespace tagwire::sim {
namespace {

struct Hub {
  explicit Hub(std::size_t idle_peers) {
    for (Host* host : sim.add_dead_hosts(idle_peers)) {
      sim.restart(*host);
      exchange(*host);
      sim.run_for(6ms);
      Simulator::kill(*host);
    }
    sim.run_for(10s);
  }

  void exchange(Host& from) {
    if (!hub->receive(Tag{}, {}) || !from->send(hub.peer(), Tag{}, {}) ||
        !sim.run_until([&] { return !from.completions.empty(); }) ||
        hub.completions.at(0).status != Status::ok) {
      throw std::runtime_error("the send failed");
    }
    from.completions.clear();
    hub.completions.clear();
  }

  Simulator sim{1};
  Host& hub = sim.add_host({.endpoint = {.idle_timeout = 1h}});
  Host& active = sim.add_host();
};

void idle_peers(benchmark::State& state) {
  // This is called several times, and the handshakes take seconds.
  static std::map<std::size_t, Hub> hubs;
  const auto count = static_cast<std::size_t>(state.range(0));
  Hub& hub = hubs.try_emplace(count, count).first->second;
  while (state.KeepRunning()) hub.exchange(hub.active);
}
BENCHMARK(idle_peers)->Arg(0)->Arg(10000);

}  // namespace
}  // namespace tagwire::sim
