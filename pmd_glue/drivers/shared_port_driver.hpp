// The base of drivers that share an interface with the kernel, whose own traffic keeps flowing.
#pragma once

#include <map>

#include "pmd_glue/dpdk/port_driver.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

// It takes the interface's address, MTU and routes by default.
class SharedPortDriver : public PortDriver {
 public:
  // Finds what DPDK would trip over, in order to say it plainly. Throws `LinkError`.
  SharedPortDriver(const DriverOptions& options, std::string interface);

  int reserve_port(std::uint16_t port) override;
  void release_port(std::uint16_t port) override { holders_.erase(port); }
  void watch() override;

 protected:
  [[nodiscard]] int interface_index() const { return index_; }

 private:
  [[nodiscard]] int flags() const;

  std::string interface_;
  UniqueFd probe_;
  int index_;
  std::map<std::uint16_t, UniqueFd> holders_;
};

}  // namespace tagwire::pmd_glue
