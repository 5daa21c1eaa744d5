// One endpoint's protocol: the state machine that every mode and the simulator drive.
#pragma once

#include "engine/ops/handover.hpp"
#include "engine/ops/operations.hpp"

namespace tagwire::protocol {

struct Setup {
  EndpointOptions options;
  transport::Credentials credentials;
  crypto::Entropy entropy;
  transport::MtuSource mtu_towards;
  std::uint16_t port = 0;
  std::uint64_t packets_per_key = transport::Config().packets_per_key;
  Duration key_exchange = transport::Config().key_exchange;
  transport::ReceiveRoom receive_room{};
  bool joins = false;                                      // as in `transport::Config`
  const Duration* wall_clock = nullptr;                    // likewise
  const pmd_glue::OwnLinks* links = &transport::kOneLink;  // likewise
  const rma::PersistentMappings* mappings = nullptr;       // the memory that is persistent
  base::Instruments* instruments = nullptr;                // by default its own
  std::uint64_t features = wire::kAllFeatures;
  // The caller keeps within `max_operations` itself, and cannot be told to try again. A client on a ring is
  // one.
  bool cannot_retry = false;
};

// Throws `Error` if it is out of range.
Share share_of(const EndpointOptions& options);

// The protocol of one endpoint, with no I/O. It takes packets, work and the time, and gives packets,
// completions and its next deadline, so the same code runs on a link and in the simulator.
// After construction it takes no lock and no memory from the heap. Its pools grow when they reach a new peak.
//
// One turn of its caller: `set_time`, `handle_packets` for each arrival, `run_timers`, `poll_transmit` until
// it gives nothing, `reap`. Arrivals go before timers, so that a late turn finds its acknowledgements
// before it finds them overdue.
class Engine {
 public:
  using Urge = transport::Session::Urge;

  // Throws `Error` for options that are out of range.
  Engine(const Setup& setup, Time now);

  // Time never goes back. Targets that are past their deadline expire here, before any packet can use them.
  // `unseen` is how long the packets that follow may have waited on this host, which is not congestion.
  void set_time(Time now, Duration unseen = {}) {
    transport_.set_time(now, unseen);
    if (operations_.targets().next_deadline() <= now) operations_.targets().expire();
  }
  [[nodiscard]] Time now() const { return transport_.now(); }
  void handle_packets(const AddressPair& from, Datagrams packets, bool congestion_mark = false) {
    transport_.handle_packets(from, packets, congestion_mark);
  }
  // ICMP has said that nobody is there for a packet which began with `quoted`.
  void handle_bounce(const AddressPair& to, ConstBytes quoted) { transport_.handle_bounce(to, quoted); }
  void run_timers() {
    if (next_deadline() <= transport_.now() || base::Pages::scarce()) run_due_timers();
  }
  [[nodiscard]] Time next_deadline() const;

  [[nodiscard]] bool wants_to_transmit(Urge at_least) const { return transport_.wants_to_transmit(at_least); }
  // With `Urge::now`, acknowledgements and results go only where they can ride on something else.
  transport::Outgoing poll_transmit(Bursts bursts, Urge at_least = Urge::can_wait) {
    return transport_.poll_transmit(bursts, at_least);
  }

  // Does the bookkeeping that has waited for those packets to leave. It is never needed for progress.
  void catch_up() { transport_.catch_up(); }

  // Ranges to make persistent. The caller answers each, in any order and whenever it is done.
  [[nodiscard]] bool wants_flush() const { return !operations_.context().flushes.empty(); }
  ops::Flush poll_flush() { return operations_.context().flushes.pop(); }
  void handle_answer(std::uint64_t ticket, bool succeeded, ConstBytes fetched = {}) {
    operations_.on_answer(ticket, succeeded, fetched);
  }

  // Set it before the first operation. Its wrong answers harm only this endpoint.
  void set_backing(ops::Backing& backing) { operations_.context().backing = &backing; }
  void handle_settled(std::uint64_t ticket, ops::Mark mark) { operations_.on_settled(ticket, mark); }
  // The ticket will not be answered, so its channel ends.
  void handle_timeout(std::uint64_t ticket) { operations_.on_timeout(ticket); }
  // While the backing is behind, the engine writes only what it has accepted already: its held messages, and
  // the early frames of one request.
  void set_backing_behind(bool behind);
  // Whether an open operation has a buffer in these bytes. It looks at every operation.
  [[nodiscard]] bool uses(ConstBytes bytes) { return operations_.uses(bytes); }

  [[nodiscard]] bool has_completions() const { return !operations_.context().completions.empty(); }
  [[nodiscard]] std::size_t completions() const { return operations_.context().completions.size(); }
  std::size_t reap(std::span<tw_completion> out) { return operations_.context().completions.pop(out); }
  // These two take the oldest completion without copying it.
  [[nodiscard]] const tw_completion& next_completion() const {
    return operations_.context().completions.front();
  }
  void drop_completion() { operations_.context().completions.drop_front(); }
  // For each completion that introduces a peer, once.
  base::Host take_introduction(tw_address address) { return peers_.take_introduction(address); }
  // Reports a refusal to a caller that is no longer there to be told. False if there is no room.
  bool add_completion(const Completion& completion);
  // Ends the target of a send that was refused in that way.
  void end_with_request(std::uint64_t target, Status status) {
    operations_.targets().end_with_request(target, status);
  }

  // Starts an operation that has passed `ops::check`. `verb` is the request's own, and may be a constant.
  Operation post(const base::WorkRequest& request, base::Verb verb) {
    if (!open()) return Status::closed;
    if (base::Pages::were_scarce()) return Status::overloaded;
    switch (verb) {
      case base::Verb::send: return operations_.initiator().send(request);
      case base::Verb::write: return operations_.initiator().write(request);
      case base::Verb::receive: return operations_.inbox().receive(request);
      case base::Verb::receive_many: return operations_.inbox().receive_many(request);
      case base::Verb::receive_claimed: return operations_.inbox().receive_claimed(request);
      case base::Verb::expose:
      case base::Verb::open_region: return operations_.targets().open(request);
      default: return operations_.initiator().post(request);
    }
  }
  // For a caller that shares its thread with other endpoints. False if this work would take too long now, and
  // must be offered again in a later turn. Each offer gets further.
  [[nodiscard]] bool has_time_for(const base::WorkRequest& request) {
    return (!operations_.inbox().holds_messages() && !operations_.context().throttle.out_of_steps()) ||
           prepare(request);
  }
  // Checks a request that nobody has checked yet, and starts it.
  [[gnu::flatten]] Operation check_and_post(const base::WorkRequest& request) {
    return base::specialised(request.work.verb, [&](base::Verb verb) {
      const base::Refusal refusal = ops::check(request, verb);
      return refusal ? refusal.status : post(request, verb);
    });
  }
  // Answers a question. False if there is no such question.
  bool query(const base::WorkRequest& question, base::Answer& answer);

  // Whether the last request was its peer's only one, so that holding it back could gain nothing.
  [[nodiscard]] bool last_was_lone() const { return operations_.initiator().last_was_lone(); }

  // Sessions with peers that these no longer admit end. The endpoint keeps its key and its own lists.
  void set_credentials(const transport::Credentials& credentials) { transport_.set_credentials(credentials); }

  [[nodiscard]] bool fence_holds_any() const { return operations_.initiator().fence_holds_any(); }
  // After this no buffer of the caller's is in use.
  void cancel_all() { operations_.cancel_all(); }
  // Starts to close. Keep turning until `closed`, which takes at most the linger and a few round trips.
  void close();
  [[nodiscard]] bool closed() const { return state_ == State::closing && !transport_.has_sessions(); }

  // The steps of a restart. After `drain` no request starts, of either side. It is `drained` once the
  // transfers under way have ended.
  void drain() { operations_.drain(); }
  [[nodiscard]] bool drained() { return operations_.drained(); }
  // Tells the peers to wait for a successor, unless it has begun to close its sessions for good. Post nothing
  // from now on, and keep turning while it `has_sessions`.
  void suspend();
  [[nodiscard]] bool suspended() const { return state_ == State::suspended; }
  [[nodiscard]] bool has_sessions() const { return transport_.has_sessions(); }
  // It must be suspended, and its completions reaped.
  void save(ops::Handover& to);
  // For a new engine with the same options and node key, once it has its backing. Throws `Error`.
  void restore(ops::Handover& from);

  [[nodiscard]] const ops::Limits& limits() const { return operations_.context().limits; }
  [[nodiscard]] const base::Stats& stats() const { return stats_; }
  // Adds the sizes of this endpoint's queues to `depths`.
  void measure(base::Depths& depths);
  template <class Visit>
  void for_each_session(Visit visit) {
    transport_.sessions().for_each(visit);
  }
  // Visits the targets and the regions.
  template <class Visit>
  void for_each_target(Visit visit) {
    operations_.targets().exposures().for_each(visit);
  }

 private:
  enum class State : std::uint8_t { open, lingering, closing, suspended };

  Engine(const Setup& setup, const ops::Limits& limits, Time now);

  void run_due_timers();
  [[nodiscard]] Time closing_deadline() const;
  bool prepare(const base::WorkRequest& request);
  [[nodiscard]] const transport::Session* session_with(const base::WorkRequest& question) const;
  [[nodiscard]] bool open() const { return state_ == State::open; }

  base::Stats stats_;
  std::unique_ptr<base::Instruments> own_instruments_;
  base::Instruments& instruments_;
  transport::PeerTable peers_;
  // Each refers to the other, and neither uses it while it is constructed.
  ops::Operations operations_;
  transport::Transport transport_;
  Duration linger_;
  Time linger_deadline_ = kNever;
  State state_ = State::open;
  bool abandoned_ = false;
};

}  // namespace tagwire::protocol
