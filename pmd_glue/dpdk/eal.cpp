// Initialises DPDK's EAL, captures its log, and registers threads with it.
#include "pmd_glue/dpdk/eal.hpp"

#include <sched.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <mutex>
#include <numeric>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

#include <fmt/ranges.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_timer.h>

#include "pmd_glue/os/quiet_thread.hpp"

namespace tagwire::pmd_glue::eal {
namespace {

std::atomic<bool> started_here{false};

struct Log {
  std::mutex mutex;
  std::string first_error;
};

// Never destroyed: DPDK's own threads may log while the process exits.
Log& log() {
  static auto* const kLog = new Log;
  return *kLog;
}

ssize_t write_log(void* /*cookie*/, const char* text, std::size_t size) {
  static const bool kEcho = std::getenv("TAGWIRE_DPDK_LOG") != nullptr;
  if (kEcho) std::fwrite(text, 1, size, stderr);
  const std::scoped_lock lock(log().mutex);
  if (log().first_error.empty() && rte_log_cur_msg_loglevel() <= static_cast<int>(RTE_LOG_ERR)) {
    const std::string_view line(text, size);
    log().first_error = line.substr(0, line.find('\n'));
  }
  return static_cast<ssize_t>(size);
}

// One lcore that may run on every CPU that the process may: no worker is started, and nothing is pinned.
std::string lcore_map() {
  cpu_set_t allowed;
  CPU_ZERO(&allowed);
  sched_getaffinity(getpid(), sizeof allowed, &allowed);
  std::vector<std::size_t> cpus;
  for (std::size_t cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (CPU_ISSET(cpu, &allowed)) cpus.push_back(cpu);
  }
  if (cpus.empty()) cpus.push_back(0);
  return fmt::format("0@({})", fmt::join(cpus, ","));
}

// Returns the reason for a failure, or nothing.
std::string initialise(const Needs& needs) {
  if (started()) return {};
  started_here = true;
  rte_openlog_stream(
      fopencookie(nullptr, "w", {.read = nullptr, .write = write_log, .seek = nullptr, .close = nullptr}));
  // DPDK keeps pointers into its arguments.
  static auto* const kWords =
      new std::vector<std::string>{"tagwire", "--no-telemetry", "--lcores", lcore_map()};
  if (needs.pci_device.empty()) {
    // Memory is touched when it is used, so the rest is there for later links at no cost.
    const std::size_t mebibytes = std::max<std::size_t>(256, (needs.bytes >> 20) + 128);
    kWords->insert(kWords->end(), {"--no-huge", "-m", std::to_string(mebibytes), "--no-shconf", "--no-pci"});
  } else {
    // Nothing is left in a file system, so a crash needs no clean-up.
    kWords->insert(kWords->end(), {"--in-memory", "--allow", needs.pci_device});
  }
  std::vector<char*> arguments;
  for (std::string& word : *kWords) arguments.push_back(word.data());
  arguments.push_back(nullptr);

  // On a thread of its own, since the thread that starts DPDK becomes its main lcore. DPDK's threads inherit
  // its blocked signals.
  int error = 0;
  std::thread starter = quiet_thread("tagwire-dpdk", [&] {
    if (rte_eal_init(static_cast<int>(kWords->size()), arguments.data()) < 0) error = rte_errno;
  });
  if (!starter.joinable()) return kNoThread;
  starter.join();
  const std::string logged = take_error();
  if (error == 0) return {};
  return logged.empty() ? std::generic_category().message(error) : logged;
}

struct ThreadRegistration {
  bool registered = rte_lcore_id() == LCORE_ID_ANY && rte_thread_register() == 0;
  ~ThreadRegistration() {
    if (registered) rte_thread_unregister();
  }
};

}  // namespace

void start(const std::string& link, const Needs& needs) {
  static const pid_t kOwner = getpid();
  static const std::string kFailure = initialise(needs);
  if (!kFailure.empty()) {
    throw LinkError(LinkError::Kind::system, link,
                    "DPDK did not start (" + kFailure + "); set TAGWIRE_DPDK_LOG=1 to see its log");
  }
  // The child shares its parent's packet memory, and has none of DPDK's threads.
  if (getpid() != kOwner) {
    throw LinkError(LinkError::Kind::system, link,
                    "this process was forked after DPDK started; fork first, or exec");
  }
  if (!needs.pci_device.empty() && rte_eal_has_hugepages() == 0) {
    throw LinkError(
        LinkError::Kind::system, link,
        "DPDK has been started without hugepages in this process; open this link before any other");
  }
}

bool started() { return rte_lcore_count() > 0; }

std::mutex& control_mutex() {
  static std::mutex mutex;
  return mutex;
}

void register_thread() { [[maybe_unused]] static thread_local const ThreadRegistration kRegistration; }

// A timer belongs to the thread that started the port. That is the calling one only after a reopening.
void run_timers() {
  register_thread();
  if (rte_lcore_id() == LCORE_ID_ANY) return;
  std::array<unsigned, RTE_MAX_LCORE> all;
  std::iota(all.begin(), all.end(), 0);
  rte_timer_alt_manage(0, started_here ? all.data() : nullptr, all.size(),
                       [](rte_timer* timer) { timer->f(timer, timer->arg); });
}

std::string take_error() {
  const std::scoped_lock lock(log().mutex);
  return std::exchange(log().first_error, {});
}

LinkError failure(const std::string& link, const std::string& step, const std::string& cure,
                  const std::string& logged) {
  return {LinkError::Kind::system, link,
          "DPDK could not " + step + (logged.empty() ? "" : " (" + logged + ")") + "; " + cure};
}

}  // namespace tagwire::pmd_glue::eal
