// Sizes the operations' pools, creates and destroys channels, and queues flushes and control frames.
#include "engine/ops/context.hpp"

namespace tagwire::ops {

Context::Context(const Limits& endpoint_limits, const crypto::Entropy& entropy,
                 const rma::PersistentMappings* mappings, transport::Transport& transport,
                 transport::PeerTable& table, base::Stats& endpoint_stats,
                 base::Instruments& shared_instruments)
    : limits(endpoint_limits),
      hash_seed(crypto::random_number(entropy)),
      stats(endpoint_stats),
      instruments(shared_instruments),
      peers(table),
      completions(limits.operations),
      scratch(limits.scratch),
      frames(limits.frames()),
      flushes(mappings, limits.frames()),
      transport_(transport),
      runs_(limits.inbound),
      channels_(limits.channels()) {}

AddressPair Context::dial_of(const WorkRequest& request) {
  const base::Host host =
      base::is_ipv4(request.work.ip) ? base::Host{Ip::v4(request.work.ip)} : request.host();
  return {{host.ip, request.work.port}, host.via};
}

[[gnu::noinline]] transport::PeerHandle Context::hold_other(const WorkRequest& request) {
  return peers.hold(dial_of(request));
}

[[gnu::noinline]] std::uint64_t Context::hash_key(const WorkRequest& request) const {
  return request.host().keyed() ? transport_.hash_of(request.host().key) : 0;
}

[[gnu::noinline]] Channel* Context::reach_other(const WorkRequest& request) {
  const transport::PeerHandle peer = hold_other(request);
  if (!peer) return nullptr;
  if (peer->attachment != nullptr) return channel_of(*peer);
  return channels_.size() < limits.peers && transport_.connect(*peer) ? create(*peer) : nullptr;
}

Channel* Context::create(transport::PeerEntry& peer) {
  Channel* channel = channels_.create(runs_);
  if (channel == nullptr) return nullptr;
  peer.attachment = channel;
  channel->entry = &peer;
  channel->address = peer.name;
  channel->serial = ++last_serial;
  channel->holds = throttle.has(Throttle::Reason::draining);
  channel->outbox.backing = backing;
  channel->outbox.ticket = make_handle(Holder::channel, channels_.handle_of(*channel));
  return channel;
}

void Context::destroy(Channel& channel) {
  channel.entry->attachment = nullptr;
  channels_.destroy(channel);
}

Status Context::join(Channel& channel, Members& list, ChannelMember& member, const WorkRequest& request) {
  const Work& work = request.work;
  adopt(channel, list, member);
  member.pinned_identity = work.identity;
  member.host = work.ip;
  if (base::is_ipv4(work.ip) && (work.identity == 0 || work.identity == channel.identity)) return Status::ok;
  return check_peer(channel, member, request);
}

[[gnu::noinline]] Status Context::check_peer(const Channel& channel, ChannelMember& member,
                                             const WorkRequest& request) {
  member.pinned_key = key_of(request);
  if (channel.session == nullptr) return Status::ok;
  const Status status = mismatch(*channel.session, member.pinned_key, member.pinned_identity);
  // The right host may have the address again. A handshake beside the session finds out, for the next try.
  if (status == Status::wrong_peer) transport_.connect(*channel.entry);
  return status;
}

void Context::flush(Flushing& flushing, const Memory& memory, const Backing::Job& job) {
  if (!memory.backed()) return flushes.add(flushing, job.ticket, memory, job.range);
  if (job.range.length == 0) return;
  if (backing->start(job)) {
    ++flushing.left;
  } else {
    flushing.failed = true;
  }
}

[[gnu::noinline]] void Context::hold_note(Channel& channel, wire::FrameType type, std::uint64_t id,
                                          std::uint64_t value) {
  if (!channel.ending && !channel.outbox.hold_note(type, id, value, frames)) starve(channel);
}

void Context::note(Channel& channel, wire::FrameType type, std::uint64_t id, std::uint64_t value) {
  if (channel.ending) return;
  if (!channel.outbox.push_note(type, id, value, frames)) starve(channel);
  // The peer's data waits for a `pull`. The other notes can ride on what the application posts next.
  using Urge = transport::Session::Urge;
  wake(channel, type == wire::FrameType::pull ? Urge::now : Urge::can_wait);
}

}  // namespace tagwire::ops
