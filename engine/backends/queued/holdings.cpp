// Opens and releases endpoints, keeps what one daemon hands over, and offers it to the next.
#include "engine/backends/queued/holdings.hpp"

#include <poll.h>
#include <sys/socket.h>

#include "engine/daemon/passed_identity.hpp"

namespace tagwire::backends {
namespace {

using ipc::Request;

ipc::Reply ask_to_open(ControlClient& control, const Holdings::Holding& holding,
                       std::vector<pmd_glue::UniqueFd>* descriptors) {
  Request request{
      .kind = Request::Kind::open, .endpoint = holding.options, .continues = !holding.handover.empty()};
  const pmd_glue::UniqueFd identity = daemon::pass_identity(holding.identity, request);
  std::vector<int> files;
  std::ranges::transform(holding.handover, std::back_inserter(files), &pmd_glue::UniqueFd::get);
  if (identity) files.push_back(identity.get());
  return control.call(request, descriptors, files);
}

// Closing them would not do, since a forked child may have copies.
void hang_up_on(std::vector<pmd_glue::UniqueFd>& handover) {
  for (const pmd_glue::UniqueFd& each : std::exchange(handover, {})) shutdown(each.get(), SHUT_RDWR);
}

}  // namespace

Holdings::Opened Holdings::open(const std::shared_ptr<ControlClient>& control, const EndpointOptions& options,
                                const runtime::Identity& identity) {
  Opened opened{.holding = {new Holding{.options = options, .identity = identity, .control = control},
                            [this](Holding* holding) { release(holding); }}};
  // Held across the call, so that `collect` cannot miss the endpoint.
  const std::scoped_lock lock(mutex_);
  opened.reply = ask_to_open(*control, *opened.holding, &opened.descriptors);
  // The next daemon is asked for just what this one has granted.
  EndpointOptions& granted = opened.holding->options;
  granted.port = opened.reply.address.port;
  granted.max_operations = opened.reply.max_operations;
  granted.max_peers = opened.reply.max_peers;
  granted.unexpected_bytes = opened.reply.unexpected_bytes;
  all_.insert(opened.holding.get());
  return opened;
}

void Holdings::release(Holding* holding) {
  const std::unique_ptr<Holding> owned(holding);
  const std::scoped_lock lock(mutex_);
  if (all_.erase(holding) > 0)
    holding->control->tell({.kind = Request::Kind::release, .endpoint = holding->options});
}

bool Holdings::collect(ControlClient& gone) {
  const std::scoped_lock lock(mutex_);
  ControlClient::Farewells farewells = gone.take_farewells();
  const bool clean = !farewells.empty();
  for (Holding* holding : all_) {
    if (holding->control.get() != &gone) continue;
    holding->handover = std::move(farewells[ipc::number_of(holding->options.port, holding->options.member)]);
    holding->handed_over_at = Time::clock::now();
  }
  return clean;
}

void Holdings::pass_to(const std::shared_ptr<ControlClient>& control) {
  const std::scoped_lock lock(mutex_);
  for (Holding* holding : all_) {
    if (holding->handover.empty()) continue;
    // An endpoint that has given up has shut its end.
    if (pollfd end{holding->handover.front().get(), 0, 0}; poll(&end, 1, 0) > 0) {
      hang_up_on(holding->handover);
      continue;
    }
    try {
      ask_to_open(*control, *holding, nullptr);
      holding->control = control;
      holding->handover.clear();
    } catch (const Error&) {
      if (control->going()) continue;
      hang_up_on(holding->handover);
      if (!control->owes_reply()) continue;
      // It may yet wake up, and start the endpoint's work.
      ++control->watch->given_up;
      control->hang_up();
    }
  }
}

bool Holdings::give_up(bool all) {
  const std::scoped_lock lock(mutex_);
  return std::ranges::count_if(all_, [&](Holding* holding) {
           const Duration waited = Time::clock::now() - holding->handed_over_at;
           if (all || waited >= ipc::kRestartTime || (holding->closing && waited >= holding->options.linger))
             hang_up_on(holding->handover);
           return !holding->handover.empty();
         }) > 0;
}

bool Holdings::is_lost(const Holding& holding, const ControlClient& control) {
  const std::scoped_lock lock(mutex_);
  return holding.control.get() != &control && holding.handover.empty();
}

void Holdings::hang_up(const Holding& holding) {
  const std::scoped_lock lock(mutex_);
  holding.control->hang_up();
}

}  // namespace tagwire::backends
