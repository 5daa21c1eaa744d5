#include "engine/host/inline_endpoint.hpp"

#include <sys/eventfd.h>

namespace tagwire::host {

InlineEndpoint::InlineEndpoint(std::shared_ptr<InlineNode> node, const EndpointOptions& options)
    : node_(std::move(node)), attachment_(node_->attach(options)) {}

InlineEndpoint::~InlineEndpoint() {
  const auto presence = node_->enter();
  core().cancel_all();
  close_core();
  node_->detach(attachment_);
}

int InlineEndpoint::descriptor() {
  const auto presence = node_->enter();
  if (!attachment_.ready) attachment_.ready = pmd_glue::UniqueFd(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC));
  if (!attachment_.ready)
    throw Error(Error::Kind::system, "cannot make a descriptor; raise the limit on open files");
  return attachment_.ready.get();
}

template <class Done>
void InlineEndpoint::turn_until(Done done, Duration timeout) {
  const Time deadline = after(node_->now(), std::max(timeout, Duration::zero()));
  for (;;) {
    const bool active = node_->turn(/*linger=*/!done());
    if (done() || node_->now() >= deadline) return;
    node_->signal_completions();
    if (!active) idle_for(node_->pause(deadline), node_->link_descriptor());
  }
}

std::size_t InlineEndpoint::poll(std::span<Completion> completions, std::optional<Duration> timeout) {
  std::size_t count = 0;
  bool caller_may_sleep = false;
  {
    const auto presence = node_->enter();
    if (timeout) {
      turn_until([this] { return core().has_completions(); }, *timeout);
    } else {
      node_->turn(/*linger=*/false);
    }
    count = core().reap(completions);
    node_->signal_completions();
    node_->stand_in().note_turn();
    caller_may_sleep = count == 0 && attachment_.ready;
  }
  if (caller_may_sleep) node_->stand_in().call();
  return count;
}

void InlineEndpoint::close() {
  const auto presence = node_->enter();
  close_core();
  node_->signal_completions();
}

void InlineEndpoint::close_core() {
  core().set_time(node_->now());
  core().close();
  turn_until([this] { return core().closed(); }, Duration::max());
}

}  // namespace tagwire::host
