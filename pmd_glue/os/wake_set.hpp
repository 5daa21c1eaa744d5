// Eventfds that wake a sleeping thread, and a set that waits for several descriptors at once.
#pragma once

#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <array>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

// A descriptor that any thread or process can ring.
inline UniqueFd make_bell() { return UniqueFd(eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC)); }
inline void ring(const UniqueFd& bell) { eventfd_write(bell.get(), 1); }
inline void clear(const UniqueFd& bell) {
  eventfd_t rings = 0;
  eventfd_read(bell.get(), &rings);
}

// One descriptor that is readable once something has happened to any of several. It reacts to changes and
// reads none of them, so a member that stays readable, or that somebody else controls, wakes it only once.
class WakeSet {
 public:
  [[nodiscard]] int descriptor() const { return set_.get(); }

  // For any thread. False if the kernel has no room.
  bool add(int member, std::uint32_t number = 0) {
    epoll_event event{.events = EPOLLIN | EPOLLET, .data = {.u32 = number}};
    return epoll_ctl(set_.get(), EPOLL_CTL_ADD, member, &event) == 0;
  }
  void remove(int member) { epoll_ctl(set_.get(), EPOLL_CTL_DEL, member, nullptr); }

  // Forgets what has happened, and returns whether anything had.
  bool clear() {
    return collect([](std::uint32_t /*number*/) {});
  }
  // The same, and calls `visit` with the number of each such member. It takes up to 64 at a time.
  template <class Visit>
  bool collect(Visit visit) {
    std::array<epoll_event, 64> events;
    const int count = epoll_wait(set_.get(), events.data(), events.size(), 0);
    for (int index = 0; index < count; ++index) visit(std::uint32_t{events[index].data.u32});
    return count > 0;
  }

 private:
  UniqueFd set_{epoll_create1(EPOLL_CLOEXEC)};
};

}  // namespace tagwire::pmd_glue
