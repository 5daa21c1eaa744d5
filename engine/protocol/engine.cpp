#include "engine/protocol/engine.hpp"

#include <fmt/format.h>

namespace tagwire::protocol {
namespace {

void require(bool holds, std::string_view option, std::string_view range) {
  if (!holds)
    throw Error(Error::Kind::configuration,
                fmt::format("endpoint: {} is out of range; give {}", option, range));
}

ops::Limits checked_limits(const EndpointOptions& options, bool queued) {
  using std::chrono::hours;
  using std::chrono::milliseconds;
  require(options.max_operations >= 1 && options.max_operations <= 1U << 24, "max_operations", "1 to 2^24");
  require(options.max_peers >= 1 && options.max_peers <= 1U << 20, "max_peers", "1 to 2^20");
  require(options.unexpected_bytes <= std::size_t{1} << 34, "unexpected_bytes", "at most 16 GiB");
  require(options.peer_timeout >= milliseconds(1) && options.peer_timeout <= hours(24), "peer_timeout",
          "1 ms to 24 h");
  require(options.idle_timeout >= milliseconds(1), "idle_timeout", "1 ms or more");
  require(options.wait_timeout >= Duration::zero(), "wait_timeout", "0 or more");
  require(options.linger >= Duration::zero(), "linger", "0 or more");
  return {options, queued};
}

transport::Config transport_config(const Setup& setup) {
  return {.credentials = setup.credentials,
          .entropy = setup.entropy,
          .max_datagram = setup.max_datagram,
          .max_peers = setup.options.max_peers,
          .peer_timeout = setup.options.peer_timeout,
          .idle_timeout = setup.options.idle_timeout,
          .max_requests = ops::Limits::kMaxRequests,
          .max_eager = ops::Limits::kMaxEager,
          .features = setup.features,
          .packets_per_key = setup.packets_per_key};
}

}  // namespace

Engine::Engine(const Setup& setup, Time now)
    : own_instruments_(setup.instruments == nullptr ? std::make_unique<base::Instruments>() : nullptr),
      instruments_(own_instruments_ ? *own_instruments_ : *setup.instruments),
      operations_(checked_limits(setup.options, setup.queued), setup.entropy, setup.mappings, transport_,
                  stats_, instruments_),
      transport_(transport_config(setup), operations_, stats_, instruments_, now),
      linger_(setup.options.linger) {}

void Engine::run_due_timers() {
  transport_.run_timers();
  auto& starved = operations_.context().starved;
  while (!starved.empty())
    transport_.close(*starved.front().session, Status::overloaded, wire::Code::overloaded);

  if (state_ == State::lingering && (!operations_.busy() || transport_.now() >= linger_deadline_)) {
    state_ = State::closing;
    linger_deadline_ = kNever;
    operations_.cancel_all();
    operations_.drop_unconnected(Status::cancelled);
    transport_.close_all(Status::cancelled);
  }
}

Time Engine::next_deadline() const {
  if (!operations_.context().starved.empty() || (state_ == State::lingering && !operations_.busy()))
    return transport_.now();
  return std::min({transport_.next_deadline(), operations_.targets().next_deadline(), linger_deadline_});
}

void Engine::close() {
  if (!open()) return;
  state_ = State::lingering;
  linger_deadline_ = after(transport_.now(), linger_);
}

void Engine::measure(base::Depths& depths) {
  const ops::Context& context = operations_.context();
  const auto raise = [](double& highest, std::size_t used, std::size_t limit) {
    if (limit > 0) highest = std::max(highest, static_cast<double>(used) / static_cast<double>(limit));
  };
  depths.operations += context.completions.reserved();
  depths.completions += context.completions.size();
  depths.frames += context.frames.size();
  depths.messages += operations_.inbox().messages();
  depths.unexpected_bytes += operations_.inbox().unexpected_bytes();
  depths.targets += operations_.targets().exposures().size();
  depths.sessions += transport_.sessions().size();
  raise(depths.operations_share, context.completions.reserved(), context.limits.unasked);
  raise(depths.unexpected_share, operations_.inbox().unexpected_bytes(), context.limits.unexpected_bytes);
}

bool Engine::add_completion(const Completion& completion) {
  ops::CompletionQueue& queue = operations_.context().completions;
  if (!queue.has_room()) return false;
  queue.reserve();
  queue.push(completion);
  return true;
}

[[gnu::flatten]] Operation Engine::send(const Peer& peer, std::optional<Tag> tag, const ConstBuffers& data,
                                        const SendOptions& options) {
  return open() ? operations_.initiator().send(peer, tag, data, options) : Status::closed;
}

[[gnu::flatten]] Operation Engine::receive(std::optional<Tag> tag, const Buffers& buffer,
                                           const ReceiveOptions& options) {
  return open() ? operations_.inbox().receive(tag, buffer, options) : Status::closed;
}

Operation Engine::receive(const Message& claimed, const Buffers& buffer, std::uint64_t context) {
  return open() ? operations_.inbox().receive_claimed(claimed.handle, buffer, context) : Status::closed;
}

Operation Engine::receive_many(std::optional<Tag> tag, Bytes buffer, const ReceiveManyOptions& options) {
  return open() ? operations_.inbox().receive_many(tag, buffer, options) : Status::closed;
}

std::optional<Message> Engine::peek(Tag tag, const ReceiveOptions& options) {
  return operations_.inbox().peek(tag, options, /*claim=*/false);
}

std::optional<Message> Engine::claim(Tag tag, const ReceiveOptions& options) {
  return operations_.inbox().peek(tag, options, /*claim=*/true);
}

[[gnu::flatten]] Target Engine::expose(const Buffers& buffer, const TargetOptions& options,
                                       const ops::Handed& handed) {
  return open() ? operations_.targets().expose(buffer, options, handed) : Status::closed;
}

Target Engine::expose_constant(const ConstBuffers& data, const TargetOptions& options) {
  return open() ? operations_.targets().expose(data, options) : Status::closed;
}

Region Engine::open_region(const Buffers& buffer, const RegionOptions& options, const ops::Handed& handed) {
  return open() ? operations_.targets().open_region(buffer, options, handed) : Status::closed;
}

Region Engine::open_constant_region(const ConstBuffers& data, const RegionOptions& options) {
  return open() ? operations_.targets().open_region(data, options) : Status::closed;
}

[[gnu::flatten]] Operation Engine::write(const Peer& peer, ops::Place place, const ConstBuffers& data,
                                         const RmaOptions& options) {
  return open() ? operations_.initiator().write(peer, place, data, options) : Status::closed;
}

Operation Engine::read(const Peer& peer, ops::Place place, const Buffers& buffer, const RmaOptions& options,
                       ops::Backing backing) {
  return open() ? operations_.initiator().read(peer, place, buffer, options, backing) : Status::closed;
}

Operation Engine::atomic(const Peer& peer, ops::Place place, const Atomic& atomic,
                         const RmaOptions& options) {
  return open() ? operations_.initiator().atomic(peer, place, atomic, options) : Status::closed;
}

Operation Engine::commit(const Peer& peer, Key key, std::span<const Range> ranges,
                         const CommitOptions& options) {
  return open() ? operations_.initiator().commit(peer, key, ranges, options) : Status::closed;
}

Operation Engine::finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) {
  return open() ? operations_.initiator().finish(peer, tag, code, options) : Status::closed;
}

const transport::Session* Engine::session_with(const Peer& peer) const {
  const ops::Channel* channel = operations_.context().find(peer.address());
  if (channel == nullptr || (peer.identity() != 0 && peer.identity() != channel->identity)) return nullptr;
  return channel->session;
}

std::optional<PublicKey> Engine::public_key(const Peer& peer) const {
  const transport::Session* session = session_with(peer);
  return session != nullptr ? std::optional(session->remote().public_key) : std::nullopt;
}

std::optional<Path> Engine::path(const Peer& peer) const {
  const transport::Session* session = session_with(peer);
  return session != nullptr ? std::optional(session->path()) : std::nullopt;
}

bool Engine::is_lone(const Peer& peer) const {
  const ops::Channel* channel = operations_.context().find(peer.address());
  return channel != nullptr && channel->sends.open + channel->rma.open == 1;
}

}  // namespace tagwire::protocol
