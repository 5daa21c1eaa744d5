// Applies a path's acknowledgements and timers, changes its ports and addresses, and validates a new address.
#include "engine/transport/path.hpp"

namespace tagwire::transport {

tagwire::Path Path::describe() const {
  return {.mtu = static_cast<std::uint32_t>(mtu.datagram() + ends_.remote.ip.udp_overhead()),
          .round_trip = round_trip.smoothed(),
          .window = congestion.window()};
}

void Path::on_ack(const wire::Ack& ack, Time now, SentPackets::Settled& settled) {
  standing.answered_at = now;
  if (!settled.acked.empty() || sent.idle()) probes.reset();
  // The first ping finds the path's delay before this session, and others that start with it, fill a queue.
  if (const auto took = mtu.round_trip(ack, now)) congestion.on_ping(*took);
  settled.mtu_fell = mtu.on_ack(ack, settled.largest_acked, now);
  congestion.set_datagram(mtu.datagram());
}

void Path::abandon(FrameList& frames) {
  held_back_ = false;
  sent.take_all(frames);
}

bool Path::on_timer(Time now, SentPackets::Settled& settled) {
  const bool paces = pacing_deadline() <= now;
  if (paces) held_back_ = false;
  sent.detect_losses(round_trip, congestion, now, settled);
  return paces;
}

void Path::reroute(bool any_source) {
  ports.change();
  ends_.local = any_source && ports.changes() % 4 == 2 ? Ip() : local_;
}

void Path::leave_from(const AddressPair& ends) {
  ends_.local = local_ = ends.local;
  ends_.link = ends.link;
  ports = {};
}

void Path::move_to(const AddressPair& ends, std::size_t datagram) {
  // A new port alone is a NAT's doing, and the way is the same.
  const bool same_way = runs_along(ends);
  ends_.remote = ends.remote;
  leave_from(ends);
  if (!same_way) start_afresh(datagram);
  sent.on_move();
  probes.reset();
}

void Path::start_afresh(std::size_t datagram) {
  mtu = PathMtu(datagram, ends_.remote.ip.udp_overhead());
  round_trip = {};
  congestion = Congestion(datagram, congestion.max_window());
  sent.on_move();
}

void PathValidator::challenge(const AddressPair& ends, std::uint64_t token, Time next) {
  if (challenge_.to != ends) challenge_ = {ends, wire::FrameType::challenge, token};
  next_challenge_ = next;
  owed_ |= kChallenge;
}

void PathValidator::on_challenge(const AddressPair& from, std::uint64_t token) {
  answer_ = {from, wire::FrameType::answer, token};
  owed_ |= kAnswer;
}

bool PathValidator::on_answer(const AddressPair& from, std::uint64_t token) {
  if (from.remote != challenge_.to.remote || token != challenge_.token) return false;
  challenge_ = {};
  owed_ &= kAnswer;
  return true;
}

const PathValidator::Message& PathValidator::pop_message() {
  const std::uint8_t first = (owed_ & kAnswer) != 0 ? kAnswer : kChallenge;
  owed_ ^= first;
  return first == kAnswer ? answer_ : challenge_;
}

}  // namespace tagwire::transport
