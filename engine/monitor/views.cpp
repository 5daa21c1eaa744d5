// Gathers rows about ports, cores, peers, endpoints, targets and clients, and formats them for `show`.
#include "engine/monitor/views.hpp"

#include <fmt/format.h>

#include "engine/base/address_table.hpp"
#include "engine/monitor/metrics.hpp"
#include "engine/monitor/monitor.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::monitor {
namespace {

std::string yes_or_no(bool yes) { return yes ? "yes" : "no"; }
std::string text_of(const pmd_glue::Mac& mac) { return fmt::format("{:02x}", fmt::join(mac, ":")); }
std::uint64_t in_nanoseconds(Duration time) { return static_cast<std::uint64_t>(time.count()); }

const Client* holder_of(const ViewContext& context, std::uint16_t port) {
  const auto found =
      std::ranges::find_if(context.clients, [port](const Client& each) { return each.ports.contains(port); });
  return found != context.clients.end() ? &*found : nullptr;
}

// Rows are copied on the cores, into room that is there already, and made into text on this thread.
template <class Row>
class Gathered {
 public:
  explicit Gathered(Table& table) : table_(table) { rows.reserve(Table::kMostRows); }
  void add(const Row& row) { rows.size() < Table::kMostRows ? rows.push_back(row) : table_.omit(1); }
  std::vector<Row> rows;

 private:
  Table& table_;
};

std::string state_of(rma::TargetState state) {
  if (state == rma::TargetState::armed) return "armed";
  return state == rma::TargetState::standing ? "open" : "claimed";
}

}  // namespace

std::vector<pmd_glue::Link::Member> ViewContext::members() const {
  return cores.all().front()->shard().link().members(cores.link_name());
}

pmd_glue::Link& ViewContext::link() const {
  const pmd_glue::Link::Member member = members()[number];
  if (member.link == nullptr) throw Error(Error::Kind::system, member.name + ": " + member.problem);
  return *member.link;
}

pmd_glue::PortControl& ViewContext::port() const {
  if (pmd_glue::PortControl* control = link().control()) return *control;
  throw Error(Error::Kind::configuration, "udp is no DPDK port; ask the kernel with `ethtool` and `nstat`");
}

void show_port_info(const ViewContext& context, Table& table) {
  const NodeInfo info =
      runtime::info_of(context.members()[context.number].name, context.link(), context.cores.credentials());
  table.add("link", info.link);
  table.add("status", info.up ? "up" : "down");
  table.add("address", base::ip_of(info.ip).to_string());
  table.add("mtu", info.mtu);
  table.add("cipher", info.cipher);
  table.add("cores", context.cores.all().size());
  table.add("steering", info.steering + ": " + info.steering_reason);
  table.add("interrupts", yes_or_no(info.interrupts));
  if (context.link().control() == nullptr) return;
  const auto facts = context.port().facts();
  table.add("driver", facts.driver);
  table.add("mac", text_of(facts.mac));
  table.add("speed_mbps", facts.speed_mbps);
  table.add("queues", facts.queues);
  table.add("numa_node", facts.numa_node >= 0 ? std::to_string(facts.numa_node) : "any");
  table.add("checksum_offload", yes_or_no(facts.checksum_offload));
}

void show_port_stats(const ViewContext& context, Table& table) {
  Counters frames;
  base::Stats stats;
  for (const runtime::Snapshot& core : take_snapshots(context.cores.shards())) {
    for (const auto& [name, value] : runtime::counters_of(core.frames)) frames[name] += value;
    frames["injected_losses"] += core.injected_losses;
    stats.add(core.stats);
  }
  for (const auto& [name, value] : frames) table.add(name, value);
  stats.for_each(
      [&](const char* name, const telemetry::Counter& counter) { table.add(name, counter.value()); });
}

void show_port_xstats(const ViewContext& context, Table& table) {
  for (const auto& [name, value] : context.port().xstats()) table.add(name, value);
}

void show_links(const ViewContext& context, Table& table) {
  const std::vector<runtime::Snapshot> cores = take_snapshots(context.cores.shards());
  for (std::uint64_t index = 0; const auto& [name, link, problem] : context.members()) {
    const pmd_glue::LinkStatus status = link != nullptr ? link->status() : pmd_glue::LinkStatus{.up = false};
    const pmd_glue::LinkAddress address = link != nullptr ? link->address() : pmd_glue::LinkAddress();
    std::array<std::uint64_t, 4> sums{};
    for (const runtime::Snapshot& core : cores) {
      const std::array each{core.links[index].received, core.links[index].sent, core.depths.paths_up[index],
                            core.depths.paths_down[index]};
      std::ranges::transform(sums, each, sums.begin(), std::plus());
    }
    table.add({{"port", index++},
               {"link", name},
               {"status", std::string(status.up ? "up" : "down")},
               {"address", address.ip ? address.ip.to_string() : "-"},
               {"mtu", address.mtu},
               {"rx_packets", sums[0]},
               {"tx_packets", sums[1]},
               {"paths_up", sums[2]},
               {"paths_down", sums[3]},
               {"problem", problem + (status.broken.empty() ? status.duplicate : status.broken)}});
  }
}

void show_paths(const ViewContext& context, Table& table) {
  using Health = transport::PathSet::Health;
  struct Row {
    std::uint16_t port;
    UdpAddress peer;
    AddressPair ends;
    std::uint8_t source_port;
    Health health;
    Path path;
    std::uint64_t bytes;
    std::uint64_t lost;
  };
  Gathered<Row> gathered(table);
  context.cores.on_endpoints([&](pollers::ServedEndpoint& served) {
    served.attachment.engine->for_each_session([&](const transport::Session& session) {
      session.paths().for_each([&](const transport::Path& path) {
        const Health health = session.paths().health_of(path);
        if (session.established() && (health != Health::unused || !path.standing.lane))
          gathered.add({served.attachment.port, session.remote().peer->dial.remote, path.ends(),
                        path.ports.port(), health, path.describe(), path.bytes_sent, path.packets_lost});
      });
    });
  });
  const std::vector<pmd_glue::Link::Member> members = context.members();
  for (const Row& row : gathered.rows) {
    table.add(
        {{"endpoint", row.port},
         {"peer", row.peer.to_string()},
         {"link", members[row.ends.link].name},
         {"to", row.ends.remote.ip.to_string()},
         {"spare_port", row.source_port},
         {"status",
          std::string(row.health == Health::up ? "up" : (row.health == Health::down ? "down" : "untried"))},
         {"mtu", row.path.mtu},
         {"rtt_ns", in_nanoseconds(row.path.round_trip)},
         {"window", row.path.window},
         {"tx_bytes", row.bytes},
         {"lost", row.lost}});
  }
}

void show_cores(const ViewContext& context, Table& table) {
  for (std::uint64_t index = 0; const runtime::Snapshot& core : take_snapshots(context.cores.shards())) {
    const base::Stats& stats = core.stats;
    table.add({{"core", index++},
               {"endpoints", core.endpoints},
               {"busy_ns", in_nanoseconds(core.busy)},
               {"idle_ns", in_nanoseconds(core.idle)},
               {"rx_packets", stats.packets_received.value()},
               {"tx_packets", stats.packets_sent.value()},
               {"rx_bytes", stats.packet_bytes_received.value()},
               {"tx_bytes", stats.packet_bytes_sent.value()},
               {"lost", stats.packets_lost.value()},
               {"dropped", core.frames.unsent + core.frames.malformed + core.injected_losses +
                               stats.dropped_no_room.value() + stats.dropped_malformed.value() +
                               stats.dropped_unauthentic.value()}});
  }
}

void show_traffic(const ViewContext& context, Table& table) {
  for (std::uint64_t index = 0; const runtime::Snapshot& core : take_snapshots(context.cores.shards())) {
    core.instruments.peers.for_each([&](const base::PeerTraffic& peer) {
      table.add({{"peer", name_of(peer)},
                 {"core", index},
                 {"sessions", peer.sessions},
                 {"rx_packets", peer.packets_received},
                 {"tx_packets", peer.packets_sent},
                 {"rx_bytes", peer.bytes_received},
                 {"tx_bytes", peer.bytes_sent},
                 {"lost", peer.packets_lost},
                 {"rtt_ns", in_nanoseconds(peer.round_trip)}});
    });
    ++index;
  }
}

void show_refusals(const ViewContext& context, Table& table) {
  for (const auto& [source, count] : refused_sources(context.cores.shards()))
    table.add({{"source", source.first.to_string()},
               {"reason", std::string(name(source.second))},
               {"handshakes", count}});
}

void show_peers(const ViewContext& context, Table& table) {
  struct Row {
    std::uint16_t port;
    UdpAddress address;
    Path path;
    PublicKey key;
  };
  Gathered<Row> gathered(table);
  context.cores.on_endpoints([&](pollers::ServedEndpoint& served) {
    served.attachment.engine->for_each_session([&](const transport::Session& session) {
      if (session.established())
        gathered.add({served.attachment.port, session.paths().first().ends().remote,
                      session.paths().lead().describe(), session.remote().public_key});
    });
  });
  for (const Row& row : gathered.rows) {
    table.add({{"endpoint", row.port},
               {"peer", row.address.to_string()},
               {"mtu", row.path.mtu},
               {"rtt_ns", in_nanoseconds(row.path.round_trip)},
               {"window", row.path.window},
               {"public_key", fmt::format("{:02x}...", fmt::join(std::span(row.key).first(8), ""))}});
  }
}

void show_endpoints(const ViewContext& context, Table& table) {
  struct Row {
    std::uint16_t port;
    std::uint64_t core;
    base::Depths depths;
  };
  Gathered<Row> gathered(table);
  std::uint64_t index = 0;
  context.cores.on_each([&](pollers::PollingCore& core) {
    for (const pollers::ServedEndpoint* served : core.endpoints()) {
      if (served->attachment.internal) continue;
      Row row{served->attachment.port, index, {}};
      served->attachment.engine->measure(row.depths);
      gathered.add(row);
    }
    ++index;
  });
  for (const Row& row : gathered.rows) {
    const Client* const holder = holder_of(context, row.port);
    table.add({{"endpoint", row.port},
               {"core", row.core},
               {"client", holder != nullptr ? fmt::format("{} ({})", holder->number, holder->name) : "-"},
               {"sessions", row.depths.sessions},
               {"operations", row.depths.operations},
               {"targets", row.depths.targets},
               {"unexpected_bytes", row.depths.unexpected_bytes}});
  }
}

// A tag or a key may be all that it takes to use a buffer. So no key is shown, and no tag of another user's.
void show_targets(const ViewContext& context, Table& table) {
  struct Row {
    std::uint16_t port;
    std::optional<std::uint64_t> tag;
    rma::TargetState state;
    rma::Rights rights;
    std::uint64_t length;
    std::optional<UdpAddress> peer;
  };
  std::set<std::uint16_t> own;
  for (const Client& client : context.clients) {
    if (client.user == context.caller.user) own.insert(client.ports.begin(), client.ports.end());
  }
  Gathered<Row> gathered(table);
  context.cores.on_endpoints([&](pollers::ServedEndpoint& served) {
    if (!context.caller.owner && !own.contains(served.attachment.port)) return;
    served.attachment.engine->for_each_target([&](const ops::Exposed& target) {
      gathered.add(
          {served.attachment.port,
           target.outcome.kind == TW_KIND_TARGET ? std::optional(target.tag()) : std::nullopt, target.state(),
           target.rights(), target.length(),
           target.channel != nullptr ? std::optional(target.channel->entry->dial.remote) : std::nullopt});
    });
  });
  for (const Row& row : gathered.rows) {
    const auto letter = [&](rma::Rights right, char shown) {
      return (row.rights & right) != 0 ? shown : '-';
    };
    table.add({{"endpoint", row.port},
               {"tag", row.tag ? fmt::format("{:#x}", *row.tag) : "region"},
               {"state", state_of(row.state)},
               {"access",
                std::string{letter(rma::kRead, 'r'), letter(rma::kWrite, 'w'), letter(rma::kAtomic, 'a')}},
               {"bytes", row.length},
               {"peer", row.peer ? row.peer->to_string() : "any"}});
  }
}

void show_clients(const ViewContext& context, Table& table) {
  for (const Client& client : context.clients)
    table.add({{"client", client.number},
               {"name", client.name},
               {"pid", client.pid},
               {"user", client.user},
               {"endpoints", client.ports.size()},
               {"copied_bytes", client.copied_bytes},
               {"direct_bytes", client.direct_bytes}});
}

void show_neighbour(const ViewContext& context, const Ip& ip, Table& table) {
  pmd_glue::Neighbour best;
  context.cores.on_each([&](pollers::PollingCore& core) {
    if (!best.mac) best = core.shard().link().neighbour(ip);
  });
  if (best.next_hop)
    table.add({{"next_hop", best.next_hop.to_string()}, {"mac", best.mac ? text_of(*best.mac) : "unknown"}});
}

}  // namespace tagwire::monitor
