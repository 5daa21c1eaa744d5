// The provider's completion counter (`fid_cntr`).
#pragma once

#include "apps/libfabric/observer.hpp"

namespace tagwire::fabric {

class Counter : public fid_cntr {
 public:
  Counter(Domain& domain, fi_wait_obj kind, void* context);
  int control(int command, void* argument) const { return observer.waiter.control(command, argument); }
  bool try_wait();

  void count(bool succeeded) {
    ++(succeeded ? successes_ : errors_);
    observer.waiter.wake();
  }

  Users users;
  Observer observer;

 private:
  template <std::uint64_t Counter::* Value>
  std::uint64_t read();
  template <std::uint64_t Counter::* Value, bool Adding>
  int change(std::uint64_t value);
  int wait(std::uint64_t threshold, int timeout_ms);

  std::uint64_t successes_ = 0;
  std::uint64_t errors_ = 0;
  std::uint64_t seen_ = 0;  // their sum, when the program last looked
  std::uint64_t seen_errors_ = 0;
};

}  // namespace tagwire::fabric
