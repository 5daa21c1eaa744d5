// Collects a snapshot from each shard for a scrape, and sets up the HTTP pages.
#include "engine/monitor/monitor.hpp"

#include <system_error>

#include <fmt/format.h>

#include "engine/base/address_table.hpp"
#include "engine/base/text.hpp"
#include "engine/monitor/metrics.hpp"
#include "engine/runtime/address.hpp"

namespace tagwire::monitor {

UdpAddress metrics_address(const std::string& text) {
  constexpr std::uint16_t kUsualPort = 9464;
  std::string whole = text.find_first_not_of("0123456789") == std::string::npos ? ":" + text : text;
  if (whole.starts_with(':') && !whole.starts_with("::")) whole.insert(0, "127.0.0.1");
  const Address address = Address::parse(whole);
  return {base::ip_of(address.ip), runtime::AddressText(whole).port ? address.port : kUsualPort};
}

std::unique_ptr<telemetry::Exporter> start_exporter(const std::string& address,
                                                    telemetry::Exporter::Routes routes) {
  if (address.empty()) return nullptr;
  const UdpAddress at = metrics_address(address);
  try {
    return std::make_unique<telemetry::Exporter>(at, std::move(routes));
  } catch (const std::system_error& error) {
    throw Error(
        Error::Kind::system,
        fmt::format("metrics: cannot listen on {} ({}); choose a free port on an address of this machine",
                    at.to_string(), error.code().message()));
  }
}

std::vector<runtime::Snapshot> take_snapshots(std::span<runtime::Shard* const> shards) {
  std::vector<runtime::Snapshot> snapshots(shards.size());
  for (std::size_t core = 0; core < shards.size(); ++core) {
    if (!shards[core]->mailbox().call([&] { shards[core]->snapshot(snapshots[core]); },
                                      std::chrono::seconds(2)))
      throw Error(Error::Kind::system,
                  fmt::format("core {} makes no progress; check what else runs on its CPU", core));
  }
  return snapshots;
}

RefusedSources refused_sources(std::span<runtime::Shard* const> shards) {
  RefusedSources all;
  for (const runtime::Snapshot& core : take_snapshots(shards)) {
    for (const auto& [ip, reason, count] : core.instruments.refusals.sources()) all[{ip, reason}] += count;
  }
  return all;
}

Monitor::Monitor(NodeInfo node, std::vector<runtime::Shard*> shards, Extras extras)
    : node_(std::move(node)), shards_(std::move(shards)), extras_(std::move(extras)) {}

Monitor::~Monitor() = default;

std::string Monitor::text(std::span<const runtime::Snapshot> cores) const {
  telemetry::Report report;
  add_metrics(report, node_, shards_.front()->link(), cores);
  if (extras_.add) extras_.add(report);
  return report.text();
}

void Monitor::serve(const std::string& address) {
  using Page = telemetry::Exporter::Page;
  const auto health = [this] {
    take_snapshots(shards_);
    return Page{.text = "ok\n"};
  };
  const auto readiness = [this, health] {
    if (extras_.admitting && !extras_.admitting()) return Page{false, "it is stopping\n"};
    pmd_glue::Link& link = shards_.front()->link();
    if (!link.status().up) return Page{false, "the link is down\n"};
    Page page = health();
    for (const auto& member : link.members(node_.link)) {
      if (member.link == nullptr || !member.link->status().up)
        page.text += base::printable(member.name) + " is down\n";
    }
    return page;
  };
  exporter_ = start_exporter(
      address,
      {{"/metrics", [this] { return Page{.text = text()}; }}, {"/healthz", health}, {"/readyz", readiness}});
}

}  // namespace tagwire::monitor
