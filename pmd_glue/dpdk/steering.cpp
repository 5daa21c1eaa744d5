// Assigns UDP ports to cores, and creates, validates and destroys `rte_flow` rules.
#include "pmd_glue/dpdk/steering.hpp"

#include <algorithm>
#include <random>
#include <system_error>

#include <fmt/format.h>
#include <rte_flow.h>

#include "pmd_glue/dpdk/eal.hpp"

namespace tagwire::pmd_glue {

Steering::Steering(std::string link, PortDriver& driver, std::size_t cores)
    : link_(std::move(link)),
      driver_(driver),
      cores_(cores),
      wants_rules_(driver.port().isolated() || (cores > 1 && driver.port().queues() > 1)) {
  if (!wants_rules_) return;
  // Some drivers validate a rule that they cannot create, so one is tried: for the discard service.
  rte_flow* const trial = create_rule(9, 0);
  has_rules_ = trial != nullptr;
  destroy_rule(trial);
  if (!has_rules_ && driver.port().isolated()) {
    throw LinkError(
        LinkError::Kind::system, link_,
        fmt::format("the port takes no rte_flow rule ({}), and needs them beside the kernel; use af_xdp",
                    refusal_));
  }
}

// The port alone is the rule that most NICs take. Beside the kernel it would also catch what that forwards.
FlowRule Steering::rule_for(std::uint16_t port, std::size_t core) const {
  return {.destination_ip = driver_.port().isolated() ? std::optional(driver_.ip) : std::nullopt,
          .destination_port = port,
          .queue = static_cast<std::uint16_t>(core % driver_.port().queues())};
}

std::optional<std::string> Steering::submit(const FlowRule& rule, rte_flow** handle) {
  rte_flow_attr attributes{};
  attributes.ingress = 1;
  attributes.priority = rule.priority;
  rte_flow_item_ipv4 ip{};
  rte_flow_item_ipv4 ip_mask{};
  ip.hdr.src_addr = rte_cpu_to_be_32(rule.source_ip.value_or(0));
  ip.hdr.dst_addr = rte_cpu_to_be_32(rule.destination_ip.value_or(0));
  ip_mask.hdr.src_addr = rule.source_ip ? ~0U : 0;
  ip_mask.hdr.dst_addr = rule.destination_ip ? ~0U : 0;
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
       item(RTE_FLOW_ITEM_TYPE_IPV4, rule.source_ip || rule.destination_ip, &ip, &ip_mask),
       item(RTE_FLOW_ITEM_TYPE_UDP, rule.source_port || rule.destination_port, &udp, &udp_mask),
       {.type = RTE_FLOW_ITEM_TYPE_END}}};
  const rte_flow_action_queue target{rule.queue.value_or(0)};
  const std::array<rte_flow_action, 2> actions{
      {{rule.queue ? RTE_FLOW_ACTION_TYPE_QUEUE : RTE_FLOW_ACTION_TYPE_DROP, rule.queue ? &target : nullptr},
       {RTE_FLOW_ACTION_TYPE_END}}};

  const std::scoped_lock lock(eal::control_mutex());
  const std::uint16_t id = driver_.port().id();
  rte_flow_error error{};
  if (rte_flow_validate(id, &attributes, pattern.data(), actions.data(), &error) == 0) {
    if (handle != nullptr) *handle = rte_flow_create(id, &attributes, pattern.data(), actions.data(), &error);
    if (handle == nullptr || *handle != nullptr) return std::nullopt;
  }
  return error.message != nullptr ? error.message : "no reason was given";
}

rte_flow* Steering::create_rule(std::uint16_t port, std::size_t core) {
  rte_flow* handle = nullptr;
  refusal_ = submit(rule_for(port, core), &handle).value_or(refusal_);
  return handle;
}

void Steering::submit_or_throw(const FlowRule& rule, rte_flow** handle) {
  const std::size_t queues = driver_.port().queues();
  if (rule.queue.value_or(0) >= queues)
    throw LinkError(LinkError::Kind::configuration, link_,
                    fmt::format("there is no such queue; give 0 to {}", queues - 1));
  if (const auto objection = submit(rule, handle))
    throw LinkError(LinkError::Kind::system, link_,
                    fmt::format("the port refused the rule ({}); see which its driver takes in DPDK's guide",
                                *objection));
}

void Steering::validate(const FlowRule& rule) { submit_or_throw(rule, nullptr); }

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
  destroy_rule(added.mapped().second);
}

std::vector<PortControl::Flow> Steering::list() const {
  const std::scoped_lock lock(mutex_);
  std::vector<PortControl::Flow> flows;
  flows.reserve(added_.size() + rules_.size());
  for (const auto& [id, added] : added_) flows.push_back({id, added.first});
  for (const auto& [port, handle] : rules_) {
    if (handle != nullptr) flows.push_back({std::nullopt, rule_for(port, core_of(port))});
  }
  return flows;
}

void Steering::destroy_rule(rte_flow* rule) {
  const std::scoped_lock lock(eal::control_mutex());
  if (rte_flow_error error{}; rule != nullptr) rte_flow_destroy(driver_.port().id(), rule, &error);
}

int Steering::reserve(std::uint16_t port) {
  return core_of(port) != kNobody ? EADDRINUSE : driver_.reserve_port(port);
}

std::uint16_t Steering::take(std::uint16_t port, std::size_t core) {
  const std::scoped_lock lock(mutex_);
  int error = port != 0 ? reserve(port) : EADDRINUSE;
  if (port == 0) {
    const unsigned start = std::random_device()() % kFreePorts;
    for (unsigned step = 0; step < kFreePorts && error == EADDRINUSE; ++step) {
      port = static_cast<std::uint16_t>(kFirstFreePort + ((start + step) % kFreePorts));
      error = reserve(port);
    }
  }
  const auto fail = [&](const std::string& cause, const char* cure) {
    return LinkError(LinkError::Kind::system, link_,
                     fmt::format("cannot take UDP port {} ({}); {}", port, cause, cure));
  };
  if (error != 0) throw fail(std::generic_category().message(error), "choose another");

  if (has_rules_) {
    rte_flow* const rule = create_rule(port, core);
    if (rule == nullptr && driver_.port().isolated()) {
      driver_.release_port(port);
      throw fail("rte_flow: " + refusal_, "close another endpoint");
    }
    rules_[port] = rule;
  }
  owners_[port] = static_cast<std::uint8_t>(core + 1);
  return port;
}

void Steering::release(std::uint16_t port) {
  const std::scoped_lock lock(mutex_);
  owners_[port] = 0;
  if (const auto rule = rules_.extract(port)) destroy_rule(rule.mapped());
  driver_.release_port(port);
}

void Steering::describe(LinkStatus& status) const {
  const std::scoped_lock lock(mutex_);
  const std::size_t queues = driver_.port().queues();
  const auto refused = std::ranges::count(rules_, nullptr, &decltype(rules_)::value_type::second);
  const auto say = [&](const char* steering, std::string reason) {
    status.steering = steering;
    status.steering_reason = std::move(reason);
  };
  if (cores_ == 1 && !wants_rules_) return say("none", "one core takes all the traffic");
  if (queues < cores_)
    return say("software", fmt::format("the port has {} {} for {} cores", queues,
                                       queues == 1 ? "queue" : "queues", cores_));
  if (!has_rules_) return say("software", fmt::format("the port takes no rte_flow rule ({})", refusal_));
  if (refused > 0)
    return say("software", fmt::format("the port refused the rules of {} of {} endpoints ({})", refused,
                                       rules_.size(), refusal_));
  say("rte_flow", driver_.port().isolated() ? "each endpoint has a rule, and the kernel keeps the rest"
                                            : "each endpoint has a rule");
}

}  // namespace tagwire::pmd_glue
