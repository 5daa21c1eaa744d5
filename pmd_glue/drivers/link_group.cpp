// One core's share of several links: it binds each port on all, and gathers what comes on any.
#include "pmd_glue/drivers/link_group.hpp"

#include <boost/container/static_vector.hpp>

#include "pmd_glue/drivers/link_watcher.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::pmd_glue {
namespace {

constexpr int kBindTries = 16;
// The longest sleep while a link that cannot wake the core is in use.
constexpr std::chrono::milliseconds kLongestNap{4};

struct GroupBinding final : Binding {
  [[nodiscard]] PortWish wish() const { return {port, hears_bounces, share}; }

  bool hears_bounces = false;
  // A link that opens later gets its part from the core.
  mutable std::array<std::unique_ptr<Binding>, kMaxLinks> parts;
};

class LinkGroup final : public Link {
 public:
  LinkGroup(std::shared_ptr<LinkWatcher> watcher, std::size_t core);

  [[nodiscard]] LinkAddress address() const override;
  [[nodiscard]] LinkStatus status() const override;
  [[nodiscard]] std::vector<Member> members(const std::string& /*name*/) override {
    return watcher_->members(core_);
  }
  std::unique_ptr<Binding> bind(PortWish wish) override;
  void listen(const Binding& binding) override;
  void forget(const Binding& binding) override;

  [[nodiscard]] int descriptor() const override { return sleepers_.get(); }
  std::uint32_t mtu_towards(const AddressPair& ends) override {
    return links_[ends.link] != nullptr ? links_[ends.link]->mtu_towards(ends) : kMinMtu;
  }
  Duration doze() override;
  std::span<const Arrival> receive() override;

  Burst* reserve() override { return links_[0] != nullptr ? links_[0]->reserve() : nullptr; }
  Bursts reserve_each() override;
  void commit(std::uint16_t from_port, const AddressPair& to, Sending how) override {
    if (links_[to.link] != nullptr) links_[to.link]->commit(from_port, to, how);
  }
  void flush() override {
    for (Link* link : links_) {
      if (link != nullptr) link->flush();
    }
  }

  [[nodiscard]] LinkCounters counters() const override;
  [[nodiscard]] LinkCounters counters_of(std::size_t member) const override {
    return links_[member] != nullptr ? links_[member]->counters() : LinkCounters();
  }
  Neighbour neighbour(const Ip& ip) override {
    Link* const link = links_[std::countr_zero(known_links.towards(ip)) % kMaxLinks];
    return link != nullptr ? link->neighbour(ip) : Neighbour();
  }

 private:
  bool watch(int descriptor, int change) const {
    epoll_event readable{.events = EPOLLIN, .data = {}};
    return descriptor < 0 || epoll_ctl(sleepers_.get(), change, descriptor, &readable) == 0;
  }
  static bool complete(const GroupBinding& binding, std::size_t member, Link& link);
  void take_news();
  void set_aside(std::size_t member);

  std::shared_ptr<LinkWatcher> watcher_;
  std::size_t core_;
  std::uint64_t news_ = 0;
  UniqueFd sleepers_{epoll_create1(EPOLL_CLOEXEC)};
  std::array<Link*, kMaxLinks> links_{};  // those in use, which have every port
  std::vector<const GroupBinding*> bindings_;
  std::array<Duration, kMaxLinks> allowed_sleep_{};
  std::array<Burst*, kMaxLinks> bursts_{};
  // What is sent on a link that is not in use goes here, and is lost as on a dead cable.
  std::vector<std::byte> waste_ = std::vector<std::byte>(kMaxMtu);
  Burst wasted_;
  boost::container::static_vector<Arrival, kMaxLinks * 3 * kBurst> arrivals_;
};

LinkGroup::LinkGroup(std::shared_ptr<LinkWatcher> watcher, std::size_t core)
    : watcher_(std::move(watcher)), core_(core) {
  const std::vector<Member> all = watcher_->members(core_);
  if (!sleepers_ || !watch(watcher_->bell(core_).get(), EPOLL_CTL_ADD))
    throw LinkError(LinkError::Kind::system, all.front().name,
                    "cannot make a descriptor; raise the limit on open files");
  traits = {.looks_cost = false, .burst = Burst::kMaxDatagrams};
  for (const auto& [name, link, problem] : all) {
    traits.wakes &= link == nullptr || link->wakes();
    traits.looks_cost |= is_udp(name);
    traits.joins |= link != nullptr && link->joins();
    traits.takes_joined &= link != nullptr ? link->takes_joined() : is_udp(name);
  }
  take_news();
}

LinkAddress LinkGroup::address() const {
  std::optional<LinkAddress> first;
  for (const Member& member : watcher_->members(core_)) {
    if (member.link == nullptr) continue;
    if (member.link->status().up) return member.link->address();
    if (!first) first = member.link->address();
  }
  return first.value_or(LinkAddress());
}

// It is up while any link is, and broken once all are. The rest is that of the first link.
LinkStatus LinkGroup::status() const {
  std::optional<LinkStatus> all;
  for (const Member& member : watcher_->members(core_)) {
    const LinkStatus each = member.link != nullptr ? member.link->status() : LinkStatus{.up = false};
    if (!all) {
      if (member.link != nullptr) all = each;
      continue;
    }
    all->up |= each.up;
    all->changes += each.changes;
    all->probing |= each.probing;
    if (all->duplicate.empty()) all->duplicate = each.duplicate;
    if (each.broken.empty()) all->broken.clear();
  }
  return all.value_or(LinkStatus());
}

std::unique_ptr<Binding> LinkGroup::bind(PortWish wish) {
  // A port that is free on the first link may be taken on the second.
  for (int tries = 1;; ++tries) {
    auto binding = std::make_unique<GroupBinding>();
    binding->port = wish.port;
    binding->share = wish.share;
    binding->hears_bounces = wish.hear_bounces;
    try {
      for (std::size_t index = 0; const Member& member : watcher_->members(core_)) {
        std::unique_ptr<Binding>& part = binding->parts[index++];
        if (member.link == nullptr) continue;
        part = member.link->bind(binding->wish());
        binding->port = part->port;
        binding->room_bytes = std::min(binding->room_bytes, part->room_bytes);
        binding->room_packets = std::min(binding->room_packets, part->room_packets);
      }
      return binding;
    } catch (const LinkError&) {
      if (binding->port == wish.port || tries == kBindTries) throw;
    }
  }
}

bool LinkGroup::complete(const GroupBinding& binding, std::size_t member, Link& link) try {
  if (!binding.parts[member]) binding.parts[member] = link.bind(binding.wish());
  return true;
} catch (const LinkError&) {
  return false;
}

void LinkGroup::listen(const Binding& binding) {
  const auto& group = static_cast<const GroupBinding&>(binding);
  for (std::size_t index = 0; index < links_.size(); ++index) {
    if (links_[index] == nullptr) continue;
    complete(group, index, *links_[index]) ? links_[index]->listen(*group.parts[index]) : set_aside(index);
  }
  bindings_.push_back(&group);
}

void LinkGroup::forget(const Binding& binding) {
  const auto& group = static_cast<const GroupBinding&>(binding);
  std::erase(bindings_, &group);
  for (std::size_t index = 0; index < links_.size(); ++index) {
    if (group.parts[index]) watcher_->link(index, core_)->forget(*group.parts[index]);
  }
}

// Another program has one of the ports there. The link is taken up again once that is free.
void LinkGroup::set_aside(std::size_t member) {
  if (Link* const link = std::exchange(links_[member], nullptr)) watch(link->descriptor(), EPOLL_CTL_DEL);
  known_links.all[member].up = false;
  watcher_->remind();
}

[[gnu::cold, gnu::noinline]] void LinkGroup::take_news() {
  news_ = watcher_->news();
  clear(watcher_->bell(core_));
  known_links = watcher_->own_links();
  for (std::size_t index = 0; index < known_links.count; ++index) {
    Link* const link = watcher_->link(index, core_);
    if (link == links_[index]) continue;
    if (!std::ranges::all_of(bindings_,
                             [&](const GroupBinding* each) { return complete(*each, index, *link); }) ||
        !watch(link->descriptor(), EPOLL_CTL_ADD)) {
      set_aside(index);
      continue;
    }
    for (const GroupBinding* each : bindings_) link->listen(*each->parts[index]);
    links_[index] = link;
  }
}

// Each link may ask for another look first, and they need not ask in the same turn.
Link::Duration LinkGroup::doze() {
  Duration shortest = Duration::max();
  for (std::size_t index = 0; index < links_.size(); ++index) {
    Link* const link = links_[index];
    if (link == nullptr) continue;
    if (allowed_sleep_[index] == Duration::zero()) allowed_sleep_[index] = link->doze();
    shortest = std::min({shortest, allowed_sleep_[index], link->wakes() ? Duration::max() : kLongestNap});
  }
  if (shortest != Duration::zero()) allowed_sleep_ = {};
  return shortest;
}

std::span<const Arrival> LinkGroup::receive() {
  if (watcher_->news() != news_) [[unlikely]]
    take_news();
  arrivals_.clear();
  backlog = help = false;
  for (std::size_t index = 0; index < known_links.count; ++index) {
    Link* const link = links_[index];
    if (link == nullptr) continue;
    for (const Arrival& arrival : link->receive())
      arrivals_.emplace_back(arrival).ends.link = static_cast<std::uint8_t>(index);
    backlog |= link->backlogged();
    help |= link->helped();
  }
  if (!arrivals_.empty() || help) allowed_sleep_ = {};
  return {arrivals_.data(), arrivals_.size()};
}

Bursts LinkGroup::reserve_each() {
  for (std::size_t index = 0; index < known_links.count; ++index)
    bursts_[index] = links_[index] != nullptr ? links_[index]->reserve() : &wasted_.lend(waste_, 1);
  return std::span(bursts_).first(known_links.count);
}

LinkCounters LinkGroup::counters() const {
  LinkCounters sum;
  for (std::size_t index = 0; index < links_.size(); ++index) {
    const LinkCounters each = counters_of(index);
    for (const auto field :
         {&LinkCounters::sent, &LinkCounters::received, &LinkCounters::foreign, &LinkCounters::fragmented,
          &LinkCounters::malformed, &LinkCounters::unsent, &LinkCounters::handed_off})
      sum.*field += each.*field;
  }
  return sum;
}

}  // namespace

std::vector<std::unique_ptr<Link>> open_group(std::vector<LinkOptions> members) {
  std::vector<std::unique_ptr<Link>> groups(members.front().cpus.size());
  const auto watcher = std::make_shared<LinkWatcher>(std::move(members));
  for (std::size_t core = 0; core < groups.size(); ++core)
    groups[core] = std::make_unique<LinkGroup>(watcher, core);
  return groups;
}

}  // namespace tagwire::pmd_glue
