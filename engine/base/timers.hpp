// An intrusive timer queue, ordered by deadline.
#pragma once

#include <boost/intrusive/set.hpp>

#include "engine/base/types.hpp"

namespace tagwire::base {

// A base class for an object with a timer. The timer stops when the object is destroyed.
struct Timed : boost::intrusive::set_base_hook<boost::intrusive::link_mode<boost::intrusive::auto_unlink>> {
  Time due = kNever;
  friend bool operator<(const Timed& a, const Timed& b) { return a.due < b.due; }
};

// Timers that only ever move earlier. A deadline that each packet pushes back then costs one comparison;
// the price is that the owner is sometimes woken early, and must look at the time and set the timer again.
template <class T>
class Timers {
 public:
  void wake_by(Timed& timer, Time deadline) {
    if (deadline >= (timer.is_linked() ? timer.due : kNever)) return;
    timer.unlink();
    timer.due = deadline;
    queue_.insert(timer);
  }

  static void stop(Timed& timer) { timer.unlink(); }

  // Stops and returns a timer that is due, or null. Its `due` still says for when it was set.
  T* pop_due(Time now) {
    if (next_deadline() > now) return nullptr;
    Timed& timer = *queue_.begin();
    timer.unlink();
    return static_cast<T*>(&timer);
  }

  [[nodiscard]] Time next_deadline() const { return queue_.empty() ? kNever : queue_.begin()->due; }

 private:
  boost::intrusive::multiset<Timed, boost::intrusive::constant_time_size<false>> queue_;
};

}  // namespace tagwire::base
