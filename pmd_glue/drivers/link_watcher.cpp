// The thread that opens links when they come up, and notes their carriers and addresses.
#include "pmd_glue/drivers/link_watcher.hpp"

#include "pmd_glue/os/quiet_thread.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::pmd_glue {

LinkWatcher::LinkWatcher(std::vector<LinkOptions> members) {
  constexpr std::chrono::milliseconds kPeriod{200};
  const std::string name = members.front().link;
  for (std::size_t core = 0; core < members.front().cpus.size(); ++core) {
    if (!bells_.emplace_back(make_bell()))
      throw LinkError(LinkError::Kind::system, name,
                      "cannot make a descriptor; raise the limit on open files");
  }
  for (LinkOptions& options : members) slots_.push_back({std::move(options)});
  own_.count = slots_.size();
  bool any = false;
  // The first link to start DPDK decides whether it has hugepages.
  for (const bool pci : {true, false}) {
    for (Slot& slot : slots_)
      any |= slot.options.link.starts_with("pci:") == pci && open(slot, /*patiently=*/false);
  }
  if (!any) slots_.front().links = Link::open(slots_.front().options);
  look();
  thread_ = quiet_thread("tagwire-links", [this, kPeriod] {
    for (std::unique_lock lock(mutex_); !stop_asked_.wait_for(lock, kPeriod, [this] { return stopping_; });) {
      lock.unlock();
      look();
      lock.lock();
    }
  });
  if (!thread_.joinable()) throw LinkError(LinkError::Kind::system, name, kNoThread);
}

LinkWatcher::~LinkWatcher() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  stop_asked_.notify_one();
  thread_.join();
}

// At the start, only a link that is down may fail to open.
bool LinkWatcher::open(Slot& slot, bool patiently) try {
  std::vector<std::unique_ptr<Link>> links = Link::open(slot.options);
  const std::scoped_lock lock(mutex_);
  slot.links = std::move(links);
  slot.problem.clear();
  return true;
} catch (const LinkError& error) {
  if (!patiently && error.kind < LinkError::Kind::down) throw;
  const std::scoped_lock lock(mutex_);
  slot.problem = error.what() + error.problem_at;
  return false;
}

void LinkWatcher::look() try {
  OwnLinks own = own_links();
  bool changed = wants_reminder_.exchange(false) || own.version == 0;
  for (std::size_t index = 0; index < slots_.size(); ++index) {
    Slot& slot = slots_[index];
    changed |= slot.links.empty() && own.version != 0 && open(slot, /*patiently=*/true);
    const LinkAddress address = slot.links.empty() ? LinkAddress() : slot.links.front()->address();
    OwnLink now{address.v4, address.v6, !slot.links.empty() && slot.links.front()->status().up};
    // An interface may lose its addresses with its carrier, and peers still know the node by them.
    if (!now.v4.ip() && !now.v6.ip()) now = {own.all[index].v4, own.all[index].v6, /*up=*/false};
    changed |= std::exchange(own.all[index], now) != now;
  }
  if (!changed) return;
  ++own.version;
  {
    const std::scoped_lock lock(mutex_);
    own_ = own;
  }
  // A core clears its bell when it sees the news, so that must come second.
  for (const UniqueFd& bell : bells_) ring(bell);
  ++news_;
} catch (const std::bad_alloc&) {
  wants_reminder_ = true;
}

std::vector<Link::Member> LinkWatcher::members(std::size_t core) const {
  const std::scoped_lock lock(mutex_);
  std::vector<Link::Member> all;
  all.reserve(slots_.size());
  for (const Slot& slot : slots_)
    all.push_back({slot.options.link, slot.links.empty() ? nullptr : slot.links[core].get(), slot.problem});
  return all;
}

Link* LinkWatcher::link(std::size_t member, std::size_t core) const {
  const std::scoped_lock lock(mutex_);
  return slots_[member].links.empty() ? nullptr : slots_[member].links[core].get();
}

OwnLinks LinkWatcher::own_links() const {
  const std::scoped_lock lock(mutex_);
  return own_;
}

}  // namespace tagwire::pmd_glue
