// The tables of the `show` commands. Each throws `Error`.
#pragma once

#include <set>

#include "engine/monitor/table.hpp"
#include "engine/pollers/poller_pool.hpp"

namespace tagwire::monitor {

// A program that is attached to the daemon.
struct Client {
  std::uint64_t number = 0;
  std::string name{};
  std::uint32_t pid = 0;
  std::uint32_t user = 0;
  bool owner = false;  // root, or the daemon's own user
  std::set<std::uint16_t> ports{};
  std::shared_ptr<const pollers::ClientMemory> memory{};
  std::uint64_t copied_bytes = 0;
  std::uint64_t direct_bytes = 0;
};

struct ViewContext {
  pollers::PollerPool& cores;
  const Client& caller;
  std::vector<Client> clients;
  std::size_t number = 0;  // of the link that a command about a port is for

  [[nodiscard]] std::vector<pmd_glue::Link::Member> members() const;
  [[nodiscard]] pmd_glue::Link& link() const;
  // Only a DPDK link has one.
  [[nodiscard]] pmd_glue::PortControl& port() const;
};

void show_port_info(const ViewContext& context, Table& table);
void show_port_stats(const ViewContext& context, Table& table);
void show_port_xstats(const ViewContext& context, Table& table);
void show_links(const ViewContext& context, Table& table);
void show_paths(const ViewContext& context, Table& table);
void show_cores(const ViewContext& context, Table& table);
void show_traffic(const ViewContext& context, Table& table);
void show_refusals(const ViewContext& context, Table& table);
void show_peers(const ViewContext& context, Table& table);
void show_endpoints(const ViewContext& context, Table& table);
void show_targets(const ViewContext& context, Table& table);
void show_clients(const ViewContext& context, Table& table);
void show_neighbour(const ViewContext& context, const Ip& ip, Table& table);

}  // namespace tagwire::monitor
