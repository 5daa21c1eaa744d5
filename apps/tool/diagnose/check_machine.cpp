// Checks this machine's set-up: the CPU, memory limits, the NIC or interface, the daemon and the key.
#include <pwd.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>

#include "apps/tool/calls.hpp"
#include "apps/tool/diagnose/findings.hpp"
#include "apps/tool/diagnose/inspection.hpp"
#include "engine/backends/queued/control_client.hpp"
#include "engine/base/text.hpp"
#include "engine/runtime/credentials.hpp"
#include "engine/runtime/key_file.hpp"
#include "engine/runtime/links.hpp"
#include "pmd_glue/drivers/pci.hpp"
#include "pmd_glue/net/own_addresses.hpp"
#include "pmd_glue/os/privileges.hpp"
#include "pmd_glue/xdp/xdp_layout.hpp"

namespace tagwire::tool {
namespace {

namespace fs = std::filesystem;
using pmd_glue::capable;

long number_in(const fs::path& file) {
  long number = -1;
  std::ifstream(file) >> number;
  return number;
}

bool is_there(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

void check_cpu(Findings& findings) {
  if (__builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul") && __builtin_cpu_supports("sse4.2"))
    return findings.pass(
        "cpu", fmt::format("AES-NI, PCLMULQDQ, SSE4.2{}{}", __builtin_cpu_supports("avx2") ? ", AVX2" : "",
                           __builtin_cpu_supports("vaes") ? ", VAES" : ""));
  findings.fail("cpu", "it lacks AES-NI, PCLMULQDQ or SSE4.2",
                "switch them on in the firmware, or start the guest with `-cpu host`");
}

void check_memlock(std::uint64_t mebibytes, Findings& findings) {
  rlimit limit{};
  getrlimit(RLIMIT_MEMLOCK, &limit);
  if (capable(CAP_IPC_LOCK) || limit.rlim_cur == RLIM_INFINITY)
    return findings.pass("memlock", "no limit applies");
  const std::string detail =
      fmt::format("the limit is {} MiB, and the link needs about {}", limit.rlim_cur >> 20, mebibytes);
  if (limit.rlim_cur >> 20 >= mebibytes) return findings.pass("memlock", detail);
  findings.fail("memlock", detail, "run `sudo prlimit --memlock=unlimited --pid $$`");
}

void check_numa(const fs::path& device, const NodeOptions& options, Findings& findings) {
  const long node = number_in(device / "numa_node");
  if (node < 0 || !is_there("/sys/devices/system/node/node1"))
    return findings.pass("numa", "all CPUs are equally near the device");
  const auto near = [node](int cpu) { return pmd_glue::numa_node_of(cpu) == node; };
  if (!options.cores.empty() && std::ranges::all_of(options.cores, near))
    return findings.pass("numa", fmt::format("the cores are on the device's node, {}", node));
  findings.warn("numa", fmt::format("the device is on node {}, and a core may run elsewhere", node),
                fmt::format("choose the cores from `cat {}/local_cpulist`", device.string()));
}

pmd_glue::DriverOptions pci_medium(const NodeOptions& options) {
  return {.link = options.link,
          .argument = options.link.substr(4),
          .mtu = options.mtu,
          .cpus = runtime::link_options(options).cpus};
}

pmd_glue::PciDevice pci_device(const pmd_glue::DriverOptions& driver) {
  return runtime::translating_errors([&] { return pmd_glue::PciDevice::find(driver); });
}

void check_iommu(const pmd_glue::PciDevice& device, Findings& findings) {
  if (!device.present() || device.shared()) {
    findings.skip("iommu", device.present() ? "this driver does not ask for one" : "there is no device");
  } else if (!device.vfio_file.empty() && access(device.vfio_file.c_str(), R_OK | W_OK) != 0) {
    findings.fail("iommu", "this user cannot open " + device.vfio_file,
                  "run `sudo chown $USER " + device.vfio_file + "`");
  } else if (device.without_iommu()) {
    findings.warn("iommu", "there is none, as on most cloud machines, so the device can reach all of memory",
                  "on your own hardware, switch it on in the firmware, add intel_iommu=on iommu=pt to the "
                  "kernel's command line, and reboot");
  } else {
    findings.pass("iommu", "group " + device.iommu_group);
  }
}

// A node's pci links draw on the same pages, and on the same limit.
void check_pci_memory(const std::vector<NodeOptions>& links, bool in_use, Findings& findings) {
  std::vector<pmd_glue::DriverOptions> all;
  for (const NodeOptions& each : links) {
    if (each.link.starts_with("pci:")) all.push_back(pci_medium(each));
  }
  if (all.empty()) {
    for (const char* name : {"hugepages", "iommu", "driver"})
      findings.skip(name, "only a pci link needs this");
    return;
  }
  const auto shortage =
      in_use ? std::nullopt
             : runtime::translating_errors([&] { return pmd_glue::PciDevice::hugepage_problem(all); });
  shortage ? findings.fail("hugepages", *shortage) : findings.pass("hugepages", "there are enough");
  check_memlock(64 * all.front().cpus.size() * all.size(), findings);
}

void check_pci(const NodeOptions& options, bool in_use, Findings& findings) {
  const auto device = pci_device(pci_medium(options));
  check_iommu(device, findings);
  const auto problem = device.problem();
  problem ? findings.fail("driver", *problem) : findings.pass("driver", device.driver);
  check_numa(device.folder(), options, findings);
  if (!device.shared() && options.address.empty())
    findings.fail("address", "this link has none of its own", "give --address IP/PREFIX");
  if (!in_use) findings.skip("link", "a port takes some seconds to find its carrier; give a peer's address");
}

void check_interface(const std::string& name, const NodeOptions& options, Findings& findings) {
  const pmd_glue::Interface interface = pmd_glue::KernelNetwork().interface(name);
  const std::uint32_t mtu = interface.mtu;
  if (mtu == 0) return findings.fail("link", "there is no interface " + name, "choose one from `ip link`");
  if (!interface.up) {
    findings.fail("link", name + " is down", fmt::format("run `ip link set {} up`", name));
  } else if (!interface.carrier) {
    findings.fail(
        "link", name + " is down: it has no carrier",
        fmt::format("check the cable and the other end until `ip link show {}` says LOWER_UP", name));
  } else {
    findings.pass("link", name + " is up");
  }
  if (options.link.starts_with("af_xdp:") && options.mtu > pmd_glue::kMaxXdpMtu) {
    findings.fail("mtu", fmt::format("MTU {} is above af_xdp's {}", options.mtu, pmd_glue::kMaxXdpMtu),
                  fmt::format("give --mtu {}, or use af_packet", pmd_glue::kMaxXdpMtu));
  } else if (const std::uint32_t wanted = std::max(options.mtu, pmd_glue::kMinMtu); wanted > mtu) {
    findings.fail("mtu", fmt::format("MTU {} is above {}'s {}", wanted, name, mtu),
                  fmt::format("run `ip link set {} mtu {}`", name, wanted));
  } else {
    findings.pass("mtu", fmt::format("{} has MTU {}", name, mtu));
  }
}

// All the queues of a core share its receive memory, so with many each holds few frames.
void check_channels(const pmd_glue::Interface& interface, const NodeOptions& options,
                    Findings& findings) try {
  constexpr std::size_t kFewPerCore = 8;
  const auto layout =
      pmd_glue::XdpLayout::of(options.link, interface, pmd_glue::KernelNetwork().interfaces());
  const std::size_t few = kFewPerCore * std::max<std::size_t>(options.cores.size(), 1);
  std::string names;
  for (const auto& nic : layout.nics) names += (names.empty() ? "" : ", ") + nic.name;
  const std::string detail = fmt::format("{} on {}", layout.receive_queues(), names);
  if (layout.receive_queues() <= few) return findings.pass("channels", detail);
  findings.warn(
      "channels", detail + ", so each holds fewer frames, and a peer's window is smaller",
      fmt::format("for more speed, run `ethtool -L {} combined {}`{}", layout.nics.front().name,
                  few / layout.nics.size(), layout.nics.size() > 1 ? ", and the same for the others" : ""));
} catch (const pmd_glue::LinkError& error) {
  // A link on a VLAN has another way.
  if (interface.kind != "vlan") findings.fail("channels", error.what());
}

void check_kernel_port(const NodeOptions& options, Findings& findings) {
  const bool xdp = options.link.starts_with("af_xdp:");
  const std::string name = options.link.substr(options.link.find(':') + 1);
  if (capable(CAP_NET_RAW) &&
      (!xdp || (capable(CAP_NET_ADMIN) && (capable(CAP_BPF) || capable(CAP_SYS_ADMIN))))) {
    findings.pass("privileges", "this user has the link's capabilities");
  } else {
    findings.fail("privileges", "this user lacks a capability that the link needs",
                  fmt::format("use sudo, or run `sudo setcap {}cap_net_raw,cap_ipc_lock+ep PROGRAM`",
                              xdp ? "cap_bpf,cap_perfmon,cap_net_admin," : ""));
  }
  check_memlock((xdp ? 18 : 8) * std::max<std::size_t>(options.cores.size(), 1), findings);
  check_numa(fs::path("/sys/class/net") / name / "device", options, findings);
  check_interface(name, options, findings);
  const pmd_glue::Interface interface = pmd_glue::KernelNetwork().interface(name);
  if (xdp && interface.index != 0) check_channels(interface, options, findings);
  if (options.address.empty() && interface.index != 0 && interface.master == 0 &&
      std::ranges::all_of(interface.addresses, [](const auto& own) { return own.ip.is_link_local(); }))
    findings.fail("address", name + " has no IP address",
                  fmt::format("run `ip address add IP/PREFIX dev {}`", name));
}

// Says which address endpoints will announce, and why. Returns its interface, or nothing if there is none.
std::string check_udp_address(const NodeOptions& options, Findings& findings) {
  const Ip given = pmd_glue::Prefix::parse(options.address).value_or(pmd_glue::Prefix()).ip();
  const std::string network = options.link.substr(std::min<std::size_t>(options.link.size(), 4));
  const auto choice = pmd_glue::NetworkChoice::parse(network).value_or(pmd_glue::NetworkChoice{});
  const auto all = own_addresses(pmd_glue::KernelNetwork(), choice);
  const auto* own = pmd_glue::announced_address(all, choice, given);
  if (own == nullptr) {
    findings.fail(
        "address",
        given ? "this machine does not have " + given.to_string() + (network.empty() ? "" : " on " + network)
              : "this machine has no address" + (network.empty() ? "" : " on " + network),
        "choose one from `ip address`");
    return choice.interface;
  }
  const std::string detail =
      fmt::format("{} on {}, because {}", (given ? given : own->ip).to_string(), own->interface,
                  given ? "it was given" : (network.empty() ? own->reason() : "the link names " + network));
  if (given || !network.empty() || own->reach <= pmd_glue::OwnAddress::Reach::network) {
    findings.pass("address", detail);
  } else {
    findings.warn("address", detail,
                  "if other hosts are to connect, bring up a network, or choose one as --link udp:IFACE");
  }
  return own->interface;
}

// Returns the interface that leads to the peer, or nothing.
std::string check_route(const Ip& peer, Findings& findings) {
  const pmd_glue::KernelNetwork kernel;
  const auto route = kernel.route_to(peer);
  for (const pmd_glue::Interface& each : kernel.interfaces()) {
    if (!route || each.index != route->interface) continue;
    findings.pass("route", fmt::format("the kernel reaches {} through {}{}, from {}", peer.to_string(),
                                       each.name, route->gateway ? " and " + route->gateway.to_string() : "",
                                       route->source.to_string()));
    return each.name;
  }
  findings.fail("route", "the kernel has none to " + peer.to_string(),
                "check the address, or add one with `ip route add`");
  return "";
}

void check_udp(const NodeOptions& options, const Ip& towards, Findings& findings) {
  const std::string own = check_udp_address(options, findings);
  const std::string routed = towards ? check_route(towards, findings) : "";
  if (!own.empty() || !routed.empty()) check_interface(routed.empty() ? own : routed, options, findings);
  constexpr long kWanted = 4 << 20;
  const long most = number_in("/proc/sys/net/core/rmem_max");
  if (capable(CAP_NET_ADMIN) || most < 0 || most >= kWanted)
    return findings.pass("buffers", "a socket can hold a full window");
  findings.warn("buffers", fmt::format("a socket holds {} bytes, so bulk transfers lose packets", most),
                fmt::format("run `sudo sysctl net.core.rmem_max={0} net.core.wmem_max={0}`", kWanted));
}

std::string short_form(const PublicKey& fingerprint) {
  return fmt::format("fingerprint {:02x}", fmt::join(std::span(fingerprint).first(8), ""));
}

// A link that shares an interface keeps the MTU that it started with. Only the daemon can compare the two,
// since this program may be in another network namespace.
void check_daemon_mtu(const ipc::Reply& daemon, Findings& findings) {
  const std::uint32_t mtu = daemon.info.mtu;
  if (daemon.interface_mtu == 0 || daemon.interface_mtu >= mtu) return;
  findings.fail(
      "mtu",
      fmt::format("the daemon's MTU, {}, is above {}'s {}", mtu, daemon.interface, daemon.interface_mtu),
      fmt::format("run `ip link set {} mtu {}`, or restart the daemon", daemon.interface, mtu));
}

void check_daemon(const NodeOptions& options, Findings& findings) {
  try {
    const Node node = Node::open(options);
    const NodeInfo info = node.info();
    findings.pass("daemon", fmt::format("it admits this user, and has {} with MTU {} and {}",
                                        info.daemon_link, info.mtu, info.cipher));
    const backends::ControlClient control(options.link);
    for (const PublicKey& each : control.attached.key_fingerprints)
      findings.pass("key", "the daemon's, " + short_form(each));
    check_daemon_mtu(control.attached, findings);
    check_links(node, findings);
  } catch (const Error& error) {
    findings.fail("daemon", error.what());
  }
}

void check_key(const NodeOptions& options, bool needed, Findings& findings) try {
  if (runtime::chosen_security(options) == Security::none) return findings.skip("key", "security is none");
  const std::string chosen = runtime::chosen_key_file(options);
  const fs::path path = chosen.empty() ? runtime::user_key_path() : fs::path(chosen);
  if (chosen.empty() && !is_there(path)) {
    if (!needed) return findings.pass("key", path.string() + " will be made on first use");
    return findings.fail("key", "there is no " + path.string(),
                         "copy the peer's key file, and give it as --key-file");
  }
  runtime::load_credentials(options);
  const PublicKey print = runtime::fingerprint_of(runtime::read_key_file(path, runtime::kClusterKey).front());
  const std::string detail = path.string() + ", " + short_form(print);
  std::error_code ignored;
  if ((fs::status(path, ignored).permissions() & fs::perms::others_read) == fs::perms::none)
    return findings.pass("key", detail);
  findings.warn("key", detail + ", which every user can read",
                fmt::format("run `chmod 600 {}`", path.string()));
} catch (const Error& error) {
  findings.fail("key", error.what());
}

std::vector<NodeOptions> each_link_of(const NodeOptions& options) {
  std::vector<NodeOptions> all;
  for (const pmd_glue::LinkOptions& link : runtime::link_options(options).each()) {
    NodeOptions& each = all.emplace_back(options);
    each.link = link.link;
    each.address = link.address;
  }
  return all;
}

}  // namespace

void check_machine(const NodeOptions& options, const Ip& towards, bool in_use, Findings& findings) {
  if (backends::names_daemon(options.link)) return check_daemon(options, findings);
  runtime::translating_errors([&] { pmd_glue::Link::check(runtime::link_options(options)); });
  check_cpu(findings);
  const std::vector<NodeOptions> links = each_link_of(options);
  check_pci_memory(links, in_use, findings);
  for (const NodeOptions& each : links) {
    const std::size_t first = findings.all.size();
    if (each.link.starts_with("pci:")) check_pci(each, in_use, findings);
    if (each.link.starts_with("af_")) check_kernel_port(each, findings);
    if (pmd_glue::Link::is_udp(each.link)) check_udp(each, links.size() == 1 ? towards : Ip(), findings);
    for (auto& finding : std::span(findings.all).subspan(first)) {
      if (links.size() > 1) finding.detail.insert(0, each.link + ": ");
    }
  }
  check_key(options, static_cast<bool>(towards), findings);
}

void check_service_access(const NodeOptions& options, Findings& findings) {
  const passwd* const user = getpwnam("tagwire");
  if (user == nullptr) return;
  std::vector<std::string> files{options.key_file, options.node_key_file, options.allow_list_file};
  for (const NodeOptions& each : each_link_of(options)) {
    if (!each.link.starts_with("pci:")) continue;
    const pmd_glue::PciDevice device = pci_device(pci_medium(each));
    if (!device.without_iommu()) {
      files.push_back(device.vfio_file);
    } else if (!is_there(pmd_glue::kDropIn)) {
      findings.fail("service", "without an IOMMU it needs more privileges",
                    fmt::format("run `{}`", pmd_glue::kInstallDropIn));
    }
  }
  for (const std::string& file : files) {
    struct stat found{};
    if (stat(file.c_str(), &found) != 0) continue;
    const mode_t needed =
        found.st_uid == user->pw_uid ? S_IRUSR : (found.st_gid == user->pw_gid ? S_IRGRP : S_IROTH);
    if ((found.st_mode & needed) == 0)
      findings.fail("service", "its user, tagwire, cannot open " + file,
                    fmt::format("run `chown tagwire: {}`", file));
  }
}

}  // namespace tagwire::tool
