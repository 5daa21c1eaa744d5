// Makes the completions that tell of the daemon, and changes over to the new endpoint.
#include "engine/backends/queued/reattaching_endpoint.hpp"

#include "engine/runtime/links.hpp"

namespace tagwire::backends {

ReattachingEndpoint::ReattachingEndpoint(Reattacher& reattacher,
                                         const std::shared_ptr<Holdings::Holding>& holding,
                                         std::unique_ptr<QueueEndpoint> first)
    : EndpointBackend(first->address),
      reattacher_(reattacher),
      seat_{pmd_glue::make_bell(), holding},
      holding_(holding),
      current_(std::move(first)) {
  if (!seat_.bell) throw runtime::no_descriptor();
  current_->report_news(seat_.bell.get());
  reattacher_.add(seat_);
}

Operation ReattachingEndpoint::post(WorkRequest& request) {
  if (request.work.verb == Verb::receive_claimed) request.work.name = stamp(request.work.name);
  if (request.work.verb == Verb::send) request.work.offset = stamp(request.work.offset);
  const Operation posted = current_->post(request);
  return posted ? Operation(stamp(posted.handle())) : posted;
}

Status ReattachingEndpoint::query(const WorkRequest& question, Answer& answer) {
  WorkRequest own = question;
  const Verb verb = own.work.verb;
  if (verb == Verb::cancel || verb == Verb::discard) own.work.name = stamp(own.work.name);
  if (verb == Verb::close) reattacher_.remove(seat_);
  const Status status = current_->query(own, answer);
  if (verb == Verb::claim && status == Status::ok && answer.yes)
    answer.message.offset = stamp(answer.message.offset);
  return status;
}

// The status of the completion that is due, if one is.
std::optional<tw_status> ReattachingEndpoint::take_news() {
  if (current_->has_news()) {
    current_->take_news();
    // If the daemon lives and has only dropped this endpoint, this makes the node start afresh.
    reattacher_.holdings().hang_up(*holding_);
    return TW_DAEMON_LOST;
  }
  std::unique_ptr<QueueEndpoint> fresh =
      current_->awaits_successor() ? reattacher_.take_fresh(seat_, holding_) : nullptr;
  if (!fresh) return std::nullopt;
  current_ = std::move(fresh);
  current_->report_news(seat_.bell.get());
  ++epoch_;
  aliases_told = 0;
  if (ready_) watch(current_->descriptor());
  return TW_OK;
}

std::size_t ReattachingEndpoint::poll(std::span<tw_completion> completions, std::optional<Duration> timeout) {
  if (completions.empty()) return current_->poll(completions, timeout);
  const Time deadline = timeout ? after(Time::clock::now(), std::max(*timeout, Duration::zero())) : Time();
  std::optional<tw_status> news = take_news();
  while (!news) {
    if (const std::size_t count = current_->poll(completions, timeout); count > 0) return count;
    news = take_news();
    if (timeout) timeout = deadline - Time::clock::now();
    if (!news && timeout.value_or(Duration::zero()) <= Duration::zero()) return 0;
  }
  completions[0] = {.status = *news, .kind = TW_KIND_DAEMON};
  return 1;
}

void ReattachingEndpoint::watch(int descriptor) {
  epoll_event event{.events = EPOLLIN, .data = {}};
  if (epoll_ctl(ready_.get(), EPOLL_CTL_ADD, descriptor, &event) != 0) throw runtime::no_descriptor();
}

int ReattachingEndpoint::descriptor() {
  if (ready_) return ready_.get();
  ready_ = pmd_glue::UniqueFd(epoll_create1(EPOLL_CLOEXEC));
  watch(seat_.bell.get());
  watch(current_->descriptor());
  return ready_.get();
}

}  // namespace tagwire::backends
