// Checks the value of each of the daemon's keys.
#include "apps/daemon/config.hpp"

#include <sched.h>

#include <filesystem>

#include <fmt/ranges.h>

#include "apps/daemon/toml_file.hpp"
#include "engine/base/text.hpp"
#include "engine/ipc/control_socket.hpp"
#include "engine/runtime/key_file.hpp"
#include "engine/runtime/links.hpp"
#include "pmd_glue/link_names.hpp"

namespace tagwire::tagwired {
namespace {

namespace fs = std::filesystem;
using Names = std::vector<std::string_view>;

// A list has one entry for each link.
std::string joined_text_of(const toml::node& value) {
  const toml::array* list = value.as_array();
  if (list == nullptr) return text_of(value);
  std::vector<std::string> all;
  for (const toml::node& each : *list)
    all.push_back(each.value_or(std::string("?")).empty() ? "" : text_of(each));
  if (all.empty()) throw mistake("the list is empty; leave the key out for its default");
  return fmt::format("{}", fmt::join(all, "+"));
}

void require_one_of(const std::string& text, const Names& names) {
  if (std::ranges::find(names, text) != names.end()) return;
  throw mistake(fmt::format("there is no '{}'; did you mean '{}'? The choices are {}", text,
                            base::nearest(text, names), fmt::join(names, ", ")));
}

std::vector<int> cores_of(const toml::node& value) {
  const toml::array* list = value.as_array();
  if (list == nullptr || list->empty()) throw mistake("it is not a list of CPUs; write it as [1, 2]");
  std::vector<int> cpus;
  for (const toml::node& each : *list)
    cpus.push_back(static_cast<int>(
        number_of(each, pmd_glue::kAnyCpu, std::min<long>(sysconf(_SC_NPROCESSORS_CONF), CPU_SETSIZE) - 1)));
  return cpus;
}

// In the order that they are read, which lets each be checked against those before it.
std::vector<Key> keys_of(Config& config, const fs::path& folder) {
  NodeOptions& node = config.host.node;
  daemon::Quotas& quotas = config.host.quotas;
  const auto per_link = [](std::string& field) {
    return [&field](const toml::node& value) { field = joined_text_of(value); };
  };
  const auto flag = [](bool& field) { return [&field](const toml::node& value) { field = flag_of(value); }; };
  const auto number = []<class T>(T& field, std::int64_t lowest, std::int64_t highest) {
    return [&field, lowest, highest](const toml::node& value) {
      field = static_cast<T>(number_of(value, lowest, highest));
    };
  };
  const auto keys = [folder](std::string& field, const runtime::KeyKind& kind) {
    return [&field, &kind, folder](const toml::node& value) {
      field = folder / text_of(value);
      kind.prefix == runtime::kPublicKey.prefix ? void(runtime::read_allow_list(field))
                                                : void(runtime::read_key_file(field, kind));
    };
  };
  return {
      {"link",
       [&](const toml::node& value) {
         node.link = joined_text_of(value);
         for (const std::string& link : pmd_glue::split_links(node.link))
           require_one_of(link.substr(0, link.find(':')),
                          {"pci", "af_xdp", "af_packet", "memif", "vdev", "udp"});
       }},
      {"address", per_link(node.address)},
      {"gateway", per_link(node.gateway)},
      {"vlan", number(node.vlan, 1, 4094)},
      {"dscp", number(node.dscp, 0, 63)},
      {"mtu", number(node.mtu, pmd_glue::kMinMtu, pmd_glue::kMaxMtu)},
      {"cores", [&](const toml::node& value) { node.cores = cores_of(value); }},
      {"spin", flag(node.spin)},
      {"security",
       [&](const toml::node& value) {
         require_one_of(text_of(value), {"gcm", "none"});
         node.security = text_of(value) == "none" ? Security::none : Security::gcm;
       }},
      {"key_file", keys(node.key_file, runtime::kClusterKey)},
      {"node_key_file", keys(node.node_key_file, runtime::kNodeKey)},
      {"allow_list_file", keys(node.allow_list_file, runtime::kPublicKey)},
      {"socket",
       [&, folder](const toml::node& value) {
         ipc::socket_address(config.host.socket = folder / text_of(value));
       }},
      {"group",
       [&](const toml::node& value) {
         daemon::ControlListener::find_group(config.host.group = text_of(value));
       }},
      {"metrics",
       [&](const toml::node& value) {
         config.host.metrics_optional = false;
         if (value.is_boolean()) return value.as_boolean()->get() ? void() : node.metrics.clear();
         monitor::metrics_address(node.metrics = text_of(value));
       }},
      {"ping", flag(config.host.answers_pings)},
      {"drain_seconds", number(config.drain, 0, 3600)},
      {"log_level",
       [&](const toml::node& value) {
         require_one_of(config.log_level = text_of(value), {"debug", "info", "warning", "error"});
       }},
      {"max_clients", number(quotas.clients, 1, 1 << 16)},
      {"max_clients_per_user", number(quotas.clients_per_user, 1, 1 << 16)},
      {"client_endpoints", number(quotas.endpoints, 1, 1 << 14)},
      {"client_memory_mib", number(quotas.memory_mib, 1, 1 << 24)},
      {"endpoint_operations", number(quotas.operations, 1, 1 << 24)},
      {"endpoint_peers", number(quotas.peers, 1, 1 << 20)},
      {"endpoint_unexpected_mib", number(quotas.unexpected_mib, 0, 1 << 14)},
  };
}

}  // namespace

Config read_config(const std::string& path) {
  const toml::table table = parse_file(path);
  Config config{.host = {.node = {.metrics = "127.0.0.1:9464"},
                         .socket = std::string(ipc::kDefaultSocket),
                         .metrics_optional = true,
                         .answers_pings = true}};
  const std::vector<Key> keys = keys_of(config, fs::path(path).parent_path());
  check_names(path, table, keys);
  if (!table.contains("link"))
    throw mistake(path + ":1: link: it is missing; add a line such as link = \"af_xdp:eth1\"");
  read_keys(path, table, keys, [&] {
    runtime::translating_errors([&] { pmd_glue::Link::check(runtime::link_options(config.host.node)); });
  });
  return config;
}

}  // namespace tagwire::tagwired
