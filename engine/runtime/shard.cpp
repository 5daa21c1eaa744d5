// One turn of the polling loop: it moves packets between the link and the engines, and passes on flushes.
#include "engine/runtime/shard.hpp"

#include "engine/runtime/links.hpp"

namespace tagwire::runtime {
namespace {

using Urge = protocol::Engine::Urge;

constexpr std::size_t kShortBurst = 4;
constexpr int kLingerPolls = 64;

// How late a sleeping thread may be woken by a packet, as far as that is not taken for congestion.
constexpr Duration kWakeUp = std::chrono::microseconds(300);

static_assert(transport::SourcePortPicker::kSparePorts == pmd_glue::Link::kSparePorts);

}  // namespace

Attachment Shard::prepare(protocol::Setup setup) {
  return translating_errors([&] {
    const Share share = protocol::share_of(setup.options);
    std::unique_ptr<pmd_glue::Binding> binding =
        link_->bind({setup.options.port, setup.options.dead_timeout.has_value(), share});
    setup.entropy = crypto::system_entropy;
    setup.mtu_towards = [this](const AddressPair& ends) { return link_->mtu_towards(ends); };
    setup.port = binding->port;
    // More than the usual room would only lengthen the wait, and push the packets out of the cache.
    setup.receive_room = {std::min(binding->room_bytes, wire::Advice::kUsualRoom), binding->room_packets};
    setup.joins = link_->joins();
    setup.wall_clock = &clock_.wall_offset();
    setup.links = &link_->own_links();
    setup.mappings = &mappings_;
    setup.instruments = &totals_.instruments;
    if (!link_->takes_joined()) setup.features |= wire::kSendApart;
    Attachment attachment{.engine = std::make_unique<protocol::Engine>(setup, Time::clock::now()),
                          .binding = std::move(binding)};
    attachment.port = setup.port;
    attachment.share = share;
    return attachment;
  });
}

void Shard::attach(Attachment& attachment) {
  endpoints_.add(attachment);
  wake(attachment);
  link_->listen(*attachment.binding);
}

void Shard::detach(Attachment& attachment) {
  link_->forget(*attachment.binding);
  totals_.stats.add(attachment.engine->stats());
  attachment.engine->for_each_session(
      [](const transport::Session& session) { base::TrafficTable::leave(session.traffic()); });
  endpoints_.remove(attachment);
}

void Shard::snapshot(Snapshot& out) {
  out = totals_;
  out.frames = link_->counters();
  for (std::size_t index = 0; index < link_->own_links().count; ++index)
    out.links[index] = link_->counters_of(index);
  for (const Attachment* each : endpoints_.all()) {
    out.endpoints += each->internal ? 0 : 1;
    out.stats.add(each->engine->stats());
    each->engine->measure(out.depths);
  }
}

void Shard::set_capture(Capture* capture) {
  capture_ = capture;
  totals_.instruments.watcher = capture != nullptr && capture->decrypts() ? capture : nullptr;
}

void Shard::add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) {
  if (!flusher_) flusher_.emplace();
  mappings_.add(std::move(mapping));
}

bool Shard::exchange_flushes() {
  const bool any_done = flusher_->collect([this](const rma::FlushJob& job) {
    const auto owner = std::ranges::find(endpoints_.awake(), job.owner, &Attachment::serial);
    if (owner == endpoints_.awake().end()) return;
    --(*owner)->flushes;
    (*owner)->engine->handle_answer(job.ticket, job.succeeded);
  });
  for (Attachment* each : endpoints_.awake()) {
    while (each->engine->wants_flush() && flusher_->room() > 0) {
      const ops::Flush flush = each->engine->poll_flush();
      const auto* mapping = mappings_.find(flush.range);
      flusher_->add({mapping != nullptr ? *mapping : nullptr, flush.range, each->serial, flush.ticket});
      ++each->flushes;
    }
  }
  flusher_->submit();
  return any_done;
}

bool Shard::transmit_all() {
  bool sent = false;
  const std::vector<Attachment*>& awake = endpoints_.awake();
  if (++first_ >= awake.size()) first_ = 0;
  for (std::size_t count = awake.size(), index = first_; count > 0; --count, ++index) {
    Attachment& each = *awake[index < awake.size() ? index : index - awake.size()];
    if (!each.engine->wants_to_transmit(Urge::can_wait)) continue;
    each.engine->set_time(now());
    sent |= transmit(each, Urge::can_wait);
  }
  link_->flush();
  for (Attachment* each : awake) each->engine->catch_up();
  return sent;
}

Shard::Arrivals Shard::begin_turn(bool linger) {
  mailbox_.serve();
  const bool sent = transmit_all();
  auto arrivals = link_->receive();
  for (int polls = linger && !sent && !link_->looks_cost() ? kLingerPolls : 0; polls > 0 && arrivals.empty();
       --polls) {
    arrivals = link_->receive();
  }
  sent_ = sent;
  return arrivals;
}

bool Shard::end_turn(Arrivals arrivals) {
  bool sent = sent_;
  const Time time = now();
  (was_active_ ? totals_.busy : totals_.idle) += time - std::exchange(turned_at_, time);
  if (std::exchange(slept_on_link_, false)) drained_at_ = std::max(drained_at_, time - kWakeUp);
  endpoints_.review(time);
  const Duration unseen = time - drained_at_ + held_;
  for (Attachment* each : endpoints_.awake()) each->engine->set_time(time, unseen);
  if (!link_->backlogged()) drained_at_ = time;
  deliver(arrivals, time, unseen);
  const bool flushed = flusher_ && exchange_flushes();

  for (Attachment* each : endpoints_.awake()) {
    each->engine->run_timers();
    // A caller that gets completions is likely to post next, so acknowledgements wait for that.
    sent |= transmit(*each, each->engine->has_completions() ? Urge::now : Urge::can_wait);
  }
  if (sent) link_->flush();
  const bool active = sent || flushed || !arrivals.empty() || link_->helped();
  if (active) backoff_.reset();
  return was_active_ = active;
}

[[gnu::always_inline]] inline void Shard::deliver(Attachment& to, const pmd_glue::Origin& origin,
                                                  Datagrams packets, Time time, Duration unseen) {
  if (endpoints_.wake(to)) to.engine->set_time(time, unseen);
  if (loss_ != 0 || capture_ != nullptr || origin.bounced) {
    for (const Bytes packet : packets) deliver_slowly(*to.engine, origin, packet);
  } else {
    to.engine->handle_packets(origin.ends, packets, origin.congestion_mark);
  }
}

void Shard::deliver(Arrivals arrivals, Time time, Duration unseen) {
  for (const pmd_glue::Arrival& arrival : arrivals) {
    Attachment* const found = endpoints_.find(arrival.port);
    if (found == nullptr) continue;
    found->share.shared() ? deliver_to_members(found->share, arrival, time, unseen)
                          : deliver(*found, arrival, arrival.datagrams, time, unseen);
  }
}

// A bounce has the start of a packet that any of them may have sent.
[[gnu::noinline]] void Shard::deliver_to_members(Share share, const pmd_glue::Arrival& arrival, Time time,
                                                 Duration unseen) {
  for (Datagrams rest = arrival.datagrams; !rest.empty();) {
    const std::uint8_t member = share.member_for(rest.front());
    const auto other =
        std::ranges::find_if(rest, [&](Bytes each) { return share.member_for(each) != member; });
    const Datagrams run(rest.begin(), other);
    bool taken = false;
    for (Attachment* each : endpoints_.on(arrival.port)) {
      if (each->share.member != member && !arrival.bounced) continue;
      deliver(*each, arrival, run, time, unseen);
      taken = true;
    }
    // The member is absent, or the kernel has joined its datagrams to those of another.
    if (!taken) totals_.stats.dropped_unknown_session.add(run.size());
    rest = rest.subspan(run.size());
  }
}

[[gnu::cold]] void Shard::deliver_slowly(protocol::Engine& engine, const pmd_glue::Origin& origin,
                                         Bytes packet) {
  if (origin.bounced) return engine.handle_bounce(origin.ends, packet);
  if (dice_() <= loss_) {
    ++totals_.injected_losses;
    return;
  }
  if (capture_ != nullptr) capture_->stage(packet);
  engine.handle_packets(origin.ends, {&packet, 1}, origin.congestion_mark);
  if (capture_ != nullptr) capture_->note(now(), origin.port, origin.ends, /*outgoing=*/false);
}

bool Shard::transmit(Attachment& attachment, Urge at_least) {
  std::size_t count = 0;
  // One burst's worth leaves time for arrivals and completions, and the peer can start on it while the next
  // is encrypted.
  for (std::size_t bytes = 0, last = 0; count < link_->burst() && bytes + last <= Burst::kMaxBytes &&
                                        attachment.engine->wants_to_transmit(at_least);) {
    const Bursts bursts = link_->reserve_each();
    if (bursts.empty()) break;
    for (Burst* each : bursts) {
      if (each != nullptr) each->limit(capture_ != nullptr ? 1 : link_->burst() - count);
    }
    const transport::Outgoing outgoing = attachment.engine->poll_transmit(bursts, at_least);
    if (!outgoing) break;
    const Burst* const burst = bursts[outgoing.to->link];
    count += burst->size();
    bytes += burst->bytes();
    last = burst->datagrams().back().size();
    if (capture_ != nullptr) [[unlikely]] {
      capture_->stage(burst->datagrams().front());
      capture_->note(now(), attachment.port, *outgoing.to, /*outgoing=*/true);
    }
    link_->commit(attachment.port, *outgoing.to, {outgoing.source_port, outgoing.apart, outgoing.beside});
  }
  if (count == 0) return false;
  held_ -= held_ / 8;
  // The engine has timed all of a burst from its start, and none of it has left until now.
  if (count > kShortBurst) {
    link_->flush();
    held_ = std::max(held_, std::min(now() - attachment.engine->now(), kWakeUp));
  }
  return true;
}

void Shard::transmit_now(Attachment& attachment) {
  attachment.engine->set_time(now());
  transmit(attachment, Urge::now);
  link_->flush();
  backoff_.reset();
}

Duration Shard::pause(Time wake_by) {
  const Time time = now();
  wake_by = std::min(wake_by, endpoints_.next_due());
  for (Attachment* each : endpoints_.awake()) {
    wake_by = std::min(wake_by, each->engine->next_deadline());
    // The link is behind, and no descriptor says when it has caught up.
    if (each->engine->wants_to_transmit(Urge::can_wait))
      wake_by = std::min(wake_by, time + std::chrono::microseconds(100));
  }
  // Nor does one say when a flush is done.
  if (flusher_ && !flusher_->idle()) wake_by = std::min(wake_by, time + std::chrono::microseconds(50));
  Duration pause = backoff_.next(time, wake_by);
  if (pause > pmd_glue::Backoff::kYield) pause = std::min(pause, link_->doze());
  slept_on_link_ = pause > pmd_glue::Backoff::kYield && link_->wakes();
  return pause;
}

}  // namespace tagwire::runtime
