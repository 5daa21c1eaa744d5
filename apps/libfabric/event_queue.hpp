// The provider's event queue (`fid_eq`).
#pragma once

#include <deque>
#include <mutex>
#include <vector>

#include "apps/libfabric/fabric.hpp"
#include "apps/libfabric/waiter.hpp"

namespace tagwire::fabric {

// Every control call is synchronous, so this holds only what the program writes to it.
class EventQueue : public fid_eq {
 public:
  EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context);
  int control(int command, void* argument) const { return waiter_.control(command, argument); }
  bool try_wait();

  Users users;

 private:
  ssize_t read(std::uint32_t* event, void* buffer, std::size_t size, std::uint64_t flags);
  ssize_t write(std::uint32_t event, const void* buffer, std::size_t size, std::uint64_t flags);
  ssize_t wait(std::uint32_t* event, void* buffer, std::size_t size, int timeout_ms, std::uint64_t flags);

  Bound<Fabric> fabric_;
  std::size_t capacity_;
  Waiter waiter_;
  std::mutex mutex_;
  std::deque<std::pair<std::uint32_t, std::string>> events_;
};

}  // namespace tagwire::fabric
