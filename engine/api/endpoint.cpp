// The public `Endpoint`, which only passes each call on.
#include "engine/backends/backend.hpp"

namespace tagwire {

Endpoint::Endpoint(std::shared_ptr<backends::EndpointBackend> endpoint) : endpoint_(std::move(endpoint)) {}
Endpoint::Endpoint(Endpoint&&) noexcept = default;
Endpoint& Endpoint::operator=(Endpoint&&) noexcept = default;
Endpoint::~Endpoint() = default;

Address Endpoint::address() const { return endpoint_->address; }
Peer Endpoint::peer(std::string_view address) const { return Peer(Address::parse(address)); }
std::optional<PublicKey> Endpoint::public_key(const Peer& peer) const {
  return endpoint_->inherited() ? std::nullopt : endpoint_->public_key(peer);
}
std::optional<Path> Endpoint::path(const Peer& peer) const {
  return endpoint_->inherited() ? std::nullopt : endpoint_->path(peer);
}

Operation Endpoint::send(const Peer& peer, ConstBuffers data, const SendOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->send(peer, std::nullopt, data, options);
}
Operation Endpoint::send(const Peer& peer, Tag tag, ConstBuffers data, const SendOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->send(peer, tag, data, options);
}
Operation Endpoint::receive(Buffers buffer, const ReceiveOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->receive(std::nullopt, buffer, options);
}
Operation Endpoint::receive(Tag tag, Buffers buffer, const ReceiveOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->receive(tag, buffer, options);
}
Operation Endpoint::receive(const Message& claimed, Buffers buffer, std::uint64_t context) {
  return endpoint_->inherited() ? Status::closed : endpoint_->receive(claimed, buffer, context);
}
Operation Endpoint::receive_many(std::span<std::byte> buffer, const ReceiveManyOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->receive_many(std::nullopt, buffer, options);
}
Operation Endpoint::receive_many(Tag tag, std::span<std::byte> buffer, const ReceiveManyOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->receive_many(tag, buffer, options);
}
std::optional<Message> Endpoint::peek(Tag tag, const ReceiveOptions& options) {
  return endpoint_->inherited() ? std::nullopt : endpoint_->peek(tag, options, /*claim=*/false);
}
std::optional<Message> Endpoint::claim(Tag tag, const ReceiveOptions& options) {
  return endpoint_->inherited() ? std::nullopt : endpoint_->peek(tag, options, /*claim=*/true);
}
bool Endpoint::discard(const Message& claimed) {
  return !endpoint_->inherited() && endpoint_->discard(claimed);
}

Target Endpoint::expose(Buffers buffer, const TargetOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->expose(buffer, options);
}
Target Endpoint::expose_constant(ConstBuffers data, const TargetOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->expose_constant(data, options);
}
Region Endpoint::open_region(Buffers buffer, const RegionOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->open_region(buffer, options);
}
Region Endpoint::open_constant_region(ConstBuffers data, const RegionOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->open_constant_region(data, options);
}
Operation Endpoint::write(const Peer& peer, Tag tag, ConstBuffers data, const RmaOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->write(peer, tag, data, options);
}
Operation Endpoint::write(const Peer& peer, Key key, ConstBuffers data, const RmaOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->write(peer, key, data, options);
}
Operation Endpoint::read(const Peer& peer, Tag tag, Buffers buffer, const RmaOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->read(peer, tag, buffer, options);
}
Operation Endpoint::read(const Peer& peer, Key key, Buffers buffer, const RmaOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->read(peer, key, buffer, options);
}
Operation Endpoint::atomic(const Peer& peer, Tag tag, const Atomic& atomic, const RmaOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->atomic(peer, tag, atomic, options);
}
Operation Endpoint::atomic(const Peer& peer, Key key, const Atomic& atomic, const RmaOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->atomic(peer, key, atomic, options);
}
Operation Endpoint::commit(const Peer& peer, Key key, std::span<const Range> ranges,
                           const CommitOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->commit(peer, key, ranges, options);
}
Operation Endpoint::finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) {
  return endpoint_->inherited() ? Status::closed : endpoint_->finish(peer, tag, code, options);
}
bool Endpoint::cancel(const Operation& operation) {
  return !endpoint_->inherited() && endpoint_->cancel(operation);
}

std::size_t Endpoint::poll(std::span<Completion> completions) {
  return endpoint_->inherited() ? 0 : endpoint_->poll(completions, std::nullopt);
}
std::size_t Endpoint::wait(std::span<Completion> completions, std::chrono::nanoseconds timeout) {
  return endpoint_->inherited() ? 0 : endpoint_->poll(completions, timeout);
}
void Endpoint::flush() {
  if (!endpoint_->inherited()) endpoint_->flush();
}
int Endpoint::descriptor() { return endpoint_->inherited() ? -1 : endpoint_->descriptor(); }
bool Endpoint::prepare_wait() { return endpoint_->inherited() || endpoint_->prepare_wait(); }
void Endpoint::close() {
  if (!endpoint_->inherited()) endpoint_->close();
}
Counters Endpoint::counters() const { return endpoint_->inherited() ? Counters() : endpoint_->counters(); }

}  // namespace tagwire
