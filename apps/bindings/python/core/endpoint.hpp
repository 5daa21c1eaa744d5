// An endpoint that holds each operation's buffers until its last completion, for any number of Python's
// threads.
#pragma once

#include <condition_variable>
#include <list>
#include <mutex>
#include <unordered_map>

#include "apps/bindings/python/core/calls.hpp"

namespace tagwire::python {

// While it lasts, the object can be neither freed nor resized.
class View {
 public:
  View(py::handle object, bool writable);
  View(const View&) = delete;
  View& operator=(const View&) = delete;
  ~View() { PyBuffer_Release(&view_); }
  [[nodiscard]] iovec bytes() const { return {view_.buf, static_cast<std::size_t>(view_.len)}; }

 private:
  Py_buffer view_{};
};

struct Posted {
  std::list<View> views;
  tw_operation operation{};
  bool ended = false;
  tw_completion outcome{};
  py::list callbacks;  // called once it has ended, on the thread that has polled
};

// The GIL guards its fields, and every call of the library is made without the GIL. One thread at a time
// polls, for all. The others sleep until that thread is done, and then one of them takes over.
class Endpoint {
 public:
  explicit Endpoint(tw_endpoint* handle) : handle_(handle) {}
  Endpoint(const Endpoint&) = delete;
  Endpoint& operator=(const Endpoint&) = delete;
  ~Endpoint();

  // `data` is None, a buffer, or a list or tuple of buffers.
  std::shared_ptr<Posted> post(tw_work work, py::handle data, bool writable);
  // False if the time is up.
  bool wait(const Posted& posted, std::chrono::nanoseconds timeout);
  bool cancel(const Posted& posted);
  // Takes the completions that are there or come first, unless another thread is doing so.
  void poll(std::int64_t timeout_ns = 0);
  // From now on, every poll leaves the descriptor ready for an event loop to sleep on.
  int descriptor();
  void close();

  template <class Call>
  tw_status call(Call function) {
    if (closed_)
      py::module_::import("tagwire._errors").attr("raise_for")("closed", tw_status_text(TW_CLOSED), 0);
    ++calls_;
    const tw_status status = without_gil([&] { return function(handle_); });
    if (--calls_ == 0 && closed_) free();
    return status;
  }

 private:
  using Ended = std::vector<std::shared_ptr<Posted>>;

  void take_turn(std::chrono::nanoseconds timeout);
  void follow(std::chrono::nanoseconds timeout);
  static void conclude(const Ended& ended);
  void free();

  tw_endpoint* handle_;
  std::unordered_map<std::uint64_t, std::shared_ptr<Posted>> posted_;  // by context
  std::uint64_t posts_ = 0;
  int calls_ = 0;  // under way
  bool closed_ = false;
  bool polling_ = false;
  bool watched_ = false;
  std::mutex mutex_;  // for the next two
  std::condition_variable turn_ended_;
  std::uint64_t turns_ = 0;
};

}  // namespace tagwire::python
