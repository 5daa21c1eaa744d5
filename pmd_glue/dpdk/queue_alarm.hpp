// Wakes a sleeping core when a frame arrives on one of its receive queues.
#pragma once

#include "pmd_glue/dpdk/port.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::pmd_glue {

// It uses the port's interrupts, or the sockets of the port's driver.
class QueueAlarm {
 public:
  QueueAlarm(const Port& port, std::vector<std::uint16_t> queues);
  QueueAlarm(const QueueAlarm&) = delete;
  QueueAlarm& operator=(const QueueAlarm&) = delete;
  ~QueueAlarm();

  // If not, the queues must be polled.
  [[nodiscard]] bool works() const { return works_; }
  [[nodiscard]] int descriptor() const { return wake_set_.descriptor(); }
  // Another descriptor that is to wake the core.
  void add(int member) { works_ &= member < 0 || wake_set_.add(member); }

  // From here on an arrival makes the descriptor readable. Returns whether it was so already.
  bool set();
  // A busy core takes no interrupts.
  void unset() {
    if (enabled_) disable();
  }

 private:
  void disable();
  void control(int operation);

  std::uint16_t port_;
  std::vector<std::uint16_t> queues_;
  WakeSet wake_set_;
  UniqueFd interrupts_;  // an epoll set of DPDK's making
  bool works_ = true;
  bool enabled_ = false;
};

}  // namespace tagwire::pmd_glue
