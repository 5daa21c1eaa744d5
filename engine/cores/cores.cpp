#include "engine/cores/cores.hpp"

#include <fmt/format.h>

#include "engine/host/credentials.hpp"
#include "engine/host/links.hpp"

namespace tagwire::cores {

Cores::Cores(const NodeOptions& options)
    : link_name_(options.link), credentials_(host::load_credentials(options)) {
  const std::vector<int> cpus = host::link_options(options).cpus;
  for (auto& link : host::open_links(options))
    cores_.push_back(
        std::make_unique<PollingCore>(std::move(link), cores_.size(), cpus[cores_.size()], options.spin));
}

void Cores::Evict::operator()(Tenant* tenant) const {
  core->evict(*tenant);
  delete tenant;
}

Cores::Tenancy Cores::admit(const EndpointOptions& options, const ClientMemory& memory,
                            queues::Handles& handles) {
  if (options.core.value_or(0) >= cores_.size())
    throw Error(Error::Kind::configuration,
                fmt::format("endpoint: core is out of range; give 0 to {}", cores_.size() - 1));
  PollingCore& core =
      options.core ? *cores_[*options.core] : **std::ranges::min_element(cores_, {}, &PollingCore::load);
  // All that takes time is done on this thread.
  auto tenant = host::translating_errors([&] {
    return std::make_unique<Tenant>(core.shard().prepare(options, credentials_, /*queued=*/true), memory,
                                    options.max_operations, handles);
  });
  handles.address.ip = core.shard().link().ip();
  core.admit(*tenant);
  return {tenant.release(), {&core}};
}

NodeInfo Cores::info() const {
  NodeInfo info = host::info_of(link_name_, cores_.front()->shard().link(), credentials_);
  info.cores = static_cast<std::uint32_t>(cores_.size());
  return info;
}

Counters Cores::counters() {
  Counters counters{{"link_changes", cores_.front()->shard().link().status().changes}};
  for (std::size_t index = 0; index < cores_.size(); ++index) {
    pmd_glue::LinkCounters frames;
    cores_[index]->call([&] { frames = cores_[index]->shard().link().counters(); });
    for (const auto& [name, value] : host::counters_of(frames)) {
      counters[name] += value;
      counters[fmt::format("core{}.{}", index, name)] = value;
    }
  }
  return counters;
}

void Cores::set_credentials(const transport::Credentials& credentials) {
  // The old allow-list is freed here, and not on a core.
  const transport::Credentials old = std::exchange(credentials_, credentials);
  on_tenants([this](Tenant& tenant) { tenant.attachment.core->set_credentials(credentials_); });
}

std::vector<host::Shard*> Cores::shards() const {
  std::vector<host::Shard*> shards(cores_.size());
  std::ranges::transform(cores_, shards.begin(), [](const auto& core) { return &core->shard(); });
  return shards;
}

void Cores::on_each(const std::function<void(PollingCore&)>& job) {
  for (const auto& core : cores_) core->call([&] { job(*core); });
}

void Cores::on_tenants(const std::function<void(Tenant&)>& job) {
  on_each([&](PollingCore& core) {
    for (Tenant* tenant : core.tenants()) {
      core.shard().wake(tenant->attachment);
      job(*tenant);
    }
  });
}

}  // namespace tagwire::cores
