// The thread that attaches to each new daemon, and opens the endpoints on it.
#include "engine/backends/queued/reattacher.hpp"

#include "engine/backends/queued/reattaching_endpoint.hpp"
#include "engine/base/failure.hpp"
#include "engine/runtime/links.hpp"
#include "engine/runtime/threads.hpp"

namespace tagwire::backends {
namespace {

constexpr int kRetryMilliseconds = 20;

}  // namespace

Reattacher::Reattacher(DaemonNode& node) : node_(node), bell_(pmd_glue::make_bell()) {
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
      return std::make_unique<ReattachingEndpoint>(*this, options, identity, control,
                                                   node_.open_through(control, options, identity));
    } catch (const Error&) {
      if (!control->going() || Time::clock::now() >= end) throw;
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
  pmd_glue::clear(seat.bell);
}

std::unique_ptr<QueueEndpoint> Reattacher::take_fresh(Seat& seat, std::shared_ptr<ControlClient>& control) {
  const std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock || !seat.fresh) return nullptr;
  pmd_glue::clear(seat.bell);
  control = seat.control;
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

// False if something is left to try again.
bool Reattacher::restore() {
  const auto succeeds = [](auto step) {
    return base::guarded([&] { return step(), tw_status{TW_OK}; }) == TW_OK;
  };
  if (node_.control()->hung_up() && !succeeds([this] { node_.attach_again(); })) return false;
  const std::shared_ptr<ControlClient> control = node_.control();
  const std::scoped_lock lock(mutex_);
  // One whose port is taken must not keep the others away.
  return std::ranges::count_if(seats_, [&](Seat* seat) {
           return seat->control != control && !succeeds([&] {
                    seat->fresh = node_.open_through(control, seat->options, seat->identity);
                    seat->control = control;
                    pmd_glue::ring(seat->bell);
                  });
         }) == 0;
}

}  // namespace tagwire::backends
