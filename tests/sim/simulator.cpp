// The simulator's event loop: it runs each host's turns, and carries packets across the modelled network.
#include "tests/sim/simulator.hpp"

#include <cmath>

namespace tagwire::sim {
namespace {

constexpr std::uint32_t kFirstIp = 0xc6120001;
// How far a host may run ahead of its link, like a short transmit ring.
constexpr Duration kTransmitAhead = 4us;

Duration time_on_wire(std::size_t bytes, double bits_per_second) {
  return Duration(std::lround(static_cast<double>(bytes + Simulator::kWireOverhead) * 8e9 / bits_per_second));
}

// A host's further links have addresses like its first, each in a network of 2^20 addresses.
std::uint8_t link_of(const Ip& ip) {
  if (ip.octets()[12] != kFirstIp >> 24) return 0;
  return static_cast<std::uint8_t>(((ip.octets()[13] >> 4) - 1) % pmd_glue::kMaxLinks);
}
Ip on_link(const Ip& first, std::size_t link) {
  Ip::Octets octets = first.octets();
  octets[13] += static_cast<std::uint8_t>(link << 4);
  return Ip(octets);
}

// Such a packet needs no cable.
bool is_to_itself(const Packet& packet) {
  return Simulator::first_link(packet.from).ip == Simulator::first_link(packet.to).ip;
}

Time& port_of(const Host& host, std::size_t link) {
  return host.behind->nics.at(host.shares_port ? 0 : link).downlink_free;
}

template <class Events>
Time first(const Events& events) {
  return events.empty() ? kNever : events.begin()->first;
}

}  // namespace

BareEndpoint* Host::operator->() {
  auto& touched = simulator_.touched_;
  if (touched.empty() || touched.back() != this) touched.push_back(this);
  blocked_until_ = {};
  if (!frozen) endpoint_->engine.set_time(simulator_.now_);
  return endpoint_.get();
}

Host& Simulator::add_dead_host(const HostOptions& options) {
  Host& host = *hosts_.emplace_back(std::make_unique<Host>(*this));
  host.index_ = hosts_.size() - 1;
  host.first = {make_ip(options.ipv6), kDefaultPort};
  host.address = {base::number_of({host.first.ip}), kDefaultPort};
  set_addresses(host, {host.first.ip});
  host.options_ = options;
  host.nics.resize(options.links);
  if (options.links > 1) host.links = {.count = options.links, .version = 1};
  for (std::size_t link = 0; link < options.links && options.links > 1; ++link) {
    const Ip ip = on_link(host.first.ip, link);
    (ip.is_v4() ? host.links.all[link].v4 : host.links.all[link].v6) =
        pmd_glue::Prefix(ip, (options.on_one_switch ? 8U : 12U) + (ip.is_v4() ? 0 : 96));
    owners_[ip] = &host;
  }
  host.lane_salt_ = std::mt19937_64(random)();
  host.clock_error = Duration(below(Duration(1h).count()));
  crypto::Secret secret;
  std::ranges::generate(secret.bytes, [this] { return static_cast<std::uint8_t>(random()); });
  host.identity_ = crypto::KeyPair::from(secret);
  return host;
}

Host& Simulator::add_host(const HostOptions& options) {
  Host& host = add_dead_host(options);
  restart(host);
  return host;
}

std::vector<Host*> Simulator::add_dead_hosts(std::size_t count) {
  std::vector<Host*> hosts(count);
  for (Host*& host : hosts)
    host = &add_dead_host({.endpoint = {.max_operations = 8, .max_peers = 1, .unexpected_bytes = 0}});
  return hosts;
}

void Simulator::kill(Host& host) {
  host.endpoint_.reset();
  host.flushing_.clear();
  host.flushed_at_ = kNever;
  host.arrived_ = std::vector<Packet>();
  host.completions = std::vector<Completion>();
}

transport::Credentials Simulator::credentials_of(const Host& host) {
  const HostOptions& options = host.options_;
  transport::Credentials credentials{
      .identity = host.identity_, .allowed = options.allowed, .security = options.security};
  credentials.cluster_keys.front().bytes.fill(options.cluster_key);
  if (options.second_key != 0) credentials.cluster_keys.emplace_back().bytes.fill(options.second_key);
  return credentials;
}

void Simulator::reload(Host& host, std::uint8_t cluster_key, std::uint8_t second_key,
                       std::shared_ptr<const transport::AllowList> allowed) {
  host.options_.cluster_key = cluster_key;
  host.options_.second_key = second_key;
  host.options_.allowed = std::move(allowed);
  host->engine.set_credentials(credentials_of(host));
}

void Simulator::restart(Host& host) {
  kill(host);
  host.endpoint_ = std::make_unique<BareEndpoint>(setup_of(host), now_);
}

void Simulator::suspend(Host& host, Duration patience) { suspend_together({&host}, patience); }

void Simulator::suspend_together(const std::vector<Host*>& hosts, Duration patience) {
  const auto all = [&](auto holds) {
    return [&hosts, holds] {
      return std::ranges::all_of(hosts, [&](Host* host) { return holds(host->endpoint_->engine); });
    };
  };
  for (Host* host : hosts) (*host)->engine.drain();
  run_until(all([](protocol::Engine& engine) { return engine.drained(); }), patience);
  for (Host* host : hosts) (*host)->engine.suspend();
  run_until(
      all([](protocol::Engine& engine) { return !engine.has_sessions() && !engine.has_completions(); }));
  for (Host* host : hosts) {
    host->endpoint_->engine.save(host->saved_.emplace());
    host->frozen = true;
  }
}

void Simulator::resume(Host& host) {
  host.flushing_.clear();
  host.flushed_at_ = kNever;
  host.arrived_.clear();
  host.frozen = false;
  host->succeed(setup_of(host), now_, *host.saved_);
}

protocol::Setup Simulator::setup_of(Host& host) {
  return {.options = host.options_.endpoint,
          .credentials = credentials_of(host),
          .entropy =
              [this](Bytes out) {
                std::ranges::generate(out, [this] { return static_cast<std::byte>(random()); });
              },
          .mtu_towards = [&host](const AddressPair& /*ends*/) { return host.options_.mtu; },
          .port = kDefaultPort,
          .packets_per_key = host.options_.packets_per_key,
          .key_exchange = host.options_.key_exchange,
          .receive_room = {.packets = host.options_.ring_packets * 3 / 4},
          .joins = host.options_.joins,
          .wall_clock = &host.clock_error,
          .links = &host.links,
          .mappings = &host.mappings_,
          .features = host.options_.features};
}

Ip Simulator::make_ip(bool ipv6) {
  const Ip v4 = Ip::v4(kFirstIp + addresses_made_++);
  Ip::Octets octets = v4.octets();
  octets[0] = 0xfd;
  return ipv6 ? Ip(octets) : v4;
}

UdpAddress Simulator::first_link(const UdpAddress& address) {
  return {on_link(address.ip, -std::size_t{link_of(address.ip)}), address.port};
}

void Simulator::set_addresses(Host& host, const std::vector<Ip>& ips) {
  std::erase_if(host.ips_, [&](const Ip& ip) { return owners_.erase(ip) > 0; });
  for (const Ip& ip : ips) {
    if (Host* const loser = std::exchange(owners_[ip], &host)) std::erase(loser->ips_, ip);
  }
  host.ips_ = ips;
}

Host* Simulator::find(const UdpAddress& address) {
  const auto owner = owners_.find(address.ip);
  return owner != owners_.end() && address.port == kDefaultPort ? owner->second : nullptr;
}

bool Simulator::run_until(const std::function<bool()>& done, Duration limit) {
  const Time end = now_ + limit;
  for (int turns_at_this_time = 0;;) {
    deliver_due();
    for (Host* host : std::exchange(touched_, {})) schedule(*host);
    std::vector<Host*> due;
    while (!agenda_.empty() && agenda_.begin()->first <= now_) {
      due.push_back(hosts_[agenda_.extract(agenda_.begin()).value().second].get());
      due.back()->wake_at_ = kNever;
    }
    for (Host* host : due) turn(*host);
    if (done()) return true;
    if (now_ >= end) return false;

    for (Host* host : std::exchange(touched_, {})) schedule(*host);
    const Time next = std::clamp(
        std::min({first(to_switch_), first(in_flight_), first(actions_), first(agenda_)}), now_, end);
    turns_at_this_time = next == now_ ? turns_at_this_time + 1 : 0;
    if (turns_at_this_time > 10000) throw std::logic_error("livelock: a deadline that is due never moves");
    now_ = next;
  }
}

void Simulator::deliver_due() {
  while (first(actions_) <= now_) actions_.extract(actions_.begin()).mapped()();
  while (first(to_switch_) <= now_) carry(std::move(to_switch_.extract(to_switch_.begin()).mapped()));
  while (first(in_flight_) <= now_) {
    Packet packet = std::move(in_flight_.extract(in_flight_.begin()).mapped());
    Host* host = find(packet.to);
    if (host == nullptr || !host->alive() || host->arrived_.size() == host->options_.ring_packets) continue;
    if (host->arrived_.empty()) host->waiting_since_ = now_;
    host->arrived_.push_back(std::move(packet));
    wake(*host, now_);
  }
}

void Simulator::run_for(Duration duration) {
  run_until([] { return false; }, duration);
}

void Simulator::wake(Host& host, Time at) {
  at = std::max(at, host.next_turn_);
  if (at >= host.wake_at_) return;
  agenda_.erase({host.wake_at_, host.index_});
  agenda_.emplace(host.wake_at_ = at, host.index_);
}

void Simulator::schedule(Host& host) {
  if (!host.alive()) return;
  if (host.frozen) {
    if (std::ranges::find(touched_, &host) == touched_.end()) touched_.push_back(&host);
    return;
  }
  const protocol::Engine& engine = host.endpoint_->engine;
  wake(host, engine.has_completions() || !host.arrived_.empty() ? now_ : engine.next_deadline());
  wake(host, host.flushed_at_);
  if (!engine.wants_to_transmit(protocol::Engine::Urge::can_wait)) return;
  const Time free = std::ranges::min(host.nics, {}, &Nic::uplink_free).uplink_free - kTransmitAhead;
  wake(host, std::max(free, host.blocked_until_));
}

void Simulator::turn(Host& host) {
  if (!host.alive()) return;
  touched_.push_back(&host);
  if (host.frozen) return;
  protocol::Engine& engine = host.endpoint_->engine;
  engine.set_time(now_, host.arrived_.empty() ? Duration() : now_ - host.waiting_since_);
  std::vector<Bytes> alike;
  for (auto packet = host.arrived_.begin(); packet != host.arrived_.end(); ++packet) {
    alike.emplace_back(packet->bytes);
    const auto next = std::next(packet);
    if (next != host.arrived_.end() && next->from == packet->from && next->to == packet->to &&
        next->marked == packet->marked)
      continue;
    engine.handle_packets({packet->from, packet->to.ip, link_of(packet->to.ip)}, alike, packet->marked);
    alike.clear();
  }
  host.arrived_.clear();
  flush(host);
  engine.run_timers();
  for (Completion done; host->poll({&done, 1}) == 1;) {
    if (host.on_completion) {
      host.on_completion(done);
    } else {
      host.completions.push_back(done);
    }
  }
  transmit(host);
  engine.catch_up();
  const Noise& noise = host.options_.noise;
  host.next_turn_ =
      now_ + noise.batch + (noise.jitter > 0ns && chance(0.01) ? Duration(below(noise.jitter.count())) : 0ns);
}

void Simulator::flush(Host& host) const {
  if (host.flushed_at_ <= now_) {
    std::vector<rma::Range> ranges;
    rma::flush_together(host.flushing_, ranges);
    for (const rma::FlushJob& job : std::exchange(host.flushing_, {}))
      host.endpoint_->engine.handle_answer(job.ticket, job.succeeded);
    host.flushed_at_ = kNever;
  }
  if (host.flushed_at_ != kNever) return;
  while (host.endpoint_->engine.wants_flush()) {
    const ops::Flush flush = host.endpoint_->engine.poll_flush();
    host.flushing_.push_back(
        {.mapping = *host.mappings_.find(flush.range), .range = flush.range, .ticket = flush.ticket});
    host.flushed_at_ = now_ + host.flush_time;
  }
}

void Simulator::transmit(Host& host) {
  const Time horizon = now_ + kTransmitAhead + host.options_.noise.batch;
  const Duration each =
      time_on_wire(host.options_.mtu, std::max(host.bits_per_second, conditions.bits_per_second));
  static std::array<Burst, pmd_glue::kMaxLinks> bursts;
  for (std::array<Burst*, pmd_glue::kMaxLinks> lent{};;) {
    host.blocked_until_ = kNever;
    for (std::size_t link = 0; link < host.nics.size(); ++link) {
      const Nic& nic = host.nics[link];
      const bool behind = nic.stuck || nic.uplink_free > horizon;
      const auto in_time = static_cast<std::size_t>((horizon - std::max(nic.uplink_free, now_)) / each) + 1;
      lent[link] = behind ? nullptr : &bursts[link].lend(room_, std::max(in_time, host.options_.burst));
      if (behind)
        host.blocked_until_ =
            std::min(host.blocked_until_, nic.stuck ? now_ + 100us : nic.uplink_free - kTransmitAhead);
    }
    protocol::Engine& engine = host.endpoint_->engine;
    const auto sent =
        std::ranges::any_of(lent, std::identity()) ? engine.poll_transmit(lent) : transport::Outgoing();
    if (!sent) break;
    const AddressPair to = *sent.to;
    for (const Bytes bytes : host.ips_.empty() ? Datagrams() : bursts[to.link].datagrams())
      send(host, {&to, sent.source_port}, bytes);
  }
  if (host.blocked_until_ == kNever) host.blocked_until_ = {};
}

void Simulator::send(Host& host, const transport::Outgoing& how, ConstBytes bytes) {
  const std::size_t link = how.to->link;
  const Ip first = std::ranges::count(host.ips_, how.to->local) > 0 ? how.to->local : host.ips_.front();
  const UdpAddress from{link == 0 ? first : on_link(host.first.ip, link),
                        static_cast<std::uint16_t>(kDefaultPort + how.source_port)};
  Packet packet{from, how.to->remote, {bytes.begin(), bytes.end()}};
  Nic& nic = host.nics[link];
  const double own_rate = nic.bits_per_second > 0 ? nic.bits_per_second : host.bits_per_second;
  const double rate = own_rate > 0 ? own_rate : conditions.bits_per_second;
  const Duration on_wire = time_on_wire(packet.bytes.size(), std::max(rate, conditions.bits_per_second));
  nic.uplink_free = std::max(nic.uplink_free, now_) + on_wire;
  nic.bytes_sent += bytes.size();
  if ((nic.silent && !is_to_itself(packet)) ||
      (link_of(packet.to.ip) != link && !host.options_.on_one_switch))
    return;
  if (filter && !filter(packet)) return;
  if (translate) translate(packet);
  // Without some jitter, one sender at line rate takes every slot that frees in a full queue.
  Time at_switch = nic.uplink_free + host.distance + nic.distance -
                   Duration(below(std::min<Duration>(on_wire, 500ns).count()));
  if (rate < conditions.bits_per_second)
    at_switch = nic.slow_link_free =
        std::max(nic.slow_link_free, at_switch) + time_on_wire(packet.bytes.size(), rate);
  if (!host.lanes.empty()) at_switch = cross_lane(host, packet, at_switch);
  if (at_switch == kNever) return;
  if (chance(conditions.duplication)) to_switch_.emplace(at_switch, packet);
  to_switch_.emplace(at_switch, std::move(packet));
}

Time Simulator::cross_lane(Host& host, const Packet& packet, Time at) {
  std::uint64_t hash = (host.lane_salt_ + packet.from.port) * 0x9e3779b97f4a7c15;
  hash = (hash ^ (hash >> 32)) * 0x9e3779b97f4a7c15;
  Lane& lane = host.lanes[(hash >> 32) % host.lanes.size()];
  if (chance(lane.loss)) return kNever;
  return lane.free = std::max(lane.free, at) + time_on_wire(packet.bytes.size(), lane.bits_per_second);
}

double Simulator::queued_bytes(const Host& host, std::size_t link) const {
  return static_cast<double>(std::max(port_of(host, link) - now_, 0ns).count()) * conditions.bits_per_second /
         8e9;
}

Time Simulator::forward(Host& to, std::size_t bytes, std::size_t link) {
  if (queued_bytes(to, link) > static_cast<double>(conditions.queue_bytes)) return kNever;
  Time& free = port_of(to, link);
  free = std::max(free, now_) + time_on_wire(bytes, conditions.bits_per_second);
  return free + conditions.latency + to.distance + to.nics[link].distance;
}

// Returns when the host first sees a packet that its NIC gets at `arrival`.
Time Simulator::moderate(Host& host, Time arrival) {
  const Noise& noise = host.options_.noise;
  if (noise.most_moderation == 0ns) return arrival;
  if (arrival <= host.interrupt_at_) return host.interrupt_at_;
  if (host.moderation_ == 0ns ||
      below(Duration(1ms).count()) < static_cast<std::uint64_t>(host.moderation_.count()))
    host.moderation_ = noise.least_moderation +
                       Duration(below((noise.most_moderation - noise.least_moderation).count() + 1));
  return host.interrupt_at_ = std::max(arrival, host.interrupt_at_ + host.moderation_);
}

void Simulator::carry(Packet packet) {
  Host* host = find(packet.to);
  const std::size_t link = link_of(packet.to.ip);
  if (host == nullptr || (host->nics[link].silent && !is_to_itself(packet)) || chance(conditions.loss))
    return;
  const double queued = queued_bytes(*host, link);
  Time arrival = forward(*host, packet.bytes.size(), link);
  if (arrival == kNever) {
    ++queue_drops_;
    return;
  }
  if (on_forward) on_forward(packet, queued);
  packet.marked = queued > static_cast<double>(conditions.mark_above);

  arrival = moderate(*host, arrival);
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
