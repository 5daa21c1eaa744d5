// Starts the polling cores, assigns each new endpoint to one, and adds up their counters.
#include "engine/pollers/poller_pool.hpp"

#include <fmt/format.h>

#include "engine/base/address_table.hpp"
#include "engine/runtime/credentials.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::pollers {

PollerPool::PollerPool(const NodeOptions& options, const crypto::Secret* node_key)
    : link_name_(options.link),
      credentials_(runtime::load_credentials(options)),
      key_file_(runtime::key_file_of(options)) {
  if (node_key != nullptr && options.node_key_file.empty())
    credentials_.identity = crypto::KeyPair::from(*node_key);
  const std::vector<int> cpus = runtime::link_options(options).cpus;
  for (auto& link : runtime::open_links(options))
    cores_.push_back(
        std::make_unique<PollingCore>(std::move(link), cores_.size(), cpus[cores_.size()], options.spin));
}

void PollerPool::Evict::operator()(ServedEndpoint* served) const {
  core->evict(*served);
  delete served;
}

PollerPool::Lease PollerPool::admit(const EndpointOptions& options, const ServedEndpoint::Client& client,
                                    ipc::Handles& handles, const runtime::Identity& identity) {
  if (options.core.value_or(0) >= cores_.size())
    throw Error(Error::Kind::configuration,
                fmt::format("endpoint: core is out of range; give 0 to {}", cores_.size() - 1));
  PollingCore& core =
      options.core ? *cores_[*options.core] : **std::ranges::min_element(cores_, {}, &PollingCore::load);
  // All that takes time is done on this thread.
  auto served = runtime::translating_errors([&] {
    return std::make_unique<ServedEndpoint>(
        core.shard().prepare(
            {.options = options, .credentials = identity.applied_to(credentials_), .cannot_retry = true}),
        client, options.max_operations, handles);
  });
  handles.address.ip = base::number_of({core.shard().link().address().ip});
  core.admit(*served);
  return {served.release(), {&core}};
}

NodeInfo PollerPool::info() const {
  NodeInfo info = runtime::info_of(link_name_, cores_.front()->shard().link(), credentials_);
  info.key_file = key_file_;
  info.cores = static_cast<std::uint32_t>(cores_.size());
  return info;
}

Counters PollerPool::counters() {
  Counters counters{{"link_changes", cores_.front()->shard().link().status().changes}};
  for (std::size_t index = 0; index < cores_.size(); ++index) {
    pmd_glue::LinkCounters frames;
    cores_[index]->call([&] { frames = cores_[index]->shard().link().counters(); });
    for (const auto& [name, value] : runtime::counters_of(frames)) {
      counters[name] += value;
      counters[fmt::format("core{}.{}", index, name)] = value;
    }
  }
  return counters;
}

void PollerPool::set_credentials(const transport::Credentials& credentials) {
  // The old allow-list is freed here, and not on a core.
  const transport::Credentials old = std::exchange(credentials_, credentials);
  on_endpoints([this](ServedEndpoint& served) { served.attachment.engine->set_credentials(credentials_); });
}

std::vector<runtime::Shard*> PollerPool::shards() const {
  std::vector<runtime::Shard*> shards(cores_.size());
  std::ranges::transform(cores_, shards.begin(), [](const auto& core) { return &core->shard(); });
  return shards;
}

void PollerPool::on_each(const std::function<void(PollingCore&)>& job) {
  for (const auto& core : cores_) core->call([&] { job(*core); });
}

void PollerPool::on_endpoints(const std::function<void(ServedEndpoint&)>& job) {
  on_each([&](PollingCore& core) {
    for (ServedEndpoint* served : core.endpoints()) {
      core.shard().wake(served->attachment);
      job(*served);
    }
  });
}

}  // namespace tagwire::pollers
