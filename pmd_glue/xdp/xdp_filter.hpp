// Owns the XDP program of one link. It is attached by descriptors, so it goes however the process ends.
#pragma once

#include <map>

#include "pmd_glue/os/forks.hpp"
#include "pmd_glue/os/unique_fd.hpp"
#include "pmd_glue/xdp/xdp_layout.hpp"
#include "pmd_glue/xdp/xdp_settings.h"

struct bpf_object;  // NOLINT(readability-identifier-naming): libbpf's name

namespace tagwire::pmd_glue {

// Each call that can fail throws `LinkError`.
class XdpFilter {
 public:
  explicit XdpFilter(std::string link);

  [[nodiscard]] XdpSettings& settings() const { return *settings_; }
  // To these NICs and no others. One that has it already keeps it, since many reset their rings at each
  // change.
  void attach(const XdpLayout& layout);
  // The frames that it takes on that queue of the layout's NIC go to the socket, for as long as that is open.
  void lead(std::size_t nic, std::uint32_t queue, int socket);

 private:
  struct Attachment {
    explicit Attachment(UniqueFd made) : descriptor(std::move(made)), unshared(descriptor.get()) {}

    UniqueFd descriptor;
    ClosedInChild unshared;
  };

  [[noreturn]] void fail(const std::string& problem) const;
  [[nodiscard]] bool needs_it(const XdpLayout::Nic& nic) const;
  [[noreturn]] void explain_refusal(const XdpLayout::Nic& nic, std::uint32_t mtu) const;

  std::string link_;
  std::shared_ptr<bpf_object> object_;
  int program_ = -1;  // the object owns these two
  int sockets_ = -1;
  std::shared_ptr<XdpSettings> settings_;
  std::map<int, Attachment> attachments_;  // by the index of the NIC
};

}  // namespace tagwire::pmd_glue
