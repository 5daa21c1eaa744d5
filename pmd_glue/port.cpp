#include "pmd_glue/port.hpp"

#include <atomic>
#include <mutex>
#include <utility>

#include <rte_bus_vdev.h>
#include <rte_ethdev.h>

#include "pmd_glue/eal.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr std::uint16_t kDescriptors = 1024;
constexpr unsigned kBuffers = 4095;
constexpr unsigned kCacheSize = 256;

// DPDK's control calls are not safe against each other.
std::mutex& control_mutex() {
  static std::mutex mutex;
  return mutex;
}

void check(bool succeeded, const PortSpec& spec, const std::string& step, const std::string& cure) {
  if (succeeded) return;
  const std::string logged = eal::take_error();
  throw LinkError(LinkError::Kind::system, spec.link,
                  "DPDK could not " + step + (logged.empty() ? "" : " (" + logged + ")") + "; " + cure);
}

}  // namespace

std::string Port::unique_name(const std::string& driver) {
  static std::atomic<unsigned> count{0};
  return driver + "_tw" + std::to_string(count++);
}

Port::Port(const PortSpec& spec) {
  eal::start(spec.link);
  try {
    set_up(spec);
  } catch (...) {
    close();
    throw;
  }
}

void Port::set_up(const PortSpec& spec) {
  const std::scoped_lock lock(control_mutex());
  eal::take_error();
  const std::string advice = "check the driver's name, arguments and privileges, or set TAGWIRE_DPDK_LOG=1";
  check(rte_vdev_init(spec.device.c_str(), spec.arguments.c_str()) == 0, spec, "create the device", advice);
  device_ = spec.device;
  found_ = rte_eth_dev_get_port_by_name(device_.c_str(), &id_) == 0;
  check(found_, spec, "find an Ethernet port on the device", "name a net_* driver");

  pool_ = rte_pktmbuf_pool_create(unique_name("pool").c_str(), kBuffers, kCacheSize, 0,
                                  static_cast<std::uint16_t>(RTE_PKTMBUF_HEADROOM + spec.frame_room),
                                  SOCKET_ID_ANY);
  check(pool_ != nullptr, spec, "make packet buffers",
        "close another node of this process, or lower the MTU");

  rte_eth_conf configuration{};
  configuration.rxmode.mtu = spec.mtu;
  rte_eth_dev_info info{};
  if (rte_eth_dev_info_get(id_, &info) == 0)
    configuration.rxmode.offloads = info.rx_offload_capa & RTE_ETH_RX_OFFLOAD_VLAN_STRIP;
  check(rte_eth_dev_configure(id_, 1, 1, &configuration) == 0, spec, "configure the port", "try a lower MTU");
  std::uint16_t receive = kDescriptors;
  std::uint16_t transmit = kDescriptors;
  const auto socket = static_cast<unsigned>(SOCKET_ID_ANY);
  check(rte_eth_dev_adjust_nb_rx_tx_desc(id_, &receive, &transmit) == 0 &&
            rte_eth_rx_queue_setup(id_, 0, receive, socket, nullptr, pool_) == 0 &&
            rte_eth_tx_queue_setup(id_, 0, transmit, socket, nullptr) == 0,
        spec, "set up the port's queues", advice);
}

bool Port::start() {
  const std::scoped_lock lock(control_mutex());
  started_ = rte_eth_dev_start(id_) == 0;
  return started_;
}

void Port::stop() {
  const std::scoped_lock lock(control_mutex());
  if (std::exchange(started_, false)) rte_eth_dev_stop(id_);
}

Mac Port::mac() const {
  rte_ether_addr address{};
  rte_eth_macaddr_get(id_, &address);
  return std::to_array(address.addr_bytes);
}

void Port::close() {
  stop();
  const std::scoped_lock lock(control_mutex());
  if (found_) rte_eth_dev_close(id_);
  if (!device_.empty()) rte_vdev_uninit(device_.c_str());
  rte_mempool_free(pool_);
}

}  // namespace tagwire::pmd_glue
