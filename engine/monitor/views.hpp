// The tables of the `show` commands. Each throws `Error`.
#pragma once

#include <set>

#include "engine/cores/cores.hpp"
#include "engine/monitor/table.hpp"

namespace tagwire::monitor {

// A program that is attached to the daemon.
struct Client {
  std::uint64_t number = 0;
  std::string name{};
  std::uint32_t pid = 0;
  std::uint32_t user = 0;
  bool owner = false;  // root, or the daemon's own user
  std::set<std::uint16_t> ports{};
  cores::ClientMemory memory{};
};

struct Scene {
  cores::Cores& cores;
  const Client& caller;
  std::vector<Client> clients;

  [[nodiscard]] pmd_glue::Link& link() const { return cores.all().front()->shard().link(); }
  // Only a DPDK link has one.
  [[nodiscard]] pmd_glue::PortControl& port() const;
};

void show_port_info(const Scene& scene, Table& table);
void show_port_stats(const Scene& scene, Table& table);
void show_port_xstats(const Scene& scene, Table& table);
void show_cores(const Scene& scene, Table& table);
void show_traffic(const Scene& scene, Table& table);
void show_peers(const Scene& scene, Table& table);
void show_endpoints(const Scene& scene, Table& table);
void show_targets(const Scene& scene, Table& table);
void show_clients(const Scene& scene, Table& table);
void show_neighbour(const Scene& scene, std::uint32_t ip, Table& table);

}  // namespace tagwire::monitor
