// Makes the completions that tell of the daemon, and changes over to the new endpoint.
#include "engine/backends/queued/reattaching_endpoint.hpp"

#include "engine/runtime/links.hpp"

namespace tagwire::backends {

ReattachingEndpoint::ReattachingEndpoint(Reattacher& reattacher, const EndpointOptions& options,
                                         std::shared_ptr<ControlClient> control,
                                         std::unique_ptr<QueueEndpoint> first)
    : EndpointBackend(first->address),
      reattacher_(reattacher),
      seat_{options, pmd_glue::make_bell(), control},
      control_(std::move(control)),
      current_(std::move(first)) {
  if (!seat_.bell) throw runtime::no_descriptor();
  seat_.options.port = address.port;
  current_->wake_for_news(true);
  reattacher_.add(seat_);
}

Operation ReattachingEndpoint::post(WorkRequest& request) {
  if (request.work.verb == Verb::receive_claimed) request.work.name = stamp(request.work.name);
  const Operation posted = current_->post(request);
  return posted ? Operation(stamp(posted.handle())) : posted;
}

Status ReattachingEndpoint::query(const Work& question, Answer& answer) {
  Work own = question;
  if (own.verb == Verb::cancel || own.verb == Verb::discard) own.name = stamp(own.name);
  if (own.verb == Verb::close && !std::exchange(closed_, true)) {
    reattacher_.remove(seat_);
    current_->wake_for_news(false);
  }
  const Status status = current_->query(own, answer);
  if (own.verb == Verb::claim && status == Status::ok && answer.yes)
    answer.message.offset = stamp(answer.message.offset);
  return status;
}

// The status of the completion that is due, if one is.
std::optional<tw_status> ReattachingEndpoint::take_news() {
  if (closed_) return std::nullopt;
  if (current_->stop_is_news()) {
    current_->note_stop();
    return TW_DAEMON_STOPPING;
  }
  if (!current_->finished()) return std::nullopt;
  if (!std::exchange(told_of_loss_, true)) {
    // If the daemon lives and has only dropped this endpoint, this makes the node start afresh.
    control_->hang_up();
    current_->note_stop();
    return TW_DAEMON_LOST;
  }
  std::unique_ptr<QueueEndpoint> fresh = reattacher_.take_fresh(seat_, control_);
  if (!fresh) return std::nullopt;
  current_ = std::move(fresh);
  current_->wake_for_news(true);
  ++epoch_;
  told_of_loss_ = false;
  if (waits_by_request_) current_->prepare_wait();
  if (ready_) watch(current_->descriptor());
  return TW_OK;
}

std::size_t ReattachingEndpoint::poll(std::span<tw_completion> completions, std::optional<Duration> timeout) {
  if (completions.empty() || closed_) return current_->poll(completions, timeout);
  const Time deadline = timeout ? after(Time::clock::now(), std::max(*timeout, Duration::zero())) : Time();
  std::optional<tw_status> news = take_news();
  if (!news) {
    if (const std::size_t count = current_->poll(completions, timeout); count > 0) return count;
    news = take_news();
  }
  for (Time now; !news && timeout && told_of_loss_ && (now = Time::clock::now()) < deadline;
       news = take_news()) {
    if (pmd_glue::idle_for(deadline - now, seat_.bell.get())) std::this_thread::yield();
  }
  if (news) completions[0] = {.status = *news, .kind = TW_KIND_DAEMON};
  return news ? 1 : 0;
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

bool ReattachingEndpoint::prepare_wait() {
  waits_by_request_ = true;
  if (!current_->prepare_wait()) return false;
  return closed_ || told_of_loss_ || !(current_->stop_is_news() || current_->finished());
}

}  // namespace tagwire::backends
