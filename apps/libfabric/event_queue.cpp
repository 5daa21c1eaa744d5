// Implements the calls that write events, read them, or wait for them.
#include "apps/libfabric/event_queue.hpp"

namespace tagwire::fabric {

EventQueue::EventQueue(Fabric& fabric, const fi_eq_attr& attributes, void* context)
    : fid_eq{make_fid<EventQueue>(FI_CLASS_EQ, context), nullptr},
      fabric_(fabric),
      capacity_(std::max<std::size_t>(attributes.size, 1024)),
      waiter_(attributes.wait_obj) {
  static fi_ops_eq table{sizeof table,
                         Method<&EventQueue::read>::call,
                         [](fid_eq*, fi_eq_err_entry*, std::uint64_t) -> ssize_t { return -FI_EAGAIN; },
                         Method<&EventQueue::write>::call,
                         Method<&EventQueue::wait>::call,
                         [](fid_eq*, int status, const void*, char* buffer, std::size_t size) {
                           return explain(status, buffer, size);
                         }};
  ops = &table;
}

bool EventQueue::try_wait() {
  const std::scoped_lock lock(mutex_);
  waiter_.arm();
  return events_.empty();
}

ssize_t EventQueue::read(std::uint32_t* event, void* buffer, std::size_t size, std::uint64_t flags) {
  const std::scoped_lock lock(mutex_);
  if (events_.empty()) return -FI_EAGAIN;
  const auto& [kind, bytes] = events_.front();
  if (copy_out(bytes.data(), bytes.size(), buffer, size) != 0) return -FI_ETOOSMALL;
  if (event != nullptr) *event = kind;
  if ((flags & FI_PEEK) == 0) events_.pop_front();
  return static_cast<ssize_t>(size);
}

ssize_t EventQueue::write(std::uint32_t event, const void* buffer, std::size_t size,
                          std::uint64_t /*flags*/) {
  const std::scoped_lock lock(mutex_);
  if (events_.size() == capacity_) return -FI_EAGAIN;
  events_.emplace_back(event, std::string(static_cast<const char*>(buffer), size));
  waiter_.wake();
  return static_cast<ssize_t>(size);
}

ssize_t EventQueue::wait(std::uint32_t* event, void* buffer, std::size_t size, int timeout_ms,
                         std::uint64_t flags) {
  if (!waiter_.can_wait()) return -FI_EINVAL;
  ssize_t result = 0;
  waiter_.wait(
      timeout_ms, [&] { return (result = read(event, buffer, size, flags)) != -FI_EAGAIN; },
      [this] { return try_wait(); });
  return result;
}

}  // namespace tagwire::fabric
