// The base of drivers that share an interface with the kernel, whose own traffic keeps flowing.
#pragma once

#include <mutex>

#include "pmd_glue/dpdk/port_driver.hpp"
#include "pmd_glue/net/kernel_network.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

// It takes the interface's addresses, MTU and routes by default.
class SharedPortDriver : public PortDriver {
 public:
  // Finds what DPDK would trip over, in order to say it plainly. Throws `LinkError`.
  SharedPortDriver(const DriverOptions& options, std::string name, std::uint32_t largest_mtu = kMaxMtu);

  const char* watch() override;
  void reopen() final;
  void describe(LinkStatus& status) const final;
  [[nodiscard]] std::optional<Mac> permanent_neighbour(const Ip& ip) const final;

 protected:
  [[nodiscard]] const std::string& link() const { return link_; }
  [[nodiscard]] const KernelNetwork& kernel() const { return kernel_; }
  // These two are as of the last look.
  [[nodiscard]] const Interface& interface() const { return interface_; }
  [[nodiscard]] const std::vector<Interface>& interfaces() const { return interfaces_; }

  // `reopen` calls this once it has found the interface fit for use.
  virtual void open_again() { port().open(); }
  // `watch` calls this when the interfaces may have changed. It returns a fault, or null.
  virtual const char* review() { return nullptr; }

 private:
  [[nodiscard]] LinkError error(const std::string& problem,
                                LinkError::Kind kind = LinkError::Kind::system) const {
    return {kind, link_, problem};
  }
  void find_interface();
  void require_fit() const;
  void choose_addresses(const DriverOptions& options);
  void join_group();
  const char* look();

  std::string link_;
  std::string name_;
  KernelNetwork kernel_;
  KernelChanges kernel_changes_;
  std::vector<Interface> interfaces_;
  Interface interface_;
  Mac mac_{};                       // as it was when the port opened
  UniqueFd membership_;             // of the multicast group on which its own IPv6 address is asked for
  bool follows_interface_ = false;  // its addresses are the interface's, and were not given
  unsigned watches_ = 0;
  mutable std::mutex permanent_mutex_;
  std::vector<Station> permanent_;
};

}  // namespace tagwire::pmd_glue
