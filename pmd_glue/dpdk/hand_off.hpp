// The rings through which other cores pass frames to one core.
#pragma once

#include <atomic>
#include <cstdlib>

#include <rte_ring.h>

#include "pmd_glue/dpdk/mbufs.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::pmd_glue {

class HandOff {
 public:
  enum class Lane : std::uint8_t {
    arriving,  // for its endpoints
    leaving,   // for its transmit queue, from cores that have none
  };

  HandOff() {
    for (auto& lane : lanes_) {
      lane.reset(
          static_cast<rte_ring*>(std::aligned_alloc(RTE_CACHE_LINE_SIZE, rte_ring_get_memsize(kSlots))));
      if (!lane) throw std::bad_alloc();
      rte_ring_init(lane.get(), "hand_off", kSlots, RING_F_SC_DEQ);
    }
  }
  HandOff(const HandOff&) = delete;
  HandOff& operator=(const HandOff&) = delete;
  ~HandOff() {
    for (const Lane lane : {Lane::arriving, Lane::leaving}) {
      for (rte_mbuf* frame = nullptr; take(lane, &frame, 1) > 0;) rte_pktmbuf_free(frame);
    }
  }

  // For the others. Returns how many had room.
  std::size_t give(Lane lane, std::span<rte_mbuf* const> frames) {
    const unsigned count =
        rte_ring_mp_enqueue_burst(ring_of(lane), reinterpret_cast<void* const*>(frames.data()),
                                  static_cast<unsigned>(frames.size()), nullptr);
    if (asleep_.exchange(false)) ring(bell_);
    return count;
  }

  std::size_t take(Lane lane, rte_mbuf** frames, unsigned most) {
    return rte_ring_sc_dequeue_burst(ring_of(lane), reinterpret_cast<void**>(frames), most, nullptr);
  }

  // What is given after this rings the bell.
  void ask_for_bell() { asleep_ = true; }
  [[nodiscard]] int bell() const { return bell_.get(); }

 private:
  // A full congestion window.
  static constexpr unsigned kSlots = 1024;
  struct Free {
    void operator()(rte_ring* lane) const { std::free(lane); }
  };

  rte_ring* ring_of(Lane lane) { return lanes_[static_cast<std::size_t>(lane)].get(); }

  std::array<std::unique_ptr<rte_ring, Free>, 2> lanes_;
  UniqueFd bell_ = make_bell();
  alignas(RTE_CACHE_LINE_SIZE) std::atomic<bool> asleep_{false};
};

}  // namespace tagwire::pmd_glue
