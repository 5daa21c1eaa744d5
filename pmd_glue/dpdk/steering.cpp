// Assigns UDP ports to cores, and creates, validates and destroys `rte_flow` rules.
#include "pmd_glue/dpdk/steering.hpp"

#include <algorithm>
#include <cstring>
#include <random>
#include <system_error>
#include <utility>

#include <fmt/format.h>
#include <rte_flow.h>

#include "pmd_glue/dpdk/eal.hpp"

namespace tagwire::pmd_glue {
namespace {

// The field is an array or a struct, as DPDK's version has it.
template <class Field>
void match_address(const std::optional<Ip>& ip, Field& value, Field& mask) {
  static_assert(sizeof value == sizeof(Ip::Octets));
  if (!ip) return;
  std::memcpy(&value, ip->octets().data(), sizeof value);
  std::memset(&mask, 0xff, sizeof mask);
}

}  // namespace

Steering::Steering(std::string link, PortDriver& driver, std::size_t cores)
    : link_(std::move(link)), driver_(driver), cores_(cores) {
  // mlx4 has no rules for IPv6, so beside the kernel it serves IPv4 alone.
  if (LinkAddresses& own = driver_.addresses; driver_.port().isolated() && own.v4 && own.v6) {
    by_address_ = true;
    const std::vector<rte_flow*> trial = create_rules(9, 0);
    if (trial.empty()) own.v6 = {};
    destroy_rules(trial);
  }
  restore_rules();
}

void Steering::drop_rules() {
  const std::scoped_lock lock(mutex_);
  port_open_ = has_rules_ = false;
  refusal_ = "it is closed";
  for (auto& [port, handles] : rules_) destroy_rules(std::exchange(handles, {}));
  for (auto& [id, added] : added_) {
    if (rte_flow* const handle = std::exchange(added.second, nullptr)) destroy_rules({&handle, 1});
  }
}

void Steering::restore_rules() {
  const std::scoped_lock lock(mutex_);
  const bool isolated = driver_.port().isolated();
  port_open_ = true;
  wants_rules_ = isolated || (cores_ > 1 && driver_.port().queues() > 1);
  // The port alone is the rule that most NICs take, but igb wants an address too. Beside the kernel, a rule
  // without one would also catch what that forwards.
  for (const bool by_address : {isolated, true}) {
    if (!wants_rules_ || has_rules_) break;
    by_address_ = by_address;
    // Some drivers validate a rule that they cannot create, so one is tried: for the discard service.
    const std::vector<rte_flow*> trial = create_rules(9, 0);
    has_rules_ = !trial.empty();
    destroy_rules(trial);
  }
  bool whole = has_rules_;
  for (auto& [port, handles] : rules_) {
    if (has_rules_) handles = create_rules(port, core_of(port));
    whole &= !handles.empty();
  }
  if (isolated && !whole) {
    throw LinkError(
        LinkError::Kind::system, link_,
        fmt::format("the port takes no rte_flow rule ({}), and needs them beside the kernel; use af_xdp",
                    refusal_));
  }
  // An operator's rule may be one that drops, so the port must not go on without it.
  for (auto& [id, added] : added_) submit_or_throw(added.first, &added.second);
}

std::vector<FlowRule> Steering::rules_for(std::uint16_t port, std::size_t core) const {
  std::vector<FlowRule> rules;
  for (const Ip& ip : {driver_.addresses.v4, driver_.addresses.v6}) {
    if (!ip) continue;
    rules.push_back({.ipv6 = !ip.is_v4(),
                     .destination_ip = by_address_ ? std::optional(ip) : std::nullopt,
                     .destination_port = port,
                     .queue = static_cast<std::uint16_t>(core % driver_.port().queues())});
  }
  return rules;
}

std::optional<std::string> Steering::submit(const FlowRule& rule, rte_flow** handle) {
  rte_flow_attr attributes{};
  attributes.ingress = 1;
  attributes.priority = rule.priority;
  rte_flow_item_ipv4 ip{};
  rte_flow_item_ipv4 ip_mask{};
  rte_flow_item_ipv6 ip6{};
  rte_flow_item_ipv6 ip6_mask{};
  if (rule.ipv6) {
    match_address(rule.source_ip, ip6.hdr.src_addr, ip6_mask.hdr.src_addr);
    match_address(rule.destination_ip, ip6.hdr.dst_addr, ip6_mask.hdr.dst_addr);
  } else {
    ip.hdr.src_addr = rte_cpu_to_be_32(rule.source_ip.value_or(Ip()).to_v4());
    ip.hdr.dst_addr = rte_cpu_to_be_32(rule.destination_ip.value_or(Ip()).to_v4());
    ip_mask.hdr.src_addr = rule.source_ip ? ~0U : 0;
    ip_mask.hdr.dst_addr = rule.destination_ip ? ~0U : 0;
  }
  const bool by_address = rule.source_ip || rule.destination_ip;
  rte_flow_item_udp udp{};
  rte_flow_item_udp udp_mask{};
  udp.hdr.src_port = rte_cpu_to_be_16(rule.source_port.value_or(0));
  udp.hdr.dst_port = rte_cpu_to_be_16(rule.destination_port.value_or(0));
  udp_mask.hdr.src_port = rule.source_port ? 0xffff : 0;
  udp_mask.hdr.dst_port = rule.destination_port ? 0xffff : 0;
  const auto item = [](rte_flow_item_type type, bool exact, const void* spec, const void* mask) {
    return rte_flow_item{.type = type, .spec = exact ? spec : nullptr, .mask = exact ? mask : nullptr};
  };
  const std::array<rte_flow_item, 4> pattern{
      {{.type = RTE_FLOW_ITEM_TYPE_ETH},
       rule.ipv6 ? item(RTE_FLOW_ITEM_TYPE_IPV6, by_address, &ip6, &ip6_mask)
                 : item(RTE_FLOW_ITEM_TYPE_IPV4, by_address, &ip, &ip_mask),
       item(RTE_FLOW_ITEM_TYPE_UDP, rule.source_port || rule.destination_port, &udp, &udp_mask),
       {.type = RTE_FLOW_ITEM_TYPE_END}}};
  const rte_flow_action_queue target{rule.queue.value_or(0)};
  const std::array<rte_flow_action, 2> actions{
      {{rule.queue ? RTE_FLOW_ACTION_TYPE_QUEUE : RTE_FLOW_ACTION_TYPE_DROP, rule.queue ? &target : nullptr},
       {RTE_FLOW_ACTION_TYPE_END}}};

  const std::scoped_lock lock(eal::control_mutex());
  const std::uint16_t id = driver_.port().id();
  if (id == Port::kNoId) return "it has no such rules";
  rte_flow_error error{};
  if (rte_flow_validate(id, &attributes, pattern.data(), actions.data(), &error) == 0) {
    if (handle != nullptr) *handle = rte_flow_create(id, &attributes, pattern.data(), actions.data(), &error);
    if (handle == nullptr || *handle != nullptr) return std::nullopt;
  }
  return error.message != nullptr ? error.message : "no reason was given";
}

std::vector<rte_flow*> Steering::create_rules(std::uint16_t port, std::size_t core) {
  std::vector<rte_flow*> handles;
  for (const FlowRule& rule : rules_for(port, core)) {
    rte_flow* handle = nullptr;
    if (const auto objection = submit(rule, &handle)) {
      refusal_ = *objection;
      destroy_rules(handles);
      return {};
    }
    handles.push_back(handle);
  }
  return handles;
}

void Steering::submit_or_throw(const FlowRule& rule, rte_flow** handle) {
  if (!port_open_)
    throw LinkError(LinkError::Kind::system, link_, "the port is being opened again; try later");
  const std::size_t queues = driver_.port().queues();
  if (rule.queue.value_or(0) >= queues)
    throw LinkError(LinkError::Kind::configuration, link_,
                    fmt::format("there is no such queue; give 0 to {}", queues - 1));
  if (const auto objection = submit(rule, handle))
    throw LinkError(LinkError::Kind::system, link_,
                    fmt::format("the port refused the rule ({}); see which its driver takes in DPDK's guide",
                                *objection));
}

void Steering::validate(const FlowRule& rule) {
  const std::scoped_lock lock(mutex_);
  submit_or_throw(rule, nullptr);
}

std::uint32_t Steering::add(const FlowRule& rule) {
  constexpr std::size_t kMostAdded = 256;
  const std::scoped_lock lock(mutex_);
  if (added_.size() == kMostAdded)
    throw LinkError(LinkError::Kind::system, link_,
                    fmt::format("{} rules have been added already; destroy one", kMostAdded));
  rte_flow* handle = nullptr;
  submit_or_throw(rule, &handle);
  added_[next_id_] = {rule, handle};
  return next_id_++;
}

void Steering::remove(std::uint32_t id) {
  const std::scoped_lock lock(mutex_);
  const auto added = added_.extract(id);
  if (!added)
    throw LinkError(LinkError::Kind::configuration, link_,
                    fmt::format("there is no rule {}; see `flow list`", id));
  if (added.mapped().second != nullptr) destroy_rules({&added.mapped().second, 1});
}

std::vector<PortControl::Flow> Steering::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<PortControl::Flow> flows;
  flows.reserve(added_.size() + rules_.size());
  for (const auto& [id, added] : added_) flows.push_back({id, added.first});
  for (const auto& [port, handles] : rules_) {
    if (handles.empty()) continue;
    for (const FlowRule& rule : rules_for(port, core_of(port))) flows.push_back({std::nullopt, rule});
  }
  return flows;
}

void Steering::destroy_rules(std::span<rte_flow* const> rules) {
  if (rules.empty()) return;
  const std::scoped_lock lock(eal::control_mutex());
  rte_flow_error error{};
  for (rte_flow* const rule : rules) rte_flow_destroy(driver_.port().id(), rule, &error);
}

bool Steering::join(std::uint16_t port, Share share, std::size_t core) {
  if (!share.shared() || owner_of(port) < kMaxCores) return false;
  Group& group = groups_[owner_of(port) - kMaxCores];
  if (group.members != share.members || group.cores[share.member] != 0) return false;
  group.cores[share.member] = static_cast<std::uint8_t>(core + 1);
  return true;
}

std::uint16_t Steering::take(std::uint16_t port, Share share, std::size_t core) {
  const std::scoped_lock lock(mutex_);
  if (is_taken(port) && join(port, share, core)) return port;
  if (port == 0) {
    const unsigned start = std::random_device()() % kFreePorts;
    for (unsigned step = 0; step < kFreePorts && (step == 0 || is_taken(port)); ++step)
      port = static_cast<std::uint16_t>(kFirstFreePort + ((start + step) % kFreePorts));
  }
  const auto fail = [&](const std::string& cause, const char* cure, int error = 0) {
    return LinkError(LinkError::Kind::system, link_,
                     fmt::format("cannot take UDP port {} ({}); {}", port, cause, cure), error);
  };
  if (is_taken(port)) throw fail(std::generic_category().message(EADDRINUSE), "choose another", EADDRINUSE);
  auto* const group = std::ranges::find_if(groups_, &Group::empty);
  if (share.shared() && group == groups_.end())
    throw fail(fmt::format("{} ports are shared already", groups_.size()), "close the members of one");

  std::vector<rte_flow*> rules = has_rules_ ? create_rules(port, core) : std::vector<rte_flow*>();
  if (has_rules_ && rules.empty() && driver_.port().isolated())
    throw fail("rte_flow: " + refusal_, "close another endpoint");
  rules_[port] = std::move(rules);
  driver_.use_port(port, true);
  if (share.shared()) {
    group->members = share.members;
    group->first_core = core;
    group->cores[share.member] = static_cast<std::uint8_t>(core + 1);
  }
  owners_[port] =
      static_cast<std::uint8_t>((share.shared() ? kMaxCores + (group - groups_.begin()) : core) + 1);
  return port;
}

void Steering::release(std::uint16_t port, Share share) {
  const std::scoped_lock lock(mutex_);
  if (share.shared()) {
    Group& group = groups_[owner_of(port) - kMaxCores];
    group.cores[share.member] = 0;
    if (!group.empty()) return;
  }
  owners_[port] = 0;
  if (const auto rules = rules_.extract(port)) destroy_rules(rules.mapped());
  driver_.use_port(port, false);
}

void Steering::describe(LinkStatus& status) const {
  const std::scoped_lock lock(mutex_);
  const std::size_t queues = driver_.port().queues();
  const auto refused = std::ranges::count_if(rules_, [](const auto& each) { return each.second.empty(); });
  const auto say = [&](const char* steering, std::string reason) {
    status.steering = steering;
    status.steering_reason = std::move(reason);
  };
  if (cores_ == 1 && !wants_rules_) return say("none", "one core takes all the traffic");
  if (queues < cores_)
    return say("software", fmt::format("the port has {} {} for {} cores", queues,
                                       queues == 1 ? "queue" : "queues", cores_));
  if (!has_rules_) return say("software", fmt::format("the port takes no rte_flow rule ({})", refusal_));
  if (!std::ranges::all_of(groups_, &Group::empty))
    return say("software", "the members of a shared port pass each other their packets");
  if (refused > 0)
    return say("software", fmt::format("the port refused the rules of {} of {} endpoints ({})", refused,
                                       rules_.size(), refusal_));
  say("rte_flow", driver_.port().isolated() ? "each endpoint has a rule, and the kernel keeps the rest"
                                            : "each endpoint has a rule");
}

}  // namespace tagwire::pmd_glue
