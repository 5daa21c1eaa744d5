#include "engine/host/inline_node.hpp"

#include <sys/eventfd.h>

#include "engine/host/credentials.hpp"
#include "engine/host/inline_endpoint.hpp"
#include "engine/host/links.hpp"

namespace tagwire::host {

InlineNode::InlineNode(const NodeOptions& options)
    : link_name_(options.link),
      credentials_(load_credentials(options)),
      shard_(std::move(open_links(options).front())),
      stand_in_([this] { return turn_for_caller(); }, shard_.link().descriptor()),
      monitor_(info_of(link_name_, shard_.link(), credentials_), {&shard_}) {
  monitor_.serve(options.metrics);
}

std::unique_ptr<EndpointHost> InlineNode::open_endpoint(std::shared_ptr<NodeHost> self,
                                                        const EndpointOptions& options) {
  if (options.core.value_or(0) != 0)
    throw Error(Error::Kind::configuration,
                "endpoint: core is out of range; leave it out, or give the node cores");
  return std::make_unique<InlineEndpoint>(std::static_pointer_cast<InlineNode>(self),
                                          shard_.prepare(options, credentials_, /*queued=*/false));
}

NodeInfo InlineNode::info() { return info_of(link_name_, shard_.link(), credentials_); }

std::string InlineNode::metrics() {
  std::vector<Snapshot> own(1);
  {
    const auto presence = enter();
    shard_.snapshot(own.front());
  }
  return monitor_.text(own);
}

Counters InlineNode::counters() {
  const auto presence = enter();
  Counters counters = counters_of(shard_.link().counters());
  counters["link_changes"] = shard_.link().status().changes;
  return counters;
}

void InlineNode::add_medium(std::shared_ptr<rma::Medium> medium) {
  const auto presence = enter();
  shard_.add_medium(std::move(medium));
}

void InlineNode::remove_medium(const rma::Medium& medium) {
  const auto presence = enter();
  shard_.remove_medium(medium);
}

void InlineNode::signal_completions() {
  for (Signal& each : signals_) {
    if (each.raised == each.core->has_completions()) continue;
    each.raised = !each.raised;
    eventfd_t ignored = 0;
    each.raised ? eventfd_write(each.ready.get(), 1) : eventfd_read(each.ready.get(), &ignored);
  }
}

Duration InlineNode::turn_for_caller() {
  const bool active = shard_.turn(/*linger=*/false);
  signal_completions();
  return active ? Backoff::kSpin : shard_.pause(kNever);
}

}  // namespace tagwire::host
