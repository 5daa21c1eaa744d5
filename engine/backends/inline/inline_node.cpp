// Opens inline endpoints, runs their shard's turns, and signals their completions.
#include "engine/backends/inline/inline_node.hpp"

#include <sys/eventfd.h>

#include "engine/backends/inline/inline_endpoint.hpp"
#include "engine/runtime/credentials.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::backends {

InlineNode::InlineNode(const NodeOptions& options)
    : link_name_(options.link),
      credentials_(runtime::load_credentials(options)),
      key_file_(runtime::key_file_of(options)),
      shard_(std::move(runtime::open_links(options).front())),
      progress_thread_([this] { return turn_for_caller(); }, shard_.link().descriptor()),
      monitor_(runtime::info_of(link_name_, shard_.link(), credentials_), {&shard_}) {
  monitor_.serve(options.metrics);
}

std::unique_ptr<EndpointBackend> InlineNode::open_endpoint(const EndpointOptions& options,
                                                           const runtime::Identity& identity) {
  if (options.core.value_or(0) != 0)
    throw Error(Error::Kind::configuration,
                "endpoint: core is out of range; leave it out, or give the node cores");
  return std::make_unique<InlineEndpoint>(
      *this, shard_.prepare({.options = options, .credentials = identity.applied_to(credentials_)}));
}

NodeInfo InlineNode::info() {
  NodeInfo info = runtime::info_of(link_name_, shard_.link(), credentials_);
  info.key_file = key_file_;
  return info;
}

std::string InlineNode::metrics() {
  std::vector<runtime::Snapshot> own(1);
  {
    const auto guard = enter();
    shard_.snapshot(own.front());
  }
  return monitor_.text(own);
}

Counters InlineNode::counters() {
  const auto guard = enter();
  Counters counters = runtime::counters_of(shard_.link().counters());
  counters["link_changes"] = shard_.link().status().changes;
  return counters;
}

void InlineNode::add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) {
  const auto guard = enter();
  shard_.add_mapping(std::move(mapping));
}

void InlineNode::remove_mapping(const rma::PersistentMapping& mapping) {
  const auto guard = enter();
  shard_.remove_mapping(mapping);
}

void InlineNode::signal_completions() {
  for (Signal& each : signals_) {
    if (each.raised == each.engine->has_completions()) continue;
    each.raised = !each.raised;
    eventfd_t ignored = 0;
    each.raised ? eventfd_write(each.ready.get(), 1) : eventfd_read(each.ready.get(), &ignored);
  }
}

Duration InlineNode::turn_for_caller() {
  const bool active = shard_.turn(/*linger=*/false);
  signal_completions();
  return active ? pmd_glue::Backoff::kSpin : shard_.pause(kNever);
}

}  // namespace tagwire::backends
