// The daemon's main loop: it handles signals, notifies systemd, writes the log, and drains before it exits.
#include "apps/daemon/supervisor.hpp"

#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>
#include <sys/signalfd.h>
#include <systemd/sd-daemon.h>

#include <csignal>

#include "engine/base/address_table.hpp"
#include "engine/base/text.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::tagwired {
namespace {

using namespace std::chrono_literals;
using Clock = Time::clock;
using daemon::ControlServer;

constexpr Duration kTick = 1s;
constexpr Duration kGoodbye = 2s;
// Anybody can cause a warning, by being refused.
constexpr int kWarningsPerTick = 20;
constexpr Duration kRefusalPeriod = 10s;
constexpr int kSourcesPerReport = 8;

// Before any other thread starts.
pmd_glue::UniqueFd take_signals() {
  sigset_t wanted;
  sigemptyset(&wanted);
  for (const int signal : {SIGTERM, SIGINT, SIGHUP}) sigaddset(&wanted, signal);
  pthread_sigmask(SIG_BLOCK, &wanted, nullptr);
  pmd_glue::UniqueFd signals(signalfd(-1, &wanted, SFD_NONBLOCK | SFD_CLOEXEC));
  if (!signals) throw runtime::no_descriptor();
  return signals;
}

spdlog::logger make_log(const Config& config) {
  spdlog::logger log("tagwired", std::make_shared<spdlog::sinks::stderr_sink_st>());
  // The journal has its own times.
  log.set_pattern(std::getenv("JOURNAL_STREAM") != nullptr ? "%l: %v" : "%Y-%m-%dT%H:%M:%S.%e%z %l: %v");
  log.set_level(spdlog::level::from_str(config.log_level));
  return log;
}

class Supervisor {
 public:
  explicit Supervisor(const Config& config)
      : config_(config),
        log_(make_log(config)),
        signals_(take_signals()),
        server_(config.host, [this](ControlServer::Severity severity,
                                    const std::string& line) { on_event(severity, line); }),
        turns_(server_.cores().all().size()) {
    if (std::uint64_t micros = 0; sd_watchdog_enabled(0, &micros) > 0)
      tick_ = std::clamp<Duration>(std::chrono::microseconds(micros / 3), 250ms, kTick);
  }

  void run() {
    const NodeInfo info = server_.cores().info();
    say(spdlog::level::info,
        fmt::format("link {}, address {}, {}, MTU {}, {} {}, {}", info.link, base::ip_of(info.ip).to_string(),
                    info.cipher, info.mtu, info.cores, info.cores == 1 ? "core" : "cores",
                    config_.host.node.spin
                        ? "always spinning"
                        : (info.interrupts ? "asleep until a packet comes" : "backing off when idle")));
    report_changes();
    sd_notify(0, "READY=1");
    say(spdlog::level::info, "ready on socket " + config_.host.socket);
    while (stops_ == 0 && broken_.empty()) step(Duration::max());
    drain();
    // So that systemd starts it again, which opens the link anew.
    if (!broken_.empty())
      throw Error(Error::Kind::system, fmt::format("{}: {}; start the daemon again", info.link, broken_));
  }

 private:
  void say(spdlog::level::level_enum level, const std::string& line) {
    log_.log(level, base::printable(line));
  }

  void on_event(ControlServer::Severity severity, const std::string& line) {
    if (severity == ControlServer::Severity::detail) return say(spdlog::level::debug, line);
    if (severity == ControlServer::Severity::record)
      return say(std::max(spdlog::level::warn, log_.level()), line);
    if (++warnings_ <= kWarningsPerTick) say(spdlog::level::warn, line);
  }

  void step(Duration most) {
    const Duration pause = std::min({most, server_.patience(), next_tick_ - Clock::now()});
    const bool signalled =
        pmd_glue::idle_for(std::max<Duration>(pause, 1us), signals_.get(), server_.descriptor());
    if (signalfd_siginfo signal{}; signalled && read(signals_.get(), &signal, sizeof signal) > 0) {
      if (signal.ssi_signo == SIGHUP) {
        reload();
      } else {
        ++stops_;
      }
    }
    server_.serve();
    if (Clock::now() >= next_tick_) tick();
  }

  void tick() {
    server_.tick();
    next_tick_ = Clock::now() + tick_;
    if (warnings_ > kWarningsPerTick)
      say(spdlog::level::warn, fmt::format("and {} more warnings", warnings_ - kWarningsPerTick));
    warnings_ = 0;
    report_changes();
    bool all_moved = true;
    for (std::size_t core = 0; core < turns_.size(); ++core) {
      const std::uint64_t turns = server_.cores().all()[core]->turns();
      if (std::exchange(turns_[core], turns) != turns || turns == 0) continue;
      all_moved = false;
      say(spdlog::level::err,
          fmt::format("core {} has made no progress; check what else runs on its CPU", core));
    }
    if (!all_moved) return;
    sd_notify(0, "WATCHDOG=1");
    if (Clock::now() >= next_refusals_) report_refusals();
  }

  void report_refusals() try {
    const std::vector<runtime::Shard*> shards = server_.cores().shards();
    std::uint64_t total = 0;
    for (const runtime::Shard* shard : shards) total += shard->refused_handshakes();
    if (std::exchange(refused_, total) == total) return;
    next_refusals_ = Clock::now() + kRefusalPeriod;
    monitor::RefusedSources before = std::exchange(sources_, monitor::refused_sources(shards));
    for (int shown = 0; const auto& [source, count] : sources_) {
      if (count == before[source]) continue;
      if (++shown > kSourcesPerReport)
        return say(spdlog::level::warn, "and from others; see `show refusals`");
      say(spdlog::level::warn, fmt::format("refused {} handshakes from {}: {}",
                                           count > before[source] ? count - before[source] : count,
                                           source.first.to_string(), describe(source.second)));
    }
  } catch (const Error& error) {
    say(spdlog::level::err, error.what());
  }

  void report_changes(const pmd_glue::Link::Member& member, bool one_of_several,
                      pmd_glue::LinkStatus& before) {
    const auto now = member.link != nullptr ? member.link->status()
                                            : pmd_glue::LinkStatus{.up = false, .broken = member.problem};
    const std::string start = one_of_several ? member.name + ": " : "";
    if (now.reopenings != before.reopenings)
      say(spdlog::level::warn, start + "opened the port again: " + now.last_fault);
    if (now.up != before.up)
      say(now.up ? spdlog::level::info : spdlog::level::warn,
          start + (now.up ? "the link is up" : "the link is down"));
    if (one_of_several && !now.broken.empty() && now.broken != before.broken)
      say(spdlog::level::warn, start + now.broken);
    if (!now.duplicate.empty() && now.duplicate != before.duplicate)
      say(spdlog::level::err, start + now.duplicate + "; give one of them another address");
    before = now;
  }

  void report_changes() {
    pmd_glue::Link& link = server_.cores().shards().front()->link();
    if (stops_ == 0 && broken_.empty()) broken_ = link.status().broken;
    const NodeInfo info = server_.cores().info();
    const std::vector<pmd_glue::Link::Member> members = link.members(info.link);
    links_.resize(members.size());
    for (std::size_t index = 0; index < members.size(); ++index)
      report_changes(members[index], members.size() > 1, links_[index]);
    // A port that is being opened again has no rules for the moment.
    if (!info.up && !steering_.empty()) return;
    const std::string steering = fmt::format("steering is {}: {}", info.steering, info.steering_reason);
    if (std::exchange(steering_, steering) != steering) say(spdlog::level::info, steering);
  }

  void reload() {
    try {
      server_.reload();
      say(spdlog::level::info, "reloaded the keys and the allow-list");
    } catch (const Error& error) {
      say(spdlog::level::err, fmt::format("kept the old keys and allow-list: {}", error.what()));
    }
  }

  // A second signal cuts it short.
  void drain() {
    sd_notify(0, "STOPPING=1");
    server_.drain();
    say(spdlog::level::info, fmt::format("draining for up to {} s", config_.drain.count()));
    const auto wait = [this](bool (ControlServer::*done)(), Duration patience) {
      for (const Time end = Clock::now() + patience; stops_ < 2 && !(server_.*done)() && Clock::now() < end;)
        step(1ms);
    };
    wait(&ControlServer::drained, config_.drain);
    server_.suspend();
    wait(&ControlServer::suspended, kGoodbye);
    if (stops_ < 2) server_.hand_over();
    say(spdlog::level::info, "stopped");
  }

  const Config& config_;
  spdlog::logger log_;
  pmd_glue::UniqueFd signals_;
  int warnings_ = 0;  // the host may warn as it starts
  ControlServer server_;
  std::vector<std::uint64_t> turns_;  // of each core, at the last tick
  Duration tick_ = kTick;
  Time next_tick_;
  int stops_ = 0;
  Time next_refusals_;
  std::uint64_t refused_ = 0;  // these two are as last reported
  monitor::RefusedSources sources_;

  std::vector<pmd_glue::LinkStatus> links_;
  std::string steering_;
  std::string broken_;  // why the link will not come back
};

}  // namespace

void supervise(const Config& config) { Supervisor(config).run(); }

}  // namespace tagwire::tagwired
