// Names that every part of the engine uses.
#pragma once

#include <chrono>
#include <cstddef>
#include <span>
#include <utility>

#include <boost/intrusive/list.hpp>

#include <tagwire/operation.hpp>

#include "pmd_glue/ip/burst.hpp"
#include "pmd_glue/ip/share.hpp"

namespace tagwire {

using Time = std::chrono::steady_clock::time_point;
using Duration = std::chrono::nanoseconds;
inline constexpr Time kNever = Time::max();

// `start + delay`, for a delay that a caller chose and that may be as long as `Duration::max()`.
inline Time after(Time start, Duration delay) { return delay >= kNever - start ? kNever : start + delay; }

using Bytes = std::span<std::byte>;
using ConstBytes = std::span<const std::byte>;

// An `Address` is a peer's name, as programs know it. These are what packets really carry.
using pmd_glue::AddressPair;
using pmd_glue::Ip;
using pmd_glue::UdpAddress;

using pmd_glue::Share;

using pmd_glue::Burst;
using pmd_glue::Bursts;
using pmd_glue::Datagrams;

// An address as a hash key. It is 0 only for the empty address.
inline std::uint64_t pack(Address address) { return (std::uint64_t{address.ip} << 16) | address.port; }

// A base class that puts its object on a `List` with the same `Role`. It leaves the list when destroyed.
template <class Role>
using Hook = boost::intrusive::list_base_hook<boost::intrusive::tag<Role>,
                                              boost::intrusive::link_mode<boost::intrusive::auto_unlink>>;
template <class T, class Role>
struct List : boost::intrusive::list<T, boost::intrusive::base_hook<Hook<Role>>,
                                     boost::intrusive::constant_time_size<false>> {
  // One comparison, where Boost's makes two. The data path asks this a dozen times for each operation.
  [[nodiscard]] bool empty() const { return this->begin() == this->end(); }
};

template <class Role>
bool listed(const Hook<Role>& hook) {
  return hook.is_linked();
}
template <class Role>
void unlist(Hook<Role>& hook) {
  hook.unlink();
}

}  // namespace tagwire
