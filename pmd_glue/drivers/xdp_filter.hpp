// Owns the XDP program on one interface, so that the program goes away with the process.
#pragma once

#include <memory>
#include <string>

#include "pmd_glue/drivers/xdp_settings.h"
#include "pmd_glue/os/new_descriptors.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

// DPDK's driver loads and attaches the program, in a way that would outlast a crash. So `adopt` attaches it
// again by a descriptor, which the kernel closes however the process ends. Each call throws `LinkError`.
class XdpFilter {
 public:
  // Makes sure that the interface is free, and removes a filter that a crash left before `adopt`.
  XdpFilter(std::string link, int interface);

  // For the driver.
  [[nodiscard]] std::string path() const;
  // Call when the driver has loaded it.
  XdpSettings& adopt();
  // Or this, if the driver has failed.
  void discard();

 private:
  [[noreturn]] void fail(const std::string& problem) const;
  void remove_leftover() const;

  std::string link_;
  int interface_;
  UniqueFd lock_;
  UniqueFd object_;
  NewDescriptors programs_{NewDescriptors::Kind::bpf_program};
  NewDescriptors maps_{NewDescriptors::Kind::bpf_map};
  std::shared_ptr<XdpSettings> settings_;
  UniqueFd attachment_;
};

}  // namespace tagwire::pmd_glue
