// Checks an endpoint's limits and builds its engine, runs its timers, and answers queries.
#include "engine/protocol/engine.hpp"

#include <fmt/format.h>

namespace tagwire::protocol {
namespace {

void require(bool holds, std::string_view option, std::string_view range) {
  if (!holds)
    throw Error(Error::Kind::configuration,
                fmt::format("endpoint: {} is out of range; give {}", option, range));
}

ops::Limits checked_limits(const EndpointOptions& options, bool cannot_retry) {
  using std::chrono::hours;
  using std::chrono::milliseconds;
  require(options.max_operations >= 1 && options.max_operations <= 1U << 24, "max_operations", "1 to 2^24");
  require(options.max_peers >= 1 && options.max_peers <= 1U << 20, "max_peers", "1 to 2^20");
  require(options.unexpected_bytes <= std::size_t{1} << 34, "unexpected_bytes", "at most 16 GiB");
  require(options.max_window >= 1U << 16 && options.max_window <= 1U << 28, "max_window",
          "64 KiB to 256 MiB");
  require(options.peer_timeout >= milliseconds(1) && options.peer_timeout <= hours(24), "peer_timeout",
          "1 ms to 24 h");
  require(options.dead_timeout.value_or(options.peer_timeout) >= milliseconds(1), "dead_timeout",
          "1 ms or more");
  require(options.idle_timeout >= milliseconds(1), "idle_timeout", "1 ms or more");
  require(options.wait_timeout >= Duration::zero(), "wait_timeout", "0 or more");
  require(options.linger >= Duration::zero(), "linger", "0 or more");
  // A caller that cannot retry has room set aside for all that it may post, beside what the engine takes
  // itself.
  const std::size_t own = options.max_operations;
  const std::size_t shares = cannot_retry ? 2 : 1;
  const std::size_t copies = std::min(own, ops::kMaxScratch);
  return {.operations = shares * own,
          .unasked = own,
          .scratch = shares * copies,
          .copies = copies,
          .waits_for_window = cannot_retry,
          .peers = options.max_peers,
          .unexpected_bytes = options.unexpected_bytes,
          .inbound = std::max(own, std::size_t{4} * ops::Limits::kMaxRequests),
          .wait_timeout = options.wait_timeout,
          .peer_timeout = options.peer_timeout};
}

transport::Config transport_config(const Setup& setup) {
  return {.credentials = setup.credentials,
          .entropy = setup.entropy,
          .mtu_towards = setup.mtu_towards,
          .port = setup.port,
          .share = share_of(setup.options),
          .max_peers = setup.options.max_peers,
          .peer_timeout = setup.options.peer_timeout,
          .dead_timeout =
              std::min(setup.options.dead_timeout.value_or(Duration::max()), setup.options.peer_timeout),
          .idle_timeout = setup.options.idle_timeout,
          .max_window = setup.options.max_window,
          .receive_room = setup.receive_room,
          .joins = setup.joins,
          .wall_clock = setup.wall_clock,
          .links = setup.links,
          .key_exchange = setup.key_exchange,
          .max_requests = ops::Limits::kMaxRequests,
          .max_eager = ops::Limits::kMaxEager,
          .features = setup.features,
          .packets_per_key = setup.packets_per_key};
}

}  // namespace

Share share_of(const EndpointOptions& options) {
  require(options.members >= 1 && options.members <= Share::kMostMembers, "members", "1 to 64");
  require(options.member < options.members, "member", "a number below members");
  return {static_cast<std::uint8_t>(options.member), static_cast<std::uint8_t>(options.members)};
}

Engine::Engine(const Setup& setup, Time now)
    : Engine(setup, checked_limits(setup.options, setup.cannot_retry), now) {}

Engine::Engine(const Setup& setup, const ops::Limits& limits, Time now)
    : own_instruments_(setup.instruments == nullptr ? std::make_unique<base::Instruments>() : nullptr),
      instruments_(own_instruments_ ? *own_instruments_ : *setup.instruments),
      peers_(limits.channels() + limits.messages() + limits.operations, limits.peers, setup.entropy),
      operations_(limits, setup.entropy, setup.mappings, transport_, peers_, stats_, instruments_),
      transport_(transport_config(setup), operations_, peers_, stats_, instruments_, now),
      linger_(setup.options.linger) {}

void Engine::run_due_timers() {
  transport_.run_timers();
  if (operations_.context().due <= transport_.now() || base::Pages::scarce()) operations_.run_timers();

  if (state_ == State::lingering && transport_.now() >= closing_deadline()) {
    state_ = State::closing;
    linger_deadline_ = kNever;
    operations_.cancel_all();
    operations_.drop_unconnected(Status::cancelled);
    transport_.close_all(Status::cancelled);
  }
}

Time Engine::next_deadline() const {
  const Time next = std::min(
      {transport_.next_deadline(), operations_.targets().next_deadline(), operations_.context().due});
  return state_ == State::lingering ? std::min(next, closing_deadline()) : next;
}

[[gnu::noinline]] Time Engine::closing_deadline() const {
  if (!operations_.busy()) return transport_.now();
  // Its work is held back for the successor.
  return operations_.context().throttle.has(ops::Throttle::Reason::draining) ? kNever : linger_deadline_;
}

void Engine::set_backing_behind(bool behind) {
  operations_.context().throttle.set(ops::Throttle::Reason::backing_behind, behind);
  operations_.context().wake_by(transport_.now());
}

[[gnu::noinline]] bool Engine::prepare(const base::WorkRequest& request) {
  using base::Verb;
  const base::Work& work = request.work;
  ops::Context& context = operations_.context();
  const bool searches = work.verb == Verb::receive || work.verb == Verb::receive_many ||
                        work.verb == Verb::peek || work.verb == Verb::claim;
  if (searches && !context.throttle.out_of_steps()) operations_.inbox().prepare(request);
  if (context.throttle.out_of_steps()) context.wake_by(transport_.now());
  return !context.throttle.out_of_steps();
}

void Engine::close() {
  if (!open()) return;
  state_ = State::lingering;
  linger_deadline_ = after(transport_.now(), linger_);
}

void Engine::suspend() {
  if (state_ == State::closing) return;
  state_ = State::suspended;
  operations_.suspend();
  transport_.close_all(Status::peer_lost);
}

void Engine::save(ops::Handover& to) {
  to.put(linger_deadline_ != kNever);
  transport_.save(to);
  operations_.save(to);
}

void Engine::restore(ops::Handover& from) {
  if (from.take<bool>()) close();
  transport_.restore(from);
  operations_.restore(from);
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
  transport_.count_paths(depths);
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

bool Engine::query(const base::WorkRequest& question, base::Answer& answer) {
  using base::Verb;
  answer.yes = true;
  switch (question.work.verb) {
    case Verb::sync: break;
    case Verb::cancel: answer.yes = operations_.cancel(question.work.name); break;
    case Verb::discard: answer.yes = operations_.inbox().discard(question.work.name); break;
    case Verb::peek:
    case Verb::claim: answer.yes = operations_.inbox().peek(question, answer); break;
    case Verb::own_key: answer.public_key = transport_.credentials().identity.public_key; break;
    case Verb::public_key: {
      const transport::Session* session = session_with(question);
      const PublicKey* key = session != nullptr
                                 ? &session->remote().public_key
                                 : operations_.context().former_keys.find(question.work.identity);
      answer.yes = key != nullptr;
      if (answer.yes) answer.public_key = *key;
      break;
    }
    case Verb::path: {
      catch_up();
      const transport::Session* session = session_with(question);
      answer.yes = session != nullptr;
      if (session == nullptr) break;
      const Path path = session->paths().lead().describe();
      answer.mtu = path.mtu;
      answer.round_trip_ns = path.round_trip.count();
      answer.window = path.window;
      break;
    }
    case Verb::alias: transport_.addresses().add_alias(question.host().ip, question.host().via); break;
    case Verb::counters: {
      char* end = answer.text.data();
      stats_.for_each([&](const char* name, const telemetry::Counter& counter) {
        end = fmt::format_to_n(end, &answer.text.back() - end, "{} {}\n", name, counter.value()).out;
      });
      *end = 0;
      break;
    }
    case Verb::abandon:
      // It walks every record, so a client must not be able to have it done again and again.
      if (!std::exchange(abandoned_, true)) cancel_all();
      [[fallthrough]];
    case Verb::close: close(); break;
    default: return false;
  }
  return true;
}

const transport::Session* Engine::session_with(const base::WorkRequest& question) const {
  const ops::Context& context = operations_.context();
  const transport::PeerEntry* const peer = context.find_peer(question);
  const bool found =
      peer != nullptr && peer->session != nullptr &&
      ops::mismatch(*peer->session, context.key_of(question), question.work.identity) == Status::ok;
  return found ? peer->session : nullptr;
}

}  // namespace tagwire::protocol
