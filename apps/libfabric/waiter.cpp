// Adds descriptors to a wait object, and arms it, signals it and sleeps on it.
#include "apps/libfabric/waiter.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <system_error>

namespace tagwire::fabric {

Waiter::Waiter(fi_wait_obj kind) : kind_(kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : kind) {
  if (kind_ != FI_WAIT_FD) return;
  set_ = epoll_create1(EPOLL_CLOEXEC);
  bell_ = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
  try {
    add(bell_);
  } catch (const std::system_error&) {
    for (const int descriptor : {set_, bell_}) close(descriptor);
    throw;
  }
}

Waiter::~Waiter() {
  if (!has_descriptor()) return;
  for (const int descriptor : {set_, bell_}) close(descriptor);
}

int Waiter::control(int command, void* argument) const {
  if (command != FI_GETWAIT && command != FI_GETWAITOBJ) return -FI_ENOSYS;
  if (command == FI_GETWAIT && !has_descriptor()) return -FI_ENODATA;
  *static_cast<int*>(argument) = command == FI_GETWAIT ? set_ : kind_;
  return 0;
}

void Waiter::add(int descriptor) const {
  epoll_event event{.events = EPOLLIN, .data = {}};
  if (epoll_ctl(set_, EPOLL_CTL_ADD, descriptor, &event) != 0)
    throw std::system_error(errno, std::generic_category(), "cannot make a wait object");
}

void Waiter::remove(int descriptor) const { epoll_ctl(set_, EPOLL_CTL_DEL, descriptor, nullptr); }

void Waiter::arm() {
  eventfd_t rings = 0;
  eventfd_read(bell_, &rings);
  armed_ = true;
}

void Waiter::ring() const {
  if (has_descriptor()) eventfd_write(bell_, 1);
}

void Waiter::sleep(Clock::duration time) const {
  pollfd entry{set_, POLLIN, 0};
  const timespec timeout{0, time.count()};
  ppoll(&entry, 1, &timeout, nullptr);
}

}  // namespace tagwire::fabric
