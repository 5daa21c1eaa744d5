// Loads the XDP program, attaches it to each NIC, and finds out why a driver refuses it.
#include "pmd_glue/xdp/xdp_filter.hpp"

#include <bpf/bpf.h>
#include <bpf/libbpf.h>
#include <linux/if_link.h>
#include <sys/mman.h>

#include <algorithm>
#include <mutex>
#include <system_error>

#include <fmt/format.h>

namespace tagwire::pmd_glue {
namespace {

constexpr unsigned char kObject[] = {
#include "xdp_filter.inc"
};
constexpr const char* kProgramName = "tagwire_filter";

// While it lives, what libbpf would print is kept. Then the program has its own printer back.
class Overheard {
 public:
  Overheard() : own_(libbpf_set_print(keep)) { text.clear(); }
  Overheard(const Overheard&) = delete;
  Overheard& operator=(const Overheard&) = delete;
  ~Overheard() { libbpf_set_print(own_); }

  static inline thread_local std::string text;  // the last warning

 private:
  static int keep(libbpf_print_level level, const char* format, va_list arguments) {
    std::array<char, 256> line{};
    if (level == LIBBPF_WARN && std::vsnprintf(line.data(), line.size(), format, arguments) > 0)
      text = line.data();
    return 0;
  }

  static inline std::mutex mutex;
  std::scoped_lock<std::mutex> lock_{mutex};
  libbpf_print_fn_t own_;
};

bpf_prog_info info_of(int program) {
  bpf_prog_info info{};
  std::uint32_t size = sizeof info;
  bpf_obj_get_info_by_fd(program, &info, &size);
  return info;
}

// The likeliest of the things that drivers ask for.
std::string cure_for_refusal(const XdpLayout::Nic& nic, std::uint32_t mtu) {
  if (mtu > kMaxXdpMtu) return fmt::format("run `ip link set {} mtu {}`", nic.name, kMaxXdpMtu);
  if (is_on(nic.name, "rx-lro")) return fmt::format("run `ethtool -K {} lro off`", nic.name);
  // XDP may need a transmit queue of its own for each channel.
  if (const std::uint32_t half = nic.channels.most_combined / 2; half > 0 && nic.channels.combined > half)
    return fmt::format("run `ethtool -L {} combined {}`", nic.name, half);
  return "mend that";
}

}  // namespace

XdpFilter::XdpFilter(std::string link) : link_(std::move(link)) {
  const Overheard quiet;
  object_.reset(bpf_object__open_mem(kObject, sizeof kObject, nullptr), bpf_object__close);
  if (const int result = object_ ? bpf_object__load(object_.get()) : -errno; result != 0) {
    fail(result == -EPERM || result == -EACCES
             ? "XDP needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN; run as root, or give the program `setcap "
               "cap_bpf,cap_perfmon,cap_net_admin,cap_net_raw,cap_ipc_lock+ep`"
             : fmt::format("cannot load the XDP program ({}); use Linux 5.9 or later, or af_packet",
                           std::generic_category().message(-result)));
  }
  program_ = bpf_program__fd(bpf_object__find_program_by_name(object_.get(), kProgramName));
  sockets_ = bpf_object__find_map_fd_by_name(object_.get(), "sockets");
  void* const memory = mmap(nullptr, sizeof(XdpSettings), PROT_READ | PROT_WRITE, MAP_SHARED,
                            bpf_object__find_map_fd_by_name(object_.get(), "settings"), 0);
  if (memory == MAP_FAILED) fail("cannot map the XDP program's settings; free some memory");
  settings_.reset(static_cast<XdpSettings*>(memory), [](XdpSettings* each) { munmap(each, sizeof *each); });
}

void XdpFilter::fail(const std::string& problem) const {
  throw LinkError(LinkError::Kind::system, link_, problem);
}

void XdpFilter::attach(const XdpLayout& layout) {
  const Overheard quiet;
  std::ranges::fill(settings_->nics, XdpNic{});
  for (XdpNic* next = settings_->nics; const XdpLayout::Nic& nic : layout.nics)
    *next++ = {static_cast<std::uint32_t>(nic.index), nic.strips_tags ? 1U : 0U};
  std::erase_if(attachments_, [&](const auto& each) {
    return std::ranges::count(layout.nics, each.first, &XdpLayout::Nic::index) == 0;
  });
  std::vector<XdpLayout::Nic> bare;
  std::ranges::copy_if(layout.nics, std::back_inserter(bare),
                       [this](const auto& nic) { return needs_it(nic); });
  for (const XdpLayout::Nic& nic : bare) {
    UniqueFd attachment(bpf_link_create(program_, nic.index, BPF_XDP, nullptr));
    if (!attachment) explain_refusal(nic, layout.mtu);
    attachments_.erase(nic.index);
    attachments_.try_emplace(nic.index, std::move(attachment));
  }
}

// Fails if the NIC has another program.
bool XdpFilter::needs_it(const XdpLayout::Nic& nic) const {
  std::uint32_t id = 0;
  if (bpf_xdp_query_id(nic.index, 0, &id) != 0 || id == 0) return true;
  if (id == info_of(program_).id) return false;
  fail(
      fmt::format("another Tagwire node or XDP program {0} has {1}; share a node through tagwired, remove a "
                  "program with `ip link set {1} xdp off`, or use af_packet",
                  id, nic.name));
}

// Only netlink carries the driver's reason, so the same is asked that way.
void XdpFilter::explain_refusal(const XdpLayout::Nic& nic, std::uint32_t mtu) const {
  constexpr std::string_view kLead = "Kernel error message: ";
  std::string reason = std::generic_category().message(errno);
  if (bpf_xdp_attach(nic.index, program_, XDP_FLAGS_UPDATE_IF_NOEXIST, nullptr) == 0)
    bpf_xdp_detach(nic.index, 0, nullptr);
  if (const std::size_t at = Overheard::text.find(kLead); at != std::string::npos) {
    reason = Overheard::text.substr(at + kLead.size());
    reason.resize(std::min(reason.find('\n'), reason.size()));
  }
  fail(fmt::format("{} refuses an XDP program ({}); {}, or use af_packet or udp", nic.name, reason,
                   cure_for_refusal(nic, mtu)));
}

void XdpFilter::lead(std::size_t nic, std::uint32_t queue, int socket) {
  const auto key = static_cast<std::uint32_t>((nic * xdp_max_queues) + queue);
  if (bpf_map_update_elem(sockets_, &key, &socket, BPF_ANY) != 0)
    fail("cannot give the XDP program a socket; free some memory");
}

}  // namespace tagwire::pmd_glue
