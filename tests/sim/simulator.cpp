#include "tests/sim/simulator.hpp"

namespace tagwire::sim {
namespace {

constexpr std::uint32_t kFirstIp = 0xc6120001;
constexpr std::size_t kWireOverhead = 28 + 38;
// How far a host may run ahead of its link, like a short transmit ring.
constexpr Duration kTransmitAhead = 4us;
constexpr std::size_t kMaxWaitingPackets = 1024;

}  // namespace

Host& Simulator::add_host(const HostOptions& options) {
  Host& host = *hosts_.emplace_back(std::make_unique<Host>());
  host.address = {static_cast<std::uint32_t>(kFirstIp + hosts_.size() - 1), kDefaultPort};
  host.options_ = options;
  crypto::Secret secret;
  std::ranges::generate(secret.bytes, [this] { return static_cast<std::uint8_t>(random()); });
  host.identity_ = crypto::KeyPair::from(secret);
  restart(host);
  return host;
}

void Simulator::kill(Host& host) {
  host.core_.reset();
  host.arrived_.clear();
}

void Simulator::restart(Host& host) {
  kill(host);
  core::Setup setup{.options = host.options_.endpoint,
                    .credentials = {.identity = host.identity_,
                                    .allowed = host.options_.allowed,
                                    .security = host.options_.security},
                    .entropy =
                        [this](Bytes out) {
                          std::ranges::generate(out, [this] { return static_cast<std::byte>(random()); });
                        },
                    .max_datagram = host.options_.mtu - 28,
                    .packets_per_key = host.options_.packets_per_key};
  if (host.options_.second_key != 0)
    setup.credentials.second_key.emplace().bytes.fill(host.options_.second_key);
  setup.credentials.cluster_key.bytes.fill(host.options_.cluster_key);
  host.core_ = std::make_unique<core::Core>(setup, now_);
}

Host* Simulator::find(Address address) {
  const std::size_t index = address.ip - kFirstIp;
  return index < hosts_.size() && address.port == kDefaultPort ? hosts_[index].get() : nullptr;
}

bool Simulator::run_until(const std::function<bool()>& done, Duration limit) {
  const Time end = now_ + limit;
  for (int turns_at_this_time = 0;;) {
    while (!in_flight_.empty() && in_flight_.begin()->first <= now_) {
      Packet packet = std::move(in_flight_.extract(in_flight_.begin()).mapped());
      Host* host = find(packet.to);
      if (host != nullptr && host->alive() && host->arrived_.size() < kMaxWaitingPackets)
        host->arrived_.push_back(std::move(packet));
    }
    for (const auto& host : hosts_) turn(*host);
    if (done()) return true;
    if (now_ >= end) return false;

    const Time next = std::clamp(next_event(), now_, end);
    turns_at_this_time = next == now_ ? turns_at_this_time + 1 : 0;
    if (turns_at_this_time > 10000) throw std::logic_error("livelock: a deadline that is due never moves");
    now_ = next;
  }
}

void Simulator::run_for(Duration duration) {
  run_until([] { return false; }, duration);
}

Time Simulator::next_event() const {
  Time next = in_flight_.empty() ? kNever : in_flight_.begin()->first;
  for (const auto& host : hosts_) {
    if (!host->alive() || host->frozen) continue;
    next = std::min(next, host->core_->has_completions() ? now_ : host->core_->next_deadline());
    if (host->core_->wants_to_transmit(core::Core::Urge::can_wait))
      next = std::min(next, host->uplink_free_ - kTransmitAhead);
  }
  return next;
}

void Simulator::turn(Host& host) {
  if (!host.alive() || host.frozen) return;
  host->set_time(now_);
  for (Packet& packet : host.arrived_) host->handle_packet(packet.from, packet.bytes);
  host.arrived_.clear();
  host->run_timers();
  for (Completion done; host->reap({&done, 1}) == 1;) {
    if (host.on_completion) {
      host.on_completion(done);
    } else {
      host.completions.push_back(done);
    }
  }
  transmit(host);
}

void Simulator::transmit(Host& host) {
  std::array<std::byte, wire::kMaxDatagram> buffer;
  while (host.uplink_free_ <= now_ + kTransmitAhead) {
    const auto sent = host->poll_transmit(std::span(buffer).first(host.options_.mtu - 28));
    if (!sent) return;
    Packet packet{
        host.address, sent.to, {buffer.begin(), buffer.begin() + static_cast<std::ptrdiff_t>(sent.size)}};
    host.uplink_free_ = std::max(host.uplink_free_, now_) + time_on_wire(packet);
    if (filter && !filter(packet)) continue;
    if (chance(conditions.duplication)) carry(packet, host.uplink_free_);
    carry(std::move(packet), host.uplink_free_);
  }
}

Duration Simulator::time_on_wire(const Packet& packet) const {
  return Duration(static_cast<std::int64_t>(static_cast<double>(packet.bytes.size() + kWireOverhead) * 8e9 /
                                            conditions.bits_per_second));
}

void Simulator::carry(Packet packet, Time sent) {
  Host* host = find(packet.to);
  if (host == nullptr || chance(conditions.loss)) return;
  const double queued_bytes =
      static_cast<double>((host->downlink_free_ - sent).count()) * conditions.bits_per_second / 8e9;
  if (queued_bytes > static_cast<double>(conditions.queue_bytes)) {
    ++queue_drops_;
    return;
  }
  host->downlink_free_ = std::max(host->downlink_free_, sent) + time_on_wire(packet);

  Time arrival = host->downlink_free_ + conditions.latency;
  if (chance(conditions.reordering)) arrival += Duration(below(conditions.reorder_delay.count()));
  if (chance(conditions.corruption)) {
    if (chance(0.5)) {
      packet.bytes[below(packet.bytes.size())] ^= static_cast<std::byte>(1U << below(8));
    } else {
      packet.bytes.resize(below(packet.bytes.size()));
    }
  }
  in_flight_.emplace(arrival, std::move(packet));
}

}  // namespace tagwire::sim
