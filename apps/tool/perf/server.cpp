// The server side of `tagwire perf`: it takes a client's plan, and plays the peer's part in it.
#include "apps/tool/nodes.hpp"
#include "apps/tool/perf/run.hpp"

namespace tagwire::tool::perf {
namespace {

constexpr auto kStopCheck = 100ms;

// The server's side of one run.
class Responder {
 public:
  Responder(Endpoint& endpoint, const Peer& client, const Plan& plan, const Side& side)
      : endpoint_(endpoint),
        client_(client),
        plan_(plan),
        buffers_(plan, side),
        lanes_(is_raw(plan.test) || uses_region(plan.test) ? 0 : plan.lanes()),
        idle_targets_(plan.idle_targets) {
    if (uses_region(plan.test)) {
      for (std::size_t lane = 0; lane < plan.lanes(); ++lane) static_cast<void>(buffers_.outgoing(lane));
      must(region_ = endpoint.open_region(
               buffers_.all(), {.peer = client, .access = Access::all, .context = kControlContext}));
      ++pending_;
    }
    for (Target& idle : idle_targets_) {
      must(idle = endpoint.expose(std::span<std::byte>(), {.peer = client, .context = kControlContext}));
      ++pending_;
    }
    for (std::size_t lane = 0; lane < lanes_.size(); ++lane) arm(lane);
  }

  // Sends `ready` if there is one, and returns how the run ended. No buffer is in use after it.
  Status run(const std::atomic<bool>& stop, const Ready* ready) {
    if (ready != nullptr && endpoint_.send(client_, kReadyTag, one(*ready),
                                           {.level = Level::reusable, .context = kControlContext}))
      ++pending_;
    const Operation stop_message =
        endpoint_.receive(kStopTag, {}, {.peer = client_, .context = kControlContext});
    must(stop_message);
    ++pending_;
    std::array<Completion, 256> batch;
    bool cancelled = false;
    while (pending_ > 0) {
      // A polling core answers a question only after it has taken the receives that were posted before it.
      const bool draining = outcome_ == Status::ok && !cancelled;
      if (draining) static_cast<void>(endpoint_.path(client_));
      const std::size_t count = draining ? endpoint_.poll(batch) : endpoint_.wait(batch, kStopCheck);
      pending_ -= count;
      // Answers go out before lanes are made ready again, since the client waits for those.
      for (const bool requests : {true, false}) {
        for (const Completion& done : std::span(batch).first(count)) {
          if ((done.kind == Kind::receive) == requests) on_completion(done);
        }
      }
      if (stop && !outcome_) outcome_ = Status::cancelled;
      if (!outcome_) continue;
      // Messages that came before the stop are still to be checked, so the lanes are drained first.
      if (count > 0 && outcome_ == Status::ok) continue;
      cancelled = true;
      endpoint_.cancel(stop_message);
      endpoint_.revoke(region_);
      for (const Target& idle : std::exchange(idle_targets_, {})) endpoint_.revoke(idle);
      for (const Lane& lane : lanes_) endpoint_.cancel(lane.operation);
    }
    return outcome_.value_or(Status::ok);
  }

  [[nodiscard]] Key key() const { return region_.key(); }
  [[nodiscard]] Tally tally() const { return {buffers_.errors(), requests_, operations_}; }

 private:
  struct Lane {
    Operation operation;
    std::uint64_t request = 0;
  };

  void post(std::size_t lane, const Operation& operation) {
    lanes_[lane].operation = operation;
    if (operation) {
      ++pending_;
    } else {
      outcome_ = operation.status();
    }
  }

  void arm(std::size_t lane) {
    const Tag tag = plan_.tag_of(lane);
    const auto expose = [&](std::span<std::byte> data, Access access) {
      post(lane, endpoint_.expose(data, {.peer = client_,
                                         .access = access,
                                         .level = std::min(plan_.level(), Level::visible),
                                         .tag = tag,
                                         .context = lane}));
    };
    const auto receive = [&](const Buffers& buffer) {
      post(lane, endpoint_.receive(tag, buffer, {.peer = client_, .context = lane}));
    };
    switch (plan_.test) {
      case Test::tagged_write: return expose(buffers_.incoming(lane), Access::write);
      case Test::tagged_read: return expose(buffers_.outgoing(lane), Access::read);
      case Test::rpc_put:
      case Test::rpc_get: return receive(one(lanes_[lane].request));
      default: return receive(buffers_.incoming(lane));
    }
  }

  void on_completion(const Completion& done) {
    // It ends no operation. If the daemon goes, the run's own operations fail.
    if (done.kind == Kind::daemon) {
      ++pending_;
      return;
    }
    if (done.context == kControlContext && done.kind == Kind::send) return;
    if (done.context == kControlContext || done.status != Status::ok) {
      if (!outcome_) outcome_ = done.status;
      return;
    }
    if (outcome_.value_or(Status::ok) != Status::ok) return;
    const std::size_t lane = done.context;
    if (done.kind == Kind::receive && plan_.test != Test::send) return answer(lane);
    if (plan_.test == Test::send || plan_.test == Test::tagged_write || done.kind == Kind::read)
      buffers_.check_incoming(lane, done.length);
    if (plan_.classic != 0 && done.kind != Kind::send) {
      ++operations_;
      return post(lane, endpoint_.send(client_, plan_.tag_of(lane), {}, {.context = lane}));
    }
    buffers_.next_round(lane);
    arm(lane);
  }

  void answer(std::size_t lane) {
    ++requests_;
    ++operations_;
    if (plan_.test == Test::pingpong)
      return post(lane, endpoint_.send(client_, plan_.tag_of(lane), buffers_.incoming(lane),
                                       {.level = std::max(plan_.level(), Level::received), .context = lane}));
    const auto move = [&](auto place) {
      const RmaOptions options{.level = plan_.level(), .context = lane};
      post(lane, plan_.test == Test::rpc_put
                     ? endpoint_.read(client_, place, buffers_.incoming(lane), options)
                     : endpoint_.write(client_, place, buffers_.outgoing(lane), options));
    };
    plan_.classic != 0 ? move(Key{lanes_[lane].request}) : move(Tag{lanes_[lane].request});
  }

  Endpoint& endpoint_;
  Peer client_;
  Plan plan_;
  Lanes buffers_;
  std::vector<Lane> lanes_;
  std::vector<Target> idle_targets_;
  Region region_;
  std::size_t pending_ = 0;
  std::uint64_t requests_ = 0;
  std::uint64_t operations_ = 0;
  std::optional<Status> outcome_;
};

// The engine copies it, so there is nothing to wait for but the completion that is there already.
template <class T>
void tell(Endpoint& endpoint, const Peer& client, Tag tag, const T& message) {
  if (endpoint.send(client, tag, one(message), {.level = Level::reusable})) next_completion(endpoint);
}

std::string serve_one(const Side& side, Endpoint& endpoint, const Peer& client, Plan plan,
                      const std::atomic<bool>& stop) {
  plan.mtu = std::min(plan.mtu, side.node.info().mtu);
  Ready ready{1, plan.mtu};
  std::uint64_t raw_errors = 0;
  if (is_raw(plan.test))
    raw_errors = serve_raw(side.node, plan, client.address(), [&](std::uint16_t port) {
      // The engine stands still during a raw test, so this has to arrive first.
      ready.place = port;
      if (endpoint.send(client, kReadyTag, one(ready))) next_completion(endpoint);
    });

  std::optional<Responder> responder;
  try {
    responder.emplace(endpoint, client, plan, side);
  } catch (const Error& error) {
    tell(endpoint, client, kReadyTag, Ready{});
    return error.what();
  }
  ready.place = static_cast<std::uint64_t>(responder->key());
  const Status status = responder->run(stop, is_raw(plan.test) ? nullptr : &ready);
  Tally tally = responder->tally();
  const std::uint64_t errors = tally.errors += raw_errors;
  if (status == Status::ok) tell(endpoint, client, kTallyTag, tally);
  return fmt::format("{}, {} bytes: {}", kTestNames[static_cast<std::size_t>(plan.test)], plan.size,
                     status == Status::ok ? fmt::format("{} errors", errors) : std::string(describe(status)));
}

}  // namespace

void serve(const Side& side, Endpoint& endpoint, const std::atomic<bool>& stop,
           const std::function<void(const std::string&)>& log) {
  // True for an operation's completion. News of the daemon goes to the log.
  const auto take = [&](Completion& done) {
    if (endpoint.wait({&done, 1}, kStopCheck) == 0) return false;
    if (done.kind == Kind::daemon) log(std::string(daemon_news(done)));
    return done.kind != Kind::daemon;
  };
  Plan plan;
  while (!stop) {
    const Operation waiting = endpoint.receive(kPlanTag, one(plan));
    if (waiting.status() != Status::daemon_lost) must(waiting);
    Completion done{.status = waiting.status()};
    for (bool ended = !waiting; !ended;) {
      ended = take(done);
      if (stop) endpoint.cancel(waiting);
    }
    if (done.status == Status::cancelled) return;
    if (done.status == Status::daemon_lost) {
      take(done);
      continue;
    }

    const std::string client = done.peer.address().to_string();
    if (done.status == Status::ok && done.length == sizeof plan && plan.valid() &&
        can_run(side.node, plan.test)) {
      log(fmt::format("{}: {}", client, serve_one(side, endpoint, done.peer, plan, stop)));
    } else {
      tell(endpoint, done.peer, kReadyTag, Ready{});
      log(fmt::format("{}: refused a test that this version or this link cannot run", client));
    }
  }
}

}  // namespace tagwire::tool::perf
