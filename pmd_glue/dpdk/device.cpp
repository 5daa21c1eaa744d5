// Watches a port, and opens it again after a fault.
#include "pmd_glue/dpdk/device.hpp"

#include <fmt/format.h>

#include "pmd_glue/os/quiet_thread.hpp"

namespace tagwire::pmd_glue {
namespace {

using namespace std::chrono_literals;

constexpr auto kWatchPeriod = 100ms;
// After this long the link counts as broken, though the tries go on. The time starts anew once the port has
// gone without a fault for a while.
constexpr auto kTimeToReopen = 5s;
constexpr auto kTimeToSettle = 2s;

}  // namespace

Device::Device(const DriverOptions& options, std::unique_ptr<PortDriver> opened)
    : driver(std::move(opened)),
      steering(options.link, *driver, options.cpus.size()),
      hand_offs(options.cpus.size() > 1 ? options.cpus.size() : 0),
      seats(options.cpus.size()),
      link_(options.link) {
  driver->watch();
}

Device::~Device() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  stop_asked_.notify_one();
  if (watcher_.joinable()) watcher_.join();
}

// A look at the port may wait for DPDK's own thread, so it cannot be made there.
void Device::start_watching() {
  watcher_ = quiet_thread("tagwire-port", [this] { watch(); });
  if (!watcher_.joinable()) throw LinkError(LinkError::Kind::system, link_, kNoThread);
}

void Device::watch() {
  using Clock = PortDriver::Time::clock;
  PortDriver::Time deadline;
  PortDriver::Time settled_at;
  while (rest(kWatchPeriod)) {
    const char* const fault = driver->watch();
    if (Clock::now() >= settled_at) {
      deadline = Clock::now() + kTimeToReopen;
      const std::scoped_lock lock(mutex_);
      broken_.clear();
    }
    if (fault == nullptr) continue;
    recover(fault, deadline);
    settled_at = Clock::now() + kTimeToSettle;
  }
}

// False when it is time to stop.
bool Device::rest(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return !stop_asked_.wait_for(lock, time, [this] { return stopping_; });
}

void Device::start_phase() {
  ++phase_;
  for (const Seat& seat : seats) ring(seat.bell);
}

void Device::recover(const char* fault, PortDriver::Time deadline) {
  const auto overdue = [&] { return PortDriver::Time::clock::now() >= deadline; };
  const bool recurs = overdue();
  driver->set_carrier(false);
  start_phase();
  for (auto pause = 1ms; rest(pause); pause = std::min(2 * pause, kWatchPeriod)) {
    const std::optional<std::string> problem = try_to_reopen();
    const std::scoped_lock lock(mutex_);
    if (!problem) {
      fault_ = fault;
      broken_ = recurs ? fault_ + " again and again" : "";
      return start_phase();
    }
    if (overdue()) broken_ = fmt::format("{}, and the port did not open again ({})", fault, *problem);
  }
}

// Returns why it failed, if it did.
std::optional<std::string> Device::try_to_reopen() try {
  if (std::ranges::any_of(seats, [this](const Seat& seat) { return seat.seen < phase_; }))
    return "a core still uses it";
  steering.drop_rules();
  driver->port().close();
  driver->reopen();
  steering.restore_rules();
  return std::nullopt;
} catch (const LinkError& error) {
  const std::string_view problem = error.what() + error.problem_at;
  return std::string(problem.substr(0, problem.find("; ")));
}

LinkStatus Device::status() const {
  LinkStatus status{.up = driver->carrier(), .changes = driver->changes()};
  driver->describe(status);
  steering.describe(status);
  claim.describe(status);
  const std::scoped_lock lock(mutex_);
  status.reopenings = phase() / 2;
  status.last_fault = fault_;
  status.broken = broken_;
  return status;
}

}  // namespace tagwire::pmd_glue
