// Defines each metric family: its name, its help text, and the counter that it comes from.
#include "engine/monitor/metrics.hpp"

#include "engine/base/text.hpp"

namespace tagwire::monitor {
namespace {

using base::Depths;
using base::PeerTraffic;
using base::Stats;
using pmd_glue::LinkCounters;
using runtime::Snapshot;
using telemetry::Report;

double in_seconds(Duration time) { return std::chrono::duration<double>(time).count(); }

// Adds families that have a sample for each core, and perhaps for each value of one more label.
class ByCore {
 public:
  ByCore(Report& report, std::span<const Snapshot> cores) : report_(report), cores_(cores) {}

  ByCore& begin(std::string_view name, std::string_view help, std::string_view label = {}) {
    report_.begin(name, help);
    label_ = label;
    return *this;
  }
  template <class Field>
  ByCore& add(Field field, std::string_view value = {}) {
    each([&](const std::string& core, const Snapshot& snapshot) {
      label_.empty() ? report_.add({{"core", core}}, read(snapshot, field))
                     : report_.add({{"core", core}, {label_, value}}, read(snapshot, field));
    });
    return *this;
  }
  template <class Field>
  ByCore& add_peers(Field PeerTraffic::* field, std::string_view value = {}) {
    each([&](const std::string& core, const Snapshot& snapshot) {
      snapshot.instruments.peers.for_each([&](const PeerTraffic& peer) {
        label_.empty()
            ? report_.add({{"core", core}, {"peer", name_of(peer)}}, plain(peer.*field))
            : report_.add({{"core", core}, {"peer", name_of(peer)}, {label_, value}}, plain(peer.*field));
      });
    });
    return *this;
  }

 private:
  static std::uint64_t plain(std::uint64_t value) { return value; }
  static double plain(Duration value) { return in_seconds(value); }
  static auto read(const Snapshot& from, telemetry::Counter Stats::* field) {
    return (from.stats.*field).value();
  }
  static auto read(const Snapshot& from, std::uint64_t LinkCounters::* field) { return from.frames.*field; }
  static auto read(const Snapshot& from, telemetry::Latencies base::Instruments::* field) {
    return from.instruments.*field;
  }
  template <class T>
  static T read(const Snapshot& from, T Depths::* field) {
    return from.depths.*field;
  }
  template <class T>
  static auto read(const Snapshot& from, T Snapshot::* field) {
    return plain(from.*field);
  }

  template <class Visit>
  void each(Visit visit) {
    for (std::size_t core = 0; core < cores_.size(); ++core) visit(std::to_string(core), cores_[core]);
  }

  Report& report_;
  std::span<const Snapshot> cores_;
  std::string_view label_;
};

void add_traffic(ByCore& out) {
  out.begin("frames_total", "Frames on the port, or datagrams on udp.", "direction")
      .add(&LinkCounters::received, "received")
      .add(&LinkCounters::sent, "sent");
  out.begin("handed_off_frames_total", "Frames that came on this core's queue for another core.")
      .add(&LinkCounters::handed_off);
  out.begin("packets_total", "Packets of the endpoints.", "direction")
      .add(&Stats::packets_received, "received")
      .add(&Stats::packets_sent, "sent");
  out.begin("packet_bytes_total", "Their UDP payload.", "direction")
      .add(&Stats::packet_bytes_received, "received")
      .add(&Stats::packet_bytes_sent, "sent");
  out.begin("payload_bytes_total", "Data that messages, reads and writes have moved.", "direction")
      .add(&Stats::bytes_received, "received")
      .add(&Stats::bytes_sent, "sent");
  out.begin("drops_total", "Frames and packets that were dropped here.", "reason")
      .add(&LinkCounters::foreign, "foreign")
      .add(&LinkCounters::fragmented, "fragment")
      .add(&LinkCounters::malformed, "bad_frame")
      .add(&LinkCounters::unsent, "unsent")
      .add(&Stats::dropped_malformed, "malformed")
      .add(&Stats::dropped_unauthentic, "unauthentic")
      .add(&Stats::dropped_replayed, "replayed")
      .add(&Stats::dropped_unknown_session, "unknown_session")
      .add(&Stats::dropped_no_room, "no_room")
      .add(&Snapshot::injected_losses, "injected");

  out.begin("peer_packets_total", "Packets of sessions.", "direction")
      .add_peers(&PeerTraffic::packets_received, "received")
      .add_peers(&PeerTraffic::packets_sent, "sent");
  out.begin("peer_bytes_total", "Their UDP payload.", "direction")
      .add_peers(&PeerTraffic::bytes_received, "received")
      .add_peers(&PeerTraffic::bytes_sent, "sent");
  out.begin("peer_lost_packets_total", "Packets that did not reach the peer.")
      .add_peers(&PeerTraffic::packets_lost);
  out.begin("peer_round_trip_seconds", "The smoothed round trip of its latest active session.")
      .add_peers(&PeerTraffic::round_trip);
}

void add_transport(ByCore& out) {
  out.begin("lost_packets_total", "Packets that were sent and did not arrive.").add(&Stats::packets_lost);
  out.begin("retransmissions_total", "Packets that carried data again.").add(&Stats::packets_resent);
  out.begin("probes_total", "Timeouts that sent a probe.").add(&Stats::probes_sent);
  out.begin("round_trip_seconds", "From a packet to its acknowledgement.")
      .add(&base::Instruments::round_trips);
  out.begin("credit_stalls_total", "Short sends that went header-only for lack of credit.")
      .add(&Stats::credit_stalls);
  out.begin("window_stalls_total", "Times that a congestion window became full.").add(&Stats::window_stalls);
  out.begin("mtu_fallbacks_total", "Times that a path's MTU was lowered.").add(&Stats::mtu_fallbacks);
  out.begin("route_changes_total", "Times that a session changed its source port.")
      .add(&Stats::route_changes);
  out.begin("migrations_total", "Times that a peer proved a new address or port.").add(&Stats::migrations);
  out.begin("path_failures_total", "Times that a path fell silent while another worked.")
      .add(&Stats::path_failures);
  out.begin("sessions", "Sessions that are open, or nearly.").add(&Depths::sessions);
  out.begin("sessions_opened_total", "Completed handshakes.").add(&Stats::sessions_opened);
  out.begin("sessions_evicted_total", "Sessions that were closed for being idle.")
      .add(&Stats::sessions_evicted);
  out.begin("authentication_failures_total", "Handshake packets that were refused.", "reason")
      .add(&Stats::refused_wrong_key, "wrong_key")
      .add(&Stats::refused_wrong_security, "wrong_security")
      .add(&Stats::refused_not_allowed, "not_allowed");
  out.begin("protocol_errors_total", "Authentic packets that broke the protocol.")
      .add(&Stats::protocol_errors);
}

void add_operations(ByCore& out) {
  out.begin("operation_seconds", "From an operation's first packet to its success.")
      .add(&base::Instruments::operations);
  out.begin("failed_operations_total", "Operations started here that failed, but for cancelled ones.")
      .add(&Stats::operations_failed);
  out.begin("refused_operations_total", "Peers' operations that were turned down.")
      .add(&Stats::operations_refused);
  out.begin("targets_total", "Use-once targets that have ended.", "outcome")
      .add(&Stats::targets_completed, "completed")
      .add(&Stats::targets_declined, "declined")
      .add(&Stats::targets_aborted, "aborted")
      .add(&Stats::targets_revoked, "revoked")
      .add(&Stats::targets_expired, "expired")
      .add(&Stats::targets_failed, "failed");
  out.begin("flushes_total", "Operations that had their data made persistent.", "outcome")
      .add(&Stats::flushes_done, "done")
      .add(&Stats::flushes_failed, "failed");
  out.begin("queue_depth", "Entries in the endpoints' queues.", "queue")
      .add(&Depths::operations, "operations")
      .add(&Depths::completions, "completions")
      .add(&Depths::frames, "frames")
      .add(&Depths::messages, "messages")
      .add(&Depths::targets, "targets");
  out.begin("unexpected_bytes", "Messages that wait for a receive.").add(&Depths::unexpected_bytes);
  out.begin("endpoint_use_ratio", "How near the fullest endpoint is to a limit.", "limit")
      .add(&Depths::operations_share, "max_operations")
      .add(&Depths::unexpected_share, "unexpected_bytes");
  out.begin("endpoints", "Open endpoints.").add(&Snapshot::endpoints);
  out.begin("core_seconds_total", "Time in polling cycles that found work, and the rest.", "state")
      .add(&Snapshot::busy, "busy")
      .add(&Snapshot::idle, "idle");
}

using Members = std::vector<pmd_glue::Link::Member>;

void add_members(Report& report, const Members& members, std::span<const Snapshot> cores) {
  const auto for_each = [&](std::string_view name, std::string_view help, auto add) {
    report.begin(name, help);
    for (std::size_t index = 0; index < members.size(); ++index)
      add(base::printable(members[index].name), index);
  };
  const auto sum = [&](auto read) {
    std::uint64_t total = 0;
    for (const Snapshot& core : cores) total += read(core);
    return total;
  };
  for_each("member_link_up", "1 while this one of the node's links has a carrier.",
           [&](const std::string& link, std::size_t index) {
             report.add({{"link", link}},
                        members[index].link != nullptr && members[index].link->status().up ? 1.0 : 0.0);
           });
  for_each("member_frames_total", "Its frames.", [&](const std::string& link, std::size_t index) {
    report.add({{"link", link}, {"direction", "received"}},
               sum([&](const Snapshot& core) { return core.links[index].received; }));
    report.add({{"link", link}, {"direction", "sent"}},
               sum([&](const Snapshot& core) { return core.links[index].sent; }));
  });
  for_each("paths", "Paths that leave on it, of sessions that have several.",
           [&](const std::string& link, std::size_t index) {
             report.add({{"link", link}, {"state", "up"}},
                        sum([&](const Snapshot& core) { return core.depths.paths_up[index]; }));
             report.add({{"link", link}, {"state", "down"}},
                        sum([&](const Snapshot& core) { return core.depths.paths_down[index]; }));
           });
}

// Only a node with several links has a label for the link.
void add_ports(Report& report, Members members) {
  const bool several = members.size() > 1;
  std::erase_if(members,
                [](const auto& each) { return each.link == nullptr || each.link->control() == nullptr; });
  if (members.empty()) return;
  report.begin("port_xstats_total", "The driver's own counters.");
  for (const auto& member : members) {
    // A driver may repeat one of DPDK's names, and Prometheus takes no series twice.
    std::map<std::string, std::uint64_t> xstats;
    for (const auto& [name, value] : member.link->control()->xstats())
      xstats.emplace(base::printable(name), value);
    for (const auto& [name, value] : xstats)
      several ? report.add({{"link", base::printable(member.name)}, {"name", name}}, value)
              : report.add({{"name", name}}, value);
  }
  report.begin("packet_buffers", "Buffers of each pool. Those in a receive ring are used.");
  for (std::size_t index = 0; const auto& member : members) {
    for (const auto& pool : member.link->control()->pools()) {
      const std::string name = std::to_string(index++);
      report.add({{"pool", name}, {"state", "used"}}, pool.used);
      report.add({{"pool", name}, {"state", "free"}}, pool.size - pool.used);
    }
  }
}

void add_link(Report& report, const NodeInfo& node, const pmd_glue::Link& link) {
  const pmd_glue::LinkStatus status = link.status();
  report.begin("info", "Always 1.");
  report.add({{"version", TAGWIRE_VERSION},
              {"link", base::printable(node.link)},
              {"address", link.address().ip.to_string()},
              {"cipher", node.cipher}},
             1.0);
  report.begin("link_up", "1 while the link has a carrier, or any of several.");
  report.add({}, status.up ? 1.0 : 0.0);
  report.begin("link_changes_total", "Times that it went down or came up.");
  report.add({}, status.changes);
  report.begin("link_mtu_bytes", "Its MTU.");
  report.add({}, std::uint64_t{node.mtu});
  report.begin("steering", "1 for the way that packets reach their core.");
  for (const char* method : {"rte_flow", "software", "kernel", "none"})
    report.add({{"method", method}}, status.steering == method ? 1.0 : 0.0);
}

}  // namespace

std::string name_of(const PeerTraffic& peer) { return peer.ip ? peer.ip.to_string() : "other"; }

void add_metrics(Report& report, const NodeInfo& node, pmd_glue::Link& link,
                 std::span<const Snapshot> cores) {
  add_link(report, node, link);
  add_members(report, link.members(node.link), cores);
  add_ports(report, link.members(node.link));
  ByCore out(report, cores);
  add_traffic(out);
  add_transport(out);
  add_operations(out);
}

}  // namespace tagwire::monitor
