// Random work among several hosts on a bad network, in every other seed with partitions, restarts and
// changes of address. Half the seeds have several paths, which differ in delay, die and return. In half,
// hosts restart cleanly. TAGWIRE_SEED replays one seed, and TAGWIRE_SEEDS sets how many are run.
#include <deque>

#include <gtest/gtest.h>

#include "tests/patterns.hpp"
#include "tests/sim/simulator.hpp"

namespace tagwire::sim {
namespace {

// One side of a transfer. Its buffer is freed when it completes, so a sanitizer sees any later access.
struct Half {
  Host* host = nullptr;
  Data buffer;
  Operation operation;
  int completions = 0;
  Status status{};
  bool receives = false;
  bool cancelled = false;
  bool died = false;  // with its host
  Effect effect{};
};

// A send with its receive, or a target with the two operations that race for it.
struct Job {
  std::size_t size = 0;
  bool is_message = false;
  bool may_cancel = false;
  bool blind = false;  // a `reusable` write may complete before the peer has said anything
  std::array<Half, 3> halves;
};

class Workload {
 public:
  explicit Workload(std::uint64_t seed)
      : sim_(seed),
        stormy_(seed % 2 == 0),
        hands_over_(seed % 8 >= 4),
        links_(seed % 4 >= 2 ? 1 + sim_.below(3) : 1) {
    const auto share = [&](double most) { return most * static_cast<double>(sim_.below(6)) / 5; };
    sim_.conditions = {.loss = share(0.1),
                       .duplication = share(0.05),
                       .reordering = share(0.2),
                       .corruption = share(0.02),
                       .latency = Duration(1000 + sim_.below(50000)),
                       .bits_per_second = 1e9 * static_cast<double>(1 + sim_.below(100)),
                       .queue_bytes = 20000 + sim_.below(500000)};
    for (std::size_t count = 2 + sim_.below(3); count > 0; --count) {
      HostOptions options{.mtu = std::array<std::uint32_t, 4>{576, 1500, 1500, 9000}[sim_.below(4)],
                          .ipv6 = seed % 3 == 0};
      if (options.ipv6) options.mtu = std::max(options.mtu, 1280U);
      options.packets_per_key = std::uint64_t{30} << sim_.below(12);
      options.endpoint.unexpected_bytes = std::size_t{1} << (12 + sim_.below(12));
      if (stormy_) options.endpoint.idle_timeout = 1ms * (1 << sim_.below(16));
      options.joins = hosts_.size() % 2 == 0;
      // Long runs, which a slow loop then takes whole, and now and then a peer of the base profile's packets.
      options.burst = 1 + sim_.below(Burst::kMaxDatagrams);
      options.noise.batch = sim_.chance(0.5) ? 0us : 1us * static_cast<int>(sim_.below(20));
      if (sim_.chance(0.1)) options.features &= ~(wire::kBulkPackets | wire::kRows);
      if (seed % 4 >= 2) add_paths(options);
      hosts_.push_back(&sim_.add_host(options));
      if (seed % 4 >= 2) vary_paths(*hosts_.back());
      hosts_.back()->on_completion = [this](const Completion& done) { on_completion(done); };
    }
    sim_.filter = [this](const Packet& packet) {
      return packet.bytes.size() <= longest_ &&
             (sim_.now() >= healed_at_ || !cut_.contains({packet.from.ip, packet.to.ip}));
    };
  }

  void run() {
    for (int count = 0; count < 40; ++count) {
      plan_job();
      take_some_steps();
      if (stormy_ && sim_.chance(0.15)) disturb();
      if (links_ > 1 && sim_.chance(0.2)) cut_a_rail();
      if (hands_over_ && sim_.chance(0.2)) hand_over();
    }
    while (!steps_.empty()) take_some_steps();
    ASSERT_TRUE(sim_.run_until([this] { return pending_ == 0; }, 5s) || release_stranded())
        << pending_ << " never completed";
    sim_.run_for(stormy_ ? 60s : 30s);
    for (const Job& job : jobs_) check(job);
    if (stormy_) expect_recovery();
    sim_.run_for(stormy_ ? 60s : 0s);
    for (Host* host : hosts_) {
      base::Depths depths;
      (*host)->engine.measure(depths);
      EXPECT_EQ(depths.frames, 0U) << "records of frames were not given back";
    }
    for (Host* host : hosts_) EXPECT_EQ((*host)->stats().protocol_errors.value(), 0U);
  }

 private:
  void add_paths(HostOptions& options) const {
    options.links = links_;
    options.on_one_switch = links_ == 2 && stormy_;
    options.packets_per_key = std::max<std::uint64_t>(options.packets_per_key, 500);
  }

  void vary_paths(Host& host) {
    for (Nic& nic : host.nics) nic.distance = Duration(sim_.below(std::uint64_t{1} << (10 + sim_.below(10))));
    if (sim_.chance(0.5))
      host.lanes.assign(2 + sim_.below(3), {.bits_per_second = sim_.conditions.bits_per_second / 50});
  }

  // One rail dies, and the others return. That fails nothing once the hosts know each other's addresses.
  void cut_a_rail() {
    for (Host* from : stormy_ || std::exchange(introduced_, true) ? std::vector<Host*>() : hosts_)
      introduce(*from);
    const std::size_t dead = sim_.below(links_ + 1);
    for (Host* host : hosts_) {
      for (std::size_t link = 0; link < links_; ++link)
        host->nics[link].silent = link == dead && sim_.chance(0.7);
    }
  }

  // A clean restart fails nothing, of one host or of several that may overlap.
  void hand_over() {
    std::vector<Host*> some;
    std::ranges::sample(hosts_, std::back_inserter(some), sim_.chance(0.6) ? 1 : 2, sim_.random);
    const bool together = sim_.chance(0.5);
    if (together) sim_.suspend_together(some, stormy_ ? Duration(sim_.below(1 << 20)) : 5s);
    for (Host* host : some) {
      if (!together) sim_.suspend(*host);
      sim_.at(sim_.now() + Duration(sim_.below(std::uint64_t{1} << (10 + sim_.below(stormy_ ? 25 : 16)))),
              [this, host] { sim_.resume(*host); });
    }
    sim_.run_until([&] { return std::ranges::none_of(some, &Host::frozen); });
  }

  void introduce(Host& from) {
    for (const Host* to : hosts_) {
      ASSERT_TRUE(from->finish(to->peer(), Tag{~0U}, 0, {.context = kIntroduction}));
      sim_.run_for(500ms);
    }
  }

  void disturb() {
    Host& host = *hosts_[sim_.below(hosts_.size())];
    const auto some_time = [&] { return Duration(sim_.below(std::uint64_t{1} << (16 + sim_.below(20)))); };
    switch (sim_.below(7)) {
      case 0: return restart(host);
      case 4:
      case 5: return move(host);
      case 1: return sim_.run_for(some_time());
      case 2:
        longest_ = sim_.chance(0.5) ? wire::kMinDatagram + sim_.below(2000) : wire::kMaxDatagram;
        return;
      case 3:
        host.frozen = true;
        sim_.run_for(some_time());
        host.frozen = false;
        return;
      default:
        cut_.clear();
        for (const Host* other : hosts_) {
          if (sim_.chance(0.7)) cut_.emplace(host.first.ip, other->first.ip);
          if (sim_.chance(0.7)) cut_.emplace(other->first.ip, host.first.ip);
        }
        healed_at_ = sim_.now() + some_time();
    }
  }

  // The host gains a new source address, and may lose its first. Or it goes back to that, or its NAT forgets
  // it.
  void move(Host& host) {
    switch (sim_.below(4)) {
      case 0: return sim_.set_addresses(host, {sim_.new_address(host), host.first.ip});
      case 1: return sim_.set_addresses(host, {sim_.new_address(host)});
      case 2: return sim_.set_addresses(host, {host.first.ip});
      default:
        sim_.translate = [ip = host.first.ip, shift = 100 + sim_.below(1000)](Packet& packet) {
          if (packet.from.ip == ip) packet.from.port = static_cast<std::uint16_t>(packet.from.port + shift);
          if (packet.to.ip == ip && packet.to.port != kDefaultPort)
            packet.to.port = static_cast<std::uint16_t>(packet.to.port - shift);
        };
    }
  }

  void restart(Host& host) {
    sim_.restart(host);
    for (Job& job : jobs_) {
      for (Half& half : job.halves) {
        if (half.host != &host || !half.operation) continue;
        // Its handle means nothing to the new core.
        half.operation = {};
        if (half.completions > 0) continue;
        half.died = true;
        half.status = Status::closed;
        half.effect = Effect::possible;
        --pending_;
      }
    }
  }

  std::size_t pick_size() {
    return sim_.below(
        std::array<std::size_t, 8>{1, 100, 100, 1500, 1500, 10000, 70000, 200000}[sim_.below(8)]);
  }

  // The whole buffer, or pieces of it.
  std::vector<Bytes> scatter(Data& buffer) {
    std::vector<Bytes> list;
    Bytes rest = buffer;
    while (list.size() < 5 && sim_.chance(0.3)) {
      list.push_back(rest.first(sim_.below(rest.size() + 1)));
      rest = rest.subspan(list.back().size());
    }
    list.push_back(rest);
    return list;
  }

  template <class Post>
  void plan_half(std::size_t index, Host* host, bool receives, Post post) {
    const std::size_t number = jobs_.size() - 1;
    Job& job = jobs_.back();
    Half& half = job.halves.at(index);
    half = {
        .host = host, .buffer = receives ? Data(job.size) : pattern(job.size, number), .receives = receives};
    steps_.emplace_back([this, &half, &job, post, context = (number * 3) + index] {
      half.operation = post(*half.host, scatter(half.buffer), context);
      ASSERT_TRUE(half.operation);
      ++pending_;
      if (job.may_cancel && sim_.chance(0.4))
        steps_.emplace_back([&half] { half.cancelled = (*half.host)->cancel(half.operation); });
    });
  }

  void plan_job() {
    const Tag tag{jobs_.size()};
    Host* from = hosts_[sim_.below(hosts_.size())];
    Host* to = hosts_[sim_.below(hosts_.size())];
    const auto level = static_cast<Level>(sim_.below(3));
    Job& job = jobs_.emplace_back(
        Job{.size = pick_size(), .is_message = sim_.chance(0.4), .may_cancel = sim_.chance(0.15)});
    // A fence behind an operation that waits for a later one would wait for ever, as it should.
    const bool fence = stormy_ && sim_.chance(0.1);
    const Peer origin = sim_.chance(0.5) ? from->peer() : kAnyPeer;
    using List = const std::vector<Bytes>&;
    const auto constant = [](List list) { return std::vector<ConstBytes>(list.begin(), list.end()); };

    if (job.is_message) {
      plan_half(0, to, true, [=](Host& host, List list, std::uint64_t context) {
        return host->receive(tag, list, {.peer = origin, .context = context});
      });
      plan_half(1, from, false, [=](Host& host, List list, std::uint64_t context) {
        return host->send(to->peer(), tag, constant(list),
                          {.level = level, .fence = fence, .context = context});
      });
      return;
    }
    const bool reads = sim_.chance(0.5);
    job.blind = !reads && level == Level::reusable;
    const TargetOptions options{.peer = origin,
                                .access = reads ? Access::read : Access::write,
                                .level = static_cast<Level>(sim_.below(3)),
                                .tag = tag};
    plan_half(0, to, !reads, [=](Host& host, List list, std::uint64_t context) -> Operation {
      TargetOptions own = options;
      own.context = context;
      return host->expose(list, own);
    });
    for (const std::size_t index : {1, 2}) {
      Host* user = index == 1 ? from : hosts_[sim_.below(hosts_.size())];
      plan_half(index, user, reads, [=](Host& host, List list, std::uint64_t context) {
        const RmaOptions rma{.level = level, .wait = index == 1, .context = context};
        return reads ? host->read(to->peer(), tag, list, rma)
                     : host->write(to->peer(), tag, constant(list), rma);
      });
    }
  }

  void take_some_steps() {
    for (std::size_t count = sim_.below(6); count > 0 && !steps_.empty(); --count) {
      std::swap(steps_[sim_.below(steps_.size())], steps_.back());
      const auto step = std::move(steps_.back());
      steps_.pop_back();
      step();
    }
    sim_.run_for(Duration(sim_.below(sim_.chance(0.1) ? 3'000'000 : 50'000)));
  }

  // A waiter that lost its race expires. A half whose partner was cancelled may wait for ever.
  bool release_stranded() {
    sim_.run_for(stormy_ ? 60s : 11s);
    for (Job& job : jobs_) {
      if (!stormy_ && !std::ranges::any_of(job.halves, &Half::cancelled)) continue;
      for (Half& half : job.halves)
        half.cancelled |= half.host != nullptr && (*half.host)->cancel(half.operation);
    }
    return sim_.run_until([this] { return pending_ == 0; }, 1s);
  }

  void on_completion(const Completion& done) {
    if (done.context == kIntroduction) return;
    const std::size_t number = done.context / 3;
    Job& job = jobs_.at(number);
    Half& half = job.halves.at(done.context % 3);
    --pending_;
    ++half.completions;
    half.status = done.status;
    half.effect = done.effect;
    if (done.status == Status::ok) {
      EXPECT_EQ(done.length, job.size);
      EXPECT_TRUE(same(half.buffer, pattern(job.size, number))) << "wrong bytes in job " << number;
    } else if (done.effect == Effect::none && half.receives) {
      EXPECT_TRUE(same(half.buffer, Data(job.size))) << "job " << number << " claims to have moved nothing";
    }
    half.buffer = Data();
  }

  void check(const Job& job) const {
    for (const Half& half : job.halves)
      EXPECT_EQ(half.completions, half.host != nullptr && !half.died ? 1 : 0);
    const auto& [owner, first, second] = job.halves;
    const int users =
        static_cast<int>(first.status == Status::ok) + static_cast<int>(second.status == Status::ok);
    if (!job.is_message && !job.blind) {
      EXPECT_LE(users, 1) << "a target was used twice";
    }
    if (owner.status == Status::ok) {
      EXPECT_TRUE(first.effect != Effect::none || second.effect != Effect::none)
          << "it happened, yet surely did not";
    }
    if (stormy_ || std::ranges::any_of(job.halves, &Half::cancelled)) return;
    EXPECT_EQ(owner.status, Status::ok);
    EXPECT_GE(users, job.is_message ? 2 : 1);
  }

  // A session that one side has lost fails one operation, and then everybody reaches everybody again.
  void expect_recovery() {
    sim_.translate = nullptr;
    for (Host* host : hosts_) {
      for (Nic& nic : host->nics) nic.silent = false;
    }
    for (Host* host : hosts_) sim_.set_addresses(*host, {host->first.ip});
    // A `reusable` send may have completed and still wait for its receive, and so hold up a fence.
    for (int round = 0; round < 40; ++round, sim_.run_for(100ms)) {
      for (Host* host : hosts_) {
        while (const auto message = (*host)->claim(Tag{}, {.ignore = ~std::uint64_t{0}}))
          (*host)->discard(*message);
      }
    }
    for (Host* from : hosts_) {
      from->on_completion = nullptr;
      for (const Host* to : hosts_) {
        const auto reaches = [&] {
          from->completions.clear();
          return (*from)->finish(to->peer(), Tag{~0U}, 0) &&
                 sim_.run_until([&] { return !from->completions.empty(); }) &&
                 from->completions[0].status == Status::no_target;
        };
        EXPECT_TRUE(reaches() || reaches()) << from->completions.at(0).status;
      }
    }
  }

  static constexpr std::uint64_t kIntroduction = ~std::uint64_t{0};

  Simulator sim_;
  bool stormy_;
  bool hands_over_;
  std::size_t links_;
  bool introduced_ = false;
  std::set<std::pair<Ip, Ip>> cut_;
  Time healed_at_;
  std::size_t longest_ = wire::kMaxDatagram;
  std::vector<Host*> hosts_;
  std::deque<Job> jobs_;
  std::vector<std::function<void()>> steps_;
  std::size_t pending_ = 0;
};

TEST(RandomWork, EveryOperationCompletesOnceWithTheRightBytes) {
  const std::uint64_t first = setting("TAGWIRE_SEED", 0);
  const std::uint64_t count = setting("TAGWIRE_SEEDS", first != 0 ? 1 : 1000);
  for (std::uint64_t seed = std::max<std::uint64_t>(first, 1), run = 0; run < count && !HasFailure();
       ++seed, ++run) {
    SCOPED_TRACE(testing::Message() << "replay with TAGWIRE_SEED=" << seed);
    EXPECT_NO_THROW(Workload(seed).run());
  }
}

}  // namespace
}  // namespace tagwire::sim
