// Exposes a target for each request, revokes them all at an interruption, and words the cause.
#include "apps/service/caller.hpp"

#include <fmt/format.h>

namespace tagwire::service {
namespace {

using namespace std::chrono_literals;

constexpr auto kPause = 100ms;
constexpr auto kLongPause = 1s;
// Just above the peer timeout, which names the other causes.
constexpr auto kGreetingTimeout = 11s;

}  // namespace

// A context has the caller's number, counting from 1, above its slot.
Caller::Caller(const Service& service, Address server, std::size_t slots, Log on_trouble,
               std::uint32_t number)
    : service_(service),
      server_(server),
      on_trouble_(std::move(on_trouble)),
      first_context_((number + std::uint64_t{1}) << 32),
      targets_(slots) {}

bool Caller::expose(Endpoint& endpoint, std::size_t slot, Buffers buffers, Access access) {
  const Target target =
      endpoint.expose(buffers, {.peer = server_, .access = access, .context = first_context_ + slot});
  targets_[slot] = {target, &endpoint};
  if (!target) interrupt(target.status());
  open_ += target ? 1 : 0;
  return static_cast<bool>(target);
}

// A request that is lost takes its session along, and so fails its target too. Only the first greeting waits
// to be matched, which shows whether the peer takes requests at all.
void Caller::send(Endpoint& endpoint, std::span<const std::byte> request) {
  SendOptions options{.level = Level::reusable};
  if (!has_met_) {
    first_greeting_.assign(request.begin(), request.end());
    request = first_greeting_;
    options = {.level = Level::visible, .context = first_context_, .timeout = kGreetingTimeout};
  }
  if (const Operation sent = endpoint.send(server_, service_.tag, request, options); !sent)
    interrupt(sent.status());
}

std::optional<Caller::Answer> Caller::take(const Completion& done) {
  const std::size_t slot = done.context - first_context_;
  if (slot >= targets_.size()) return std::nullopt;
  if (done.status == Status::ok && done.peer.identity() != 0) identity_ = done.peer.identity();
  if (done.kind == Kind::send && done.status == Status::expired && !has_met_)
    interrupt(fmt::format("it runs Tagwire, but takes no request; check that it is `{}`", service_.command),
              Cause::silence);
  if (done.kind != Kind::target) return std::nullopt;
  targets_[slot] = {};
  --open_;
  if (done.code == kOtherService) {
    const bool wants_store = service_.tag == kStore.tag;
    interrupt(fmt::format("it is `{}`; give the address and port of `{}`",
                          (wants_store ? kVolume : kStore).command, service_.command));
    back_off();
    return Answer{slot};
  }
  const bool given = done.code != 0 || done.status == Status::ok;
  if (!given) interrupt(done.status);
  return Answer{slot, given, done.code, done.length, done.immediate.value_or(0)};
}

// Once the server has been met, the user need do nothing, so this leaves out the cure that a status has.
void Caller::interrupt(Status status) {
  const std::string_view what = status == Status::daemon_lost ? "daemon" : "server";
  const bool silence = status == Status::unreachable || (status == Status::peer_lost && has_met_);
  const bool restart = !silence && (status == Status::daemon_lost || status == Status::peer_closed ||
                                    status == Status::peer_restarted || status == Status::peer_lost);
  interrupt(has_met_ ? fmt::format("the {} is away ({})", what, name(status)) : std::string(describe(status)),
            restart   ? Cause::restart
            : silence ? Cause::silence
                      : Cause::refusal);
}

void Caller::interrupt(const std::string& reason, Cause cause) {
  if (std::exchange(interrupted_, true)) return;
  next_greeting_ = Clock::now() + kPause;
  for (const auto& [target, endpoint] : targets_) {
    if (target) endpoint->revoke(target);
  }
  cause_ = cause;
  if (reason.empty()) return;
  if (reason != trouble_ && has_met_) on_trouble_(reason);
  trouble_ = reason;
}

void Caller::back_off() { next_greeting_ = Clock::now() + kLongPause; }

bool Caller::should_greet(Clock::time_point now) {
  if (!interrupted_ || open_ > 0 || now < next_greeting_) return false;
  interrupted_ = false;
  return true;
}

bool Caller::resume() {
  const bool had_trouble = !std::exchange(trouble_, {}).empty();
  return std::exchange(has_met_, true) && had_trouble;
}

}  // namespace tagwire::service
