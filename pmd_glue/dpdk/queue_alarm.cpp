// Turns a receive queue's interrupts on for a sleep, and off again.
#include "pmd_glue/dpdk/queue_alarm.hpp"

#include <rte_ethdev.h>
#include <rte_interrupts.h>

#include "pmd_glue/dpdk/eal.hpp"

namespace tagwire::pmd_glue {

QueueAlarm::QueueAlarm(const Port& port, std::vector<std::uint16_t> queues)
    : port_(port.id()), queues_(std::move(queues)) {
  works_ = descriptor() >= 0;
  if (!port.sockets().empty()) {
    for (const std::uint16_t queue : queues_) add(port.sockets()[queue]);
  } else if (port.has_interrupts()) {
    interrupts_ = UniqueFd(epoll_create1(EPOLL_CLOEXEC));
    add(interrupts_.get());
    control(RTE_INTR_EVENT_ADD);
  } else {
    works_ &= queues_.empty();
  }
}

QueueAlarm::~QueueAlarm() {
  unset();
  if (interrupts_) control(RTE_INTR_EVENT_DEL);
}

void QueueAlarm::control(int operation) {
  const std::scoped_lock lock(eal::control_mutex());
  for (const std::uint16_t queue : queues_)
    works_ &= rte_eth_dev_rx_intr_ctl_q(port_, queue, interrupts_.get(), operation, nullptr) == 0;
}

bool QueueAlarm::set() {
  const bool rang = wake_set_.clear();
  if (!interrupts_ || !works_) return rang;
  std::array<rte_epoll_event, 8> events;
  rte_epoll_wait(interrupts_.get(), events.data(), events.size(), 0);
  // A driver whose interrupts are always on has no such call.
  for (const std::uint16_t queue : queues_) enabled_ |= rte_eth_dev_rx_intr_enable(port_, queue) == 0;
  return rang;
}

void QueueAlarm::disable() {
  for (const std::uint16_t queue : queues_) rte_eth_dev_rx_intr_disable(port_, queue);
  enabled_ = false;
}

}  // namespace tagwire::pmd_glue
