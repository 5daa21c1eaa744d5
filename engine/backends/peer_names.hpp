// Gives the program its own addresses for the peers that an engine names by their handles.
#pragma once

#include <vector>

#include "engine/base/address_table.hpp"

namespace tagwire::backends {

// It holds each peer's entry in the address table until the handle passes to another peer.
class PeerNames {
 public:
  PeerNames() = default;
  PeerNames(const PeerNames&) = delete;
  PeerNames& operator=(const PeerNames&) = delete;
  ~PeerNames() {
    for (const std::uint32_t number : numbers_) table_.release(number, kHolder);
  }

  // It must see every completion, in order. `introduction(address)` gives the host that comes beside one.
  template <class Introduction>
  void translate(tw_address& address, Introduction introduction) {
    if (!base::has_handle(address)) [[likely]]
      return;
    const std::uint32_t handle = base::handle_in(address);
    if (base::introduces(address)) introduce(handle, introduction(address));
    address = TW_ADDRESS_IPV4(handle < numbers_.size() ? numbers_[handle] : 0, address);
  }

  // Takes the completions of an engine in this thread.
  template <class Engine>
  std::size_t reap(Engine& engine, std::span<tw_completion> out) {
    const std::size_t count = engine.reap(out);
    for (tw_completion& done : out.first(count))
      translate(done.peer.address, [&](tw_address address) { return engine.take_introduction(address); });
    return count;
  }

 private:
  static constexpr auto kHolder = base::AddressTable::Holder::library;

  // Without memory or room in the table, the peer has the address 0, and its completion is still delivered.
  [[gnu::noinline]] void introduce(std::uint32_t handle, const base::Host& host) try {
    if (handle >= numbers_.size()) numbers_.resize(handle + 1);
    table_.release(numbers_[handle], kHolder);
    numbers_[handle] = table_.hold(host, kHolder);
  } catch (const std::bad_alloc&) {
    return;
  }

  base::AddressTable& table_ = base::AddressTable::of_process();
  std::vector<std::uint32_t> numbers_;  // by handle
};

}  // namespace tagwire::backends
