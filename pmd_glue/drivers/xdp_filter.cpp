// Locks an interface, removes a leftover XDP program, and takes over the one that DPDK has attached.
#include "pmd_glue/drivers/xdp_filter.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <system_error>

#include <fmt/format.h>

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr unsigned char kObject[] = {
#include "xdp_filter.inc"
};
constexpr std::string_view kProgramName = "tagwire_filter";

template <class Info>
std::string name_of(const UniqueFd& object) {
  Info info{};
  std::uint32_t size = sizeof info;
  return bpf_obj_get_info_by_fd(object.get(), &info, &size) == 0 ? info.name : "";
}

// The driver never closes what it has loaded, so all of that is taken over, and one is kept.
template <class Info>
UniqueFd take(NewDescriptors& opened, std::string_view wanted) {
  UniqueFd found;
  for (const int number : opened.take()) {
    const std::string name = name_of<Info>(UniqueFd(dup(number)));
    if (name == wanted) found = UniqueFd(number);
    if (name == "xsks_map") close(number);
  }
  return found;
}

// An abstract socket's name belongs to the network namespace, as the interface does, and ends with its
// process.
UniqueFd lock_interface(int interface) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  fmt::format_to_n(&address.sun_path[1], sizeof address.sun_path - 1, "tagwire-xdp-{}", interface);
  UniqueFd lock(socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0));
  return bind(lock.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? std::move(lock)
                                                                                            : UniqueFd();
}

}  // namespace

XdpFilter::XdpFilter(std::string link, int interface)
    : link_(std::move(link)),
      interface_(interface),
      lock_(lock_interface(interface)),
      object_(memfd_create("xdp", MFD_CLOEXEC)) {
  if (!lock_) fail("another Tagwire node has this interface; share it through tagwired, or use af_packet");
  if (!UniqueFd(bpf_map_create(BPF_MAP_TYPE_XSKMAP, nullptr, 4, 4, 1, nullptr))) {
    fail(
        "XDP needs CAP_BPF and CAP_NET_ADMIN; run as root, or give the program `setcap "
        "cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw,cap_ipc_lock+ep`");
  }
  if (write(object_.get(), kObject, sizeof kObject) != sizeof kObject)
    fail("cannot stage the XDP program; free some memory");
  // The library would print to standard error.
  if (const libbpf_print_fn_t own = libbpf_set_print(nullptr); std::getenv("TAGWIRE_DPDK_LOG") != nullptr)
    libbpf_set_print(own);
  remove_leftover();
}

void XdpFilter::fail(const std::string& problem) const {
  throw LinkError(LinkError::Kind::system, link_, problem);
}

void XdpFilter::remove_leftover() const {
  std::uint32_t id = 0;
  if (bpf_xdp_query_id(interface_, 0, &id) != 0 || id == 0) return;
  if (name_of<bpf_prog_info>(UniqueFd(bpf_prog_get_fd_by_id(id))) != kProgramName ||
      bpf_xdp_detach(interface_, 0, nullptr) != 0) {
    fail(fmt::format(
        "XDP program {} is on the interface; remove it with `ip link set {} xdp off`, or use af_packet", id,
        link_.substr(link_.find(':') + 1)));
  }
}

std::string XdpFilter::path() const { return fmt::format("/proc/self/fd/{}", object_.get()); }

void XdpFilter::discard() {
  take<bpf_prog_info>(programs_, kProgramName);
  take<bpf_map_info>(maps_, "settings");
}

XdpSettings& XdpFilter::adopt() {
  const UniqueFd program = take<bpf_prog_info>(programs_, kProgramName);
  const UniqueFd map = take<bpf_map_info>(maps_, "settings");
  void* const memory = mmap(nullptr, sizeof(XdpSettings), PROT_READ | PROT_WRITE, MAP_SHARED, map.get(), 0);
  if (memory != MAP_FAILED) {
    settings_.reset(static_cast<XdpSettings*>(memory), [](XdpSettings* each) { munmap(each, sizeof *each); });
    if (bpf_xdp_detach(interface_, 0, nullptr) == 0)
      attachment_ = UniqueFd(bpf_link_create(program.get(), interface_, BPF_XDP, nullptr));
  }
  if (!attachment_) {
    fail(fmt::format("cannot attach the XDP program ({}); use Linux 5.9 or later, or af_packet",
                     std::generic_category().message(errno)));
  }
  return *settings_;
}

}  // namespace tagwire::pmd_glue
