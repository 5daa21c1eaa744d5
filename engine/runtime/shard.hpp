// A shard: one core's share of a link, with the engines that run on it.
#pragma once

#include <random>

#include "engine/protocol/engine.hpp"
#include "engine/runtime/capture.hpp"
#include "engine/runtime/endpoint_table.hpp"
#include "engine/runtime/flush_worker.hpp"
#include "pmd_glue/link.hpp"
#include "pmd_glue/os/backoff.hpp"
#include "pmd_glue/os/fast_clock.hpp"
#include "pmd_glue/os/mailbox.hpp"

namespace tagwire::runtime {

// All that one shard has counted, at one moment.
struct Snapshot {
  base::Stats stats;  // of its endpoints, past ones too
  base::Instruments instruments;
  base::Depths depths;
  pmd_glue::LinkCounters frames;
  std::array<pmd_glue::LinkCounters, pmd_glue::kMaxLinks> links;  // the same, for each
  std::uint64_t injected_losses = 0;
  std::uint64_t endpoints = 0;
  Duration busy{};
  Duration idle{};
};

// It is for one thread at a time, and shares nothing with other shards.
class Shard {
 public:
  using Arrivals = std::span<const pmd_glue::Arrival>;

  explicit Shard(std::unique_ptr<pmd_glue::Link> link) : link_(std::move(link)), backoff_(link_->wakes()) {}

  [[nodiscard]] pmd_glue::Link& link() const { return *link_; }
  // For any thread, since it takes a while. It adds the link's part of the set-up. Throws `Error`.
  [[nodiscard]] Attachment prepare(protocol::Setup setup);

  void attach(Attachment& attachment);
  void detach(Attachment& attachment);
  // Call before any use of its engine that may give it something to do.
  void wake(Attachment& attachment) {
    if (endpoints_.wake(attachment)) attachment.engine->set_time(now());
  }
  // The first starts the thread that flushes, and may throw `Error`.
  void add_mapping(std::shared_ptr<rma::PersistentMapping> mapping);
  void remove_mapping(const rma::PersistentMapping& mapping) { mappings_.remove(mapping); }

  [[nodiscard]] const EndpointTable& endpoints() const { return endpoints_; }

  Time now() { return clock_.now(); }
  [[nodiscard]] Time turned_at() const { return turned_at_; }

  // One turn of every core. Returns whether a packet came or went. With `linger`, a turn that has nothing
  // to do keeps looking at the link for a microsecond or so, which is the quickest way to see a packet.
  bool turn(bool linger) { return end_turn(begin_turn(linger)); }
  // The two halves of a turn. Between them the caller can do whatever must go before the packets.
  Arrivals begin_turn(bool linger);
  bool end_turn(Arrivals arrivals);
  [[nodiscard]] bool turned_lately() { return now() - turned_at_ < std::chrono::microseconds(400); }
  // The start of a turn: it sends what has been posted, and the acknowledgements that waited for that.
  bool transmit_all();
  // Sends what one core has queued.
  void transmit_now(Attachment& attachment);
  // Its host has found other work.
  void stay_awake() {
    backoff_.reset();
    was_active_ = true;
  }
  // How long to wait on the link's descriptor, after a turn that found nothing.
  Duration pause(Time wake_by);

  // For any thread. Its jobs run as a turn begins.
  [[nodiscard]] pmd_glue::Mailbox& mailbox() { return mailbox_; }
  [[nodiscard]] std::uint64_t refused_handshakes() const { return totals_.instruments.refusals.total(); }

  void snapshot(Snapshot& out);
  // Drops this share of the packets that arrive.
  void inject_loss(double share) { loss_ = static_cast<std::uint32_t>(share * std::minstd_rand::max()); }
  // Null stops it.
  void set_capture(Capture* capture);

 private:
  void deliver(Arrivals arrivals, Time time, Duration unseen);
  void deliver(Attachment& to, const pmd_glue::Origin& origin, Datagrams packets, Time time, Duration unseen);
  void deliver_to_members(Share share, const pmd_glue::Arrival& arrival, Time time, Duration unseen);
  void deliver_slowly(protocol::Engine& engine, const pmd_glue::Origin& origin, Bytes packet);
  bool transmit(Attachment& attachment, protocol::Engine::Urge at_least);
  bool exchange_flushes();

  pmd_glue::FastClock clock_;
  std::unique_ptr<pmd_glue::Link> link_;
  pmd_glue::Backoff backoff_;
  Time drained_at_ = clock_.now();  // what arrives later may have waited since then
  Duration held_{};  // how long recent packets have waited here to be sent, which is not congestion either
  bool slept_on_link_ = false;
  bool sent_ = false;  // in this turn
  rma::PersistentMappings mappings_;
  std::optional<FlushWorker> flusher_;
  EndpointTable endpoints_;
  std::size_t first_ = 0;  // to transmit, so that none is always last at a busy link

  pmd_glue::Mailbox mailbox_;
  Capture* capture_ = nullptr;
  std::uint32_t loss_ = 0;
  bool was_active_ = false;
  Time turned_at_ = drained_at_;
  Snapshot totals_;  // without the endpoints that are attached
  std::minstd_rand dice_{std::random_device()()};
};

}  // namespace tagwire::runtime
