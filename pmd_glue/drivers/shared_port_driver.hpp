// The base of drivers that share an interface with the kernel, whose own traffic keeps flowing.
#pragma once

#include "pmd_glue/dpdk/port_driver.hpp"
#include "pmd_glue/net/kernel_network.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

// It takes the interface's addresses, MTU and routes by default.
class SharedPortDriver : public PortDriver {
 public:
  // Finds what DPDK would trip over, in order to say it plainly. Throws `LinkError`.
  SharedPortDriver(const DriverOptions& options, const std::string& name);

  void watch() override;

 private:
  void choose_addresses(const DriverOptions& options, const Interface& interface);
  [[nodiscard]] int flags() const;

  KernelNetwork kernel_;
  UniqueFd probe_;
  UniqueFd membership_;             // of the multicast group on which its own IPv6 address is asked for
  bool follows_interface_ = false;  // its addresses are the interface's, and were not given
  unsigned looks_ = 0;
};

}  // namespace tagwire::pmd_glue
