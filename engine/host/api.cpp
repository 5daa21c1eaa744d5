// The public classes, which only pass each call on.
#include "engine/host/inline_endpoint.hpp"

namespace tagwire {

using core::Core;

Node Node::open(const NodeOptions& options) { return Node(std::make_shared<host::InlineNode>(options)); }
Endpoint Node::endpoint(const EndpointOptions& options) {
  return Endpoint(std::make_unique<host::InlineEndpoint>(node_, options));
}
MappedFile Node::map_file(const std::string& path, std::uint64_t size) {
  rma::Medium& medium = node_->map_file(path, size);
  return {
      std::shared_ptr<rma::Medium>(&medium, [node = node_](rma::Medium* mapped) { node->unmap(*mapped); }),
      medium.bytes()};
}
NodeInfo Node::info() const { return node_->info(); }
Counters Node::counters() const { return node_->counters(); }

Endpoint::Endpoint(std::unique_ptr<host::InlineEndpoint> endpoint) : endpoint_(std::move(endpoint)) {}
Endpoint::Endpoint(Endpoint&&) noexcept = default;
Endpoint& Endpoint::operator=(Endpoint&&) noexcept = default;
Endpoint::~Endpoint() = default;

Address Endpoint::address() const { return endpoint_->address(); }
Peer Endpoint::peer(std::string_view address) const { return Peer(Address::parse(address)); }
std::optional<PublicKey> Endpoint::public_key(const Peer& peer) const {
  return endpoint_->with_core([&](Core& core) { return core.public_key(peer); });
}
std::optional<Path> Endpoint::path(const Peer& peer) const {
  return endpoint_->with_core([&](Core& core) { return core.path(peer); });
}

Operation Endpoint::send(const Peer& peer, ConstBuffers data, const SendOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.send(peer, std::nullopt, data, options); });
}
Operation Endpoint::send(const Peer& peer, Tag tag, ConstBuffers data, const SendOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.send(peer, tag, data, options); });
}
Operation Endpoint::receive(Buffers buffer, const ReceiveOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.receive(std::nullopt, buffer, options); });
}
Operation Endpoint::receive(Tag tag, Buffers buffer, const ReceiveOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.receive(tag, buffer, options); });
}
Operation Endpoint::receive(const Message& claimed, Buffers buffer, std::uint64_t context) {
  return endpoint_->with_core([&](Core& core) { return core.receive(claimed, buffer, context); });
}
Operation Endpoint::receive_many(std::span<std::byte> buffer, const ReceiveManyOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.receive_many(std::nullopt, buffer, options); });
}
Operation Endpoint::receive_many(Tag tag, std::span<std::byte> buffer, const ReceiveManyOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.receive_many(tag, buffer, options); });
}
std::optional<Message> Endpoint::peek(Tag tag, const ReceiveOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.peek(tag, options); });
}
std::optional<Message> Endpoint::claim(Tag tag, const ReceiveOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.claim(tag, options); });
}
bool Endpoint::discard(const Message& claimed) {
  return endpoint_->with_core([&](Core& core) { return core.discard(claimed); });
}

Target Endpoint::expose(Buffers buffer, const TargetOptions& options) {
  return endpoint_->expose(options, [&](Core& core) { return core.expose(buffer, options); });
}
Target Endpoint::expose_constant(ConstBuffers data, const TargetOptions& options) {
  return endpoint_->expose(options, [&](Core& core) { return core.expose_constant(data, options); });
}
Region Endpoint::open_region(Buffers buffer, const RegionOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.open_region(buffer, options); });
}
Region Endpoint::open_constant_region(ConstBuffers data, const RegionOptions& options) {
  return endpoint_->with_core([&](Core& core) { return core.open_constant_region(data, options); });
}
Operation Endpoint::write(const Peer& peer, Tag tag, ConstBuffers data, const RmaOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.write(peer, tag, data, options); });
}
Operation Endpoint::read(const Peer& peer, Tag tag, Buffers buffer, const RmaOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.read(peer, tag, buffer, options); });
}
Operation Endpoint::write(const Peer& peer, Key key, ConstBuffers data, const RmaOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.write(peer, key, data, options); });
}
Operation Endpoint::read(const Peer& peer, Key key, Buffers buffer, const RmaOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.read(peer, key, buffer, options); });
}
Operation Endpoint::atomic(const Peer& peer, Tag tag, const Atomic& atomic, const RmaOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.atomic(peer, tag, atomic, options); });
}
Operation Endpoint::atomic(const Peer& peer, Key key, const Atomic& atomic, const RmaOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.atomic(peer, key, atomic, options); });
}
Operation Endpoint::commit(const Peer& peer, Key key, std::span<const Range> ranges,
                           const CommitOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.commit(peer, key, ranges, options); });
}
Operation Endpoint::finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) {
  return endpoint_->start(peer, [&](Core& core) { return core.finish(peer, tag, code, options); });
}
bool Endpoint::cancel(const Operation& operation) {
  return endpoint_->with_core([&](Core& core) { return core.cancel(operation); });
}

std::size_t Endpoint::poll(std::span<Completion> completions) {
  return endpoint_->poll(completions, std::nullopt);
}
std::size_t Endpoint::wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) {
  return endpoint_->poll(completions, timeout);
}
int Endpoint::descriptor() { return endpoint_->descriptor(); }
void Endpoint::close() { endpoint_->close(); }

Counters Endpoint::counters() const {
  Counters counters;
  endpoint_->with_core([&](Core& core) {
    core.stats().for_each(
        [&](const char* name, const telemetry::Counter& counter) { counters[name] = counter.value(); });
  });
  return counters;
}

}  // namespace tagwire
