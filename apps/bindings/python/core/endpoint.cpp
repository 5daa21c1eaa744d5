// Posts work, and hands each last completion to its record.
#include "apps/bindings/python/core/endpoint.hpp"

#include <span>

namespace tagwire::python {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

// A signal ends a sleep at once only if it comes to the thread that polls.
constexpr std::chrono::nanoseconds kLongestSleep = 100ms;
constexpr std::chrono::nanoseconds kWaitForRoom = 10s;
// A program that never waits must get its buffers back too.
constexpr std::uint64_t kPostsPerPoll = 32;

void obey_signals() {
  if (PyErr_CheckSignals() != 0) throw py::error_already_set();
}

}  // namespace

View::View(py::handle object, bool writable) {
  if (PyObject_GetBuffer(object.ptr(), &view_, writable ? PyBUF_WRITABLE : PyBUF_SIMPLE) != 0)
    throw py::error_already_set();
}

Endpoint::~Endpoint() {
  if (handle_ == nullptr) return;
  without_gil([&] { return tw_endpoint_close(handle_); });
  free();
}

std::shared_ptr<Posted> Endpoint::post(tw_work work, py::handle data, bool writable) {
  auto posted = std::make_shared<Posted>();
  std::vector<iovec> list;
  if (py::isinstance<py::list>(data) || py::isinstance<py::tuple>(data)) {
    for (const py::handle each : data) list.push_back(posted->views.emplace_back(each, writable).bytes());
    work.list = list.data();
    work.list_count = list.size();
  } else if (!data.is_none()) {
    const iovec bytes = posted->views.emplace_back(data, writable).bytes();
    work.buffer = bytes.iov_base;
    work.length = bytes.iov_len;
  }
  work.size = sizeof work;
  work.context = ++posts_;
  if (work.context % kPostsPerPoll == 0) poll();

  const bool goes_out = work.verb == TW_SEND || work.verb >= TW_WRITE;
  for (const auto give_up = Clock::now() + kWaitForRoom;;) {
    // Another thread may get the completion before the call has returned.
    if (!closed_) posted_.emplace(work.context, posted);
    const tw_status status = call([&](tw_endpoint* handle) {
      const tw_status result = tw_post(handle, &work, &posted->operation);
      if (result == TW_OK && goes_out) tw_flush(handle);
      return result;
    });
    if (status == TW_OK) return posted;
    posted_.erase(work.context);
    if (status != TW_TRY_AGAIN || Clock::now() >= give_up) check(status);
    take_turn(1ms);
    obey_signals();
  }
}

bool Endpoint::wait(const Posted& posted, std::chrono::nanoseconds timeout) {
  const auto start = Clock::now();
  for (auto left = timeout; !posted.ended;) {
    take_turn(std::min(left, kLongestSleep));
    if (posted.ended) break;
    obey_signals();
    left = timeout - (Clock::now() - start);
    if (left <= 0ns) return false;
  }
  return true;
}

bool Endpoint::cancel(const Posted& posted) {
  if (posted.ended || closed_) return false;
  const bool in_time =
      call([&](tw_endpoint* handle) { return tw_cancel(handle, posted.operation.id); }) == TW_OK;
  poll();
  return in_time;
}

void Endpoint::poll(std::int64_t timeout_ns) {
  if (!polling_ && !closed_) take_turn(std::chrono::nanoseconds(timeout_ns));
}

int Endpoint::descriptor() {
  int result = -1;
  watched_ = true;
  check(call([&](tw_endpoint* handle) { return tw_endpoint_get_descriptor(handle, &result); }));
  return result;
}

void Endpoint::take_turn(std::chrono::nanoseconds timeout) {
  if (polling_ || closed_) return follow(timeout);
  std::array<tw_completion, 64> batch;
  std::size_t count = 0;
  const bool watched = watched_;
  polling_ = true;
  const tw_status status = call([&](tw_endpoint* handle) {
    const tw_status result =
        tw_wait(handle, batch.data(), sizeof batch[0], batch.size(), &count, timeout.count());
    // A poll that gives nothing prepares the descriptor.
    if (std::size_t none = 0; watched && count > 0) tw_poll(handle, nullptr, sizeof batch[0], 0, &none);
    return result;
  });
  // No Python code runs until the turn has ended, since that could call this again.
  Ended ended;
  for (const tw_completion& done : std::span(batch).first(count)) {
    const auto found = (done.flags & TW_LAST) != 0 ? posted_.find(done.context) : posted_.end();
    if (found == posted_.end()) continue;
    found->second->ended = true;
    found->second->outcome = done;
    ended.push_back(std::move(found->second));
    posted_.erase(found);
  }
  polling_ = false;
  {
    const std::scoped_lock lock(mutex_);
    ++turns_;
  }
  turn_ended_.notify_all();
  if (status != TW_INTERRUPTED) check(status);
  conclude(ended);
}

void Endpoint::follow(std::chrono::nanoseconds timeout) {
  // In a forked child, the thread that polls is not there.
  if (!closed_) check(call(tw_flush));
  if (!polling_ && !closed_) return;
  const std::uint64_t seen = turns_;
  without_gil([&] {
    std::unique_lock lock(mutex_);
    return turn_ended_.wait_for(lock, timeout, [&] { return turns_ != seen; });
  });
}

void Endpoint::conclude(const Ended& ended) {
  for (const auto& each : ended) each->views.clear();
  std::exception_ptr failure;
  for (const auto& each : ended) {
    while (!each->callbacks.empty()) {
      try {
        each->callbacks.attr("pop")()();
      } catch (const py::error_already_set&) {
        failure = std::current_exception();
      }
    }
  }
  if (failure) std::rethrow_exception(failure);
}

void Endpoint::close() {
  if (closed_) return;
  if (call(tw_endpoint_close) == TW_OK) {
    // Every operation now has its completion.
    while (!posted_.empty()) {
      take_turn(1ms);
      obey_signals();
    }
  } else {
    // This is a forked child, which has neither the engine nor the threads that were in a call.
    calls_ = 0;
    for (const auto& [context, each] : std::exchange(posted_, {})) {
      each->ended = true;
      each->outcome = {.status = TW_CLOSED};
    }
  }
  if (std::exchange(closed_, true)) return;
  if (calls_ == 0) return free();
  tw_interrupt(handle_);
}

void Endpoint::free() {
  without_gil([handle = std::exchange(handle_, nullptr)] { return tw_endpoint_free(handle), true; });
}

}  // namespace tagwire::python
