// The thread that attaches to each new daemon, and brings the endpoints to it.
#include "engine/backends/queued/reattacher.hpp"

#include "engine/backends/queued/reattaching_endpoint.hpp"
#include "engine/base/failure.hpp"
#include "engine/runtime/links.hpp"
#include "engine/runtime/threads.hpp"

namespace tagwire::backends {
namespace {

constexpr int kRetryMilliseconds = 10;

template <class Step>
bool succeeds(Step step) {
  return base::guarded([&] { return step(), tw_status{TW_OK}; }) == TW_OK;
}

}  // namespace

Reattacher::Reattacher(DaemonNode& node, bool reopens)
    : node_(node), reopens_(reopens), bell_(pmd_glue::make_bell()) {
  if (!bell_) throw runtime::no_descriptor();
  thread_ = runtime::start_quiet_thread("tagwire-attach", [this] { run(); });
}

Reattacher::~Reattacher() {
  stopping_ = true;
  pmd_glue::ring(bell_);
  thread_.join();
}

std::unique_ptr<EndpointBackend> Reattacher::open_endpoint(const EndpointOptions& options,
                                                           const runtime::Identity& identity) {
  // The daemon may be between two runs, or refuse because it is stopping.
  for (const Time end = Time::clock::now() + ipc::kRestartTime;;
       pmd_glue::idle_for(std::chrono::milliseconds(kRetryMilliseconds))) {
    const std::shared_ptr<ControlClient> control = node_.control();
    try {
      std::shared_ptr<Holdings::Holding> holding;
      std::unique_ptr<QueueEndpoint> opened = node_.open_through(control, options, identity, holding);
      if (!reopens_) return opened;
      return std::make_unique<ReattachingEndpoint>(*this, holding, std::move(opened));
    } catch (const Error&) {
      if (!control->going() || stopping_ || Time::clock::now() >= end) throw;
    }
  }
}

void Reattacher::add(Seat& seat) {
  const std::scoped_lock lock(mutex_);
  seats_.insert(&seat);
  // The daemon may have changed since the endpoint was opened.
  pmd_glue::ring(bell_);
}

void Reattacher::remove(Seat& seat) {
  const std::scoped_lock lock(mutex_);
  seats_.erase(&seat);
  seat.fresh.reset();
  seat.newest.reset();
  pmd_glue::clear(seat.bell);
}

std::unique_ptr<QueueEndpoint> Reattacher::take_fresh(Seat& seat,
                                                      std::shared_ptr<Holdings::Holding>& holding) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !seat.fresh) return nullptr;
  pmd_glue::clear(seat.bell);
  holding = seat.newest;
  return std::move(seat.fresh);
}

void Reattacher::run() {
  while (!stopping_) {
    const bool restored = restore();
    const std::shared_ptr<ControlClient> control = node_.control();
    std::array<pollfd, 2> watched{
        {{bell_.get(), POLLIN, 0}, {restored ? control->descriptor() : -1, POLLRDHUP, 0}}};
    poll(watched.data(), watched.size(), restored ? -1 : kRetryMilliseconds);
    pmd_glue::clear(bell_);
  }
}

// True if the node has a daemon.
bool Reattacher::attach() {
  const std::shared_ptr<ControlClient> control = node_.control();
  if (!control->hung_up()) return true;
  if (std::exchange(gone_, control) != control) {
    succeeds([&] {
      if (holdings().collect(*control)) expected_by_ = Time::clock::now() + ipc::kRestartTime;
    });
  }
  bool absent = false;
  const bool wanted = reopens_ || Time::clock::now() < expected_by_;
  if (wanted && succeeds([&] { absent = !node_.attach_again(); }) && !absent) return true;
  // One that refuses this node will refuse its endpoints too.
  holdings().give_up(/*all=*/!absent);
  if (!wanted) stopping_ = true;
  return false;
}

// False if something is left to try again.
bool Reattacher::restore() {
  if (!attach()) return false;
  const std::shared_ptr<ControlClient> control = node_.control();
  succeeds([&] { holdings().pass_to(control); });
  const bool waiting = holdings().give_up(/*all=*/false);
  const std::scoped_lock lock(mutex_);
  // One whose port is taken must not keep the others away.
  return std::ranges::count_if(seats_,
                               [&](Seat* seat) {
                                 const std::shared_ptr<Holdings::Holding> last = seat->newest;
                                 return holdings().is_lost(*last, *control) && !succeeds([&] {
                                          seat->fresh = node_.open_through(control, last->options,
                                                                           last->identity, seat->newest);
                                          pmd_glue::ring(seat->bell);
                                        });
                               }) == 0 &&
         !waiting;
}

}  // namespace tagwire::backends
