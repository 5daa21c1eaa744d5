#include "pmd_glue/steering.hpp"

#include <algorithm>
#include <random>
#include <system_error>

#include <fmt/format.h>
#include <rte_flow.h>

#include "pmd_glue/eal.hpp"

namespace tagwire::pmd_glue {

Steering::Steering(std::string link, Medium& medium, std::size_t cores)
    : link_(std::move(link)),
      medium_(medium),
      cores_(cores),
      wants_rules_(medium.port().isolated() || (cores > 1 && medium.port().queues() > 1)) {
  if (!wants_rules_) return;
  // Some drivers validate a rule that they cannot create, so one is tried: for the discard service.
  rte_flow* const trial = create_rule(9, 0);
  has_rules_ = trial != nullptr;
  destroy_rule(trial);
  if (!has_rules_ && medium.port().isolated()) {
    throw LinkError(
        LinkError::Kind::system, link_,
        fmt::format("the port takes no rte_flow rule ({}), and needs them beside the kernel; use af_xdp",
                    refusal_));
  }
}

rte_flow* Steering::create_rule(std::uint16_t port, std::size_t queue) {
  rte_flow_attr attributes{};
  attributes.ingress = 1;
  rte_flow_item_ipv4 address{};
  rte_flow_item_ipv4 address_mask{};
  address.hdr.dst_addr = rte_cpu_to_be_32(medium_.ip);
  address_mask.hdr.dst_addr = ~0U;
  rte_flow_item_udp udp{};
  rte_flow_item_udp udp_mask{};
  udp.hdr.dst_port = rte_cpu_to_be_16(port);
  udp_mask.hdr.dst_port = 0xffff;
  // The port alone is the rule that most NICs take. Beside the kernel it would also catch what that forwards.
  const bool exact = medium_.port().isolated();
  const std::array<rte_flow_item, 4> pattern{
      {{.type = RTE_FLOW_ITEM_TYPE_ETH},
       {.type = RTE_FLOW_ITEM_TYPE_IPV4,
        .spec = exact ? &address : nullptr,
        .mask = exact ? &address_mask : nullptr},
       {.type = RTE_FLOW_ITEM_TYPE_UDP, .spec = &udp, .mask = &udp_mask},
       {.type = RTE_FLOW_ITEM_TYPE_END}}};
  const rte_flow_action_queue target{static_cast<std::uint16_t>(queue)};
  const std::array<rte_flow_action, 2> actions{
      {{RTE_FLOW_ACTION_TYPE_QUEUE, &target}, {RTE_FLOW_ACTION_TYPE_END}}};

  const std::scoped_lock lock(eal::control_mutex());
  const std::uint16_t id = medium_.port().id();
  rte_flow_error error{};
  rte_flow* const rule = rte_flow_validate(id, &attributes, pattern.data(), actions.data(), &error) == 0
                             ? rte_flow_create(id, &attributes, pattern.data(), actions.data(), &error)
                             : nullptr;
  if (rule == nullptr) refusal_ = error.message != nullptr ? error.message : "no reason was given";
  return rule;
}

void Steering::destroy_rule(rte_flow* rule) {
  const std::scoped_lock lock(eal::control_mutex());
  if (rte_flow_error error{}; rule != nullptr) rte_flow_destroy(medium_.port().id(), rule, &error);
}

int Steering::reserve(std::uint16_t port) {
  return core_of(port) != kNobody ? EADDRINUSE : medium_.reserve_port(port);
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
    rte_flow* const rule = create_rule(port, core % medium_.port().queues());
    if (rule == nullptr && medium_.port().isolated()) {
      medium_.release_port(port);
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
  medium_.release_port(port);
}

void Steering::describe(LinkStatus& status) const {
  const std::scoped_lock lock(mutex_);
  const std::size_t queues = medium_.port().queues();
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
  say("rte_flow", medium_.port().isolated() ? "each endpoint has a rule, and the kernel keeps the rest"
                                            : "each endpoint has a rule");
}

}  // namespace tagwire::pmd_glue
