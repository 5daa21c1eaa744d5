// Times the probes and announcements of a link's address.
#include "pmd_glue/dpdk/address_claim.hpp"

#include <fmt/format.h>

namespace tagwire::pmd_glue {
namespace {

using namespace std::chrono_literals;

constexpr int kProbes = 3;
constexpr int kAnnouncements = 3;
constexpr auto kProbeGap = 50ms;
// Linux ignores a new MAC address for a second after the last.
constexpr auto kAnnouncementGap = 1100ms;

}  // namespace

bool AddressClaim::applies() const {
  return driver_.owns_address && driver_.has_neighbours && driver_.carrier();
}

AddressClaim::Step AddressClaim::take_step(PortDriver::Time now) {
  if (!applies()) return Step::none;
  if (carrier_changes_ != driver_.changes()) {
    steps_ = 0;
    carrier_changes_ = driver_.changes();
  }
  if (steps_ == kProbes + kAnnouncements || now < due_) return Step::none;
  const std::scoped_lock lock(mutex_);
  const int step = steps_++;
  if (step >= kProbes) rival_.reset();
  due_ = now + (step < kProbes && !rival_ ? kProbeGap : kAnnouncementGap);
  return step < kProbes ? Step::probe : Step::announce;
}

void AddressClaim::on_rival(const Station& rival) {
  const std::scoped_lock lock(mutex_);
  rival_ = rival;
  steps_ = 0;
}

void AddressClaim::describe(LinkStatus& status) const {
  const std::scoped_lock lock(mutex_);
  status.probing = applies() && !rival_ && (steps_ <= kProbes || carrier_changes_ != driver_.changes());
  if (rival_)
    status.duplicate =
        fmt::format("the host at {:02x} has {} too", fmt::join(rival_->mac, ":"), rival_->ip.to_string());
}

}  // namespace tagwire::pmd_glue
