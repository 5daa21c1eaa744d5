// Sizes the operations' pools, creates and destroys channels, and queues flushes and control frames.
#include "engine/ops/context.hpp"

namespace tagwire::ops {

Context::Context(const Limits& endpoint_limits, const crypto::Entropy& entropy,
                 const rma::PersistentMappings* mappings, transport::Transport& transport,
                 base::Stats& endpoint_stats, base::Instruments& shared_instruments)
    : limits(endpoint_limits),
      hash_seed(crypto::random_number(entropy)),
      stats(endpoint_stats),
      instruments(shared_instruments),
      completions(limits.operations),
      scratch(limits.scratch),
      frames(limits.frames()),
      flushes(mappings, limits.frames()),
      transport_(transport),
      runs_(limits.inbound),
      by_address_(limits.peers, hash_seed),
      // One for each session that the transport can hold, and one for each attempt.
      channels_(4 * limits.peers) {}

// An address that is not in the table stays as it is, and turns out to be unreachable.
[[gnu::noinline]] Address Context::without_key(Address address) const {
  const base::HostTable::Pin* const pin = transport_.hosts().pin_of(address.ip);
  return {pin != nullptr ? pin->plain : address.ip, address.port};
}

std::uint64_t Context::key_hash_of(Address address) const {
  const base::HostTable::Pin* const pin = transport_.hosts().pin_of(address.ip);
  return pin != nullptr ? transport_.hash_of(pin->key) : 0;
}

Status Context::mismatch(const Channel& channel, std::uint32_t host, std::uint64_t identity) const {
  if (base::HostTable::is_keyed(host)) {
    const base::HostTable::Pin* const pin = transport_.hosts().pin_of(host);
    if (pin == nullptr || pin->key != channel.session->remote().public_key) return Status::wrong_peer;
  }
  return identity == 0 || identity == channel.identity ? Status::ok : Status::peer_restarted;
}

[[gnu::noinline]] Channel* Context::reach_other(Address address) {
  address = plain(address);
  if (Channel* const channel = find(address)) return channel;
  return channels_.size() < limits.peers && transport_.connect(address) ? create(address) : nullptr;
}

Channel* Context::create(Address address) {
  Channel* channel = channels_.create(runs_);
  if (channel == nullptr) return nullptr;
  channel->address = address;
  channel->serial = ++last_serial_;
  channel->outbox.read_ahead.start(memory_owner,
                                   make_handle(Holder::read_ahead, channels_.handle_of(*channel)));
  by_address_.insert(*channel, pack(address));
  return channel;
}

void Context::destroy(Channel& channel) {
  by_address_.erase(channel);
  channels_.destroy(channel);
}

Status Context::join(Channel& channel, Members& list, ChannelMember& member, const Peer& peer) {
  adopt(channel, list, member);
  member.pinned_identity = peer.identity();
  member.host = peer.address().ip;
  if (member.host == channel.address.ip && (peer.identity() == 0 || peer.identity() == channel.identity))
    return Status::ok;
  return check_peer(channel, member);
}

[[gnu::noinline]] Status Context::check_peer(const Channel& channel, const ChannelMember& member) {
  if (channel.session == nullptr) return Status::ok;
  const Status status = mismatch(channel, member.host, member.pinned_identity);
  // The right host may have the address again. A handshake beside the session finds out, for the next try.
  if (status == Status::wrong_peer) transport_.connect(channel.address);
  return status;
}

void Context::flush(Flushing& flushing, const Memory& memory, Flusher flusher, const MemoryRequest& request) {
  if (flusher == Flusher::engine) return flushes.add(flushing, request.ticket, memory, request.range);
  if (request.range.length == 0) return;
  if (memory_owner->request(request)) {
    ++flushing.left;
  } else {
    flushing.failed = true;
  }
}

[[gnu::noinline]] void Context::store(const Memory& memory, std::uint64_t offset, ConstBytes bytes) const {
  memory.for_each_run(offset, bytes.size(), [&](Bytes run) {
    if (is_lazy(run.data())) {
      memory_owner->store(run, bytes.first(run.size()));
    } else {
      std::memcpy(run.data(), bytes.data(), run.size());
    }
    bytes = bytes.subspan(run.size());
  });
}

void Context::sync(Channel& channel, Holder waiter) {
  if (!memory_owner->sync(make_handle(waiter, channels_.handle_of(channel)))) starve(channel);
}

[[gnu::noinline]] void Context::hold_note(Channel& channel, wire::FrameType type, std::uint64_t id,
                                          std::uint64_t value) {
  if (channel.ending) return;
  channel.outbox.hold_note(type, id, value, frames) ? sync(channel, Holder::held_note) : starve(channel);
}

void Context::note(Channel& channel, wire::FrameType type, std::uint64_t id, std::uint64_t value) {
  if (channel.ending) return;
  if (!channel.outbox.push_note(type, id, value, frames)) starve(channel);
  // The peer's data waits for a `pull`. The other notes can ride on what the application posts next.
  using Urge = transport::Session::Urge;
  transport_.wake(*channel.session, type == wire::FrameType::pull ? Urge::now : Urge::can_wait);
}

}  // namespace tagwire::ops
