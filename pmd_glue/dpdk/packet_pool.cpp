// Sizes DPDK mempools, and allocates their memory on a NUMA node.
#include "pmd_glue/dpdk/packet_pool.hpp"

#include <unistd.h>

#include <atomic>
#include <string>

#include <fmt/format.h>
#include <rte_mbuf.h>
#include <rte_memzone.h>

namespace tagwire::pmd_glue {
namespace {

constexpr unsigned kCacheSize = 256;
constexpr std::size_t kPage = 4096;
// DPDK's own header on each object, and the packet's.
constexpr std::size_t kBookkeeping = RTE_CACHE_LINE_SIZE + sizeof(rte_mbuf);

PacketPool make_paged(const PoolSpec& spec, const std::string& name, int node) {
  const rte_memzone* zone = rte_memzone_reserve_aligned(name.c_str(), spec.bytes(), node, 0, kPage);
  if (zone == nullptr) return {};
  PacketPool pool(rte_mempool_create_empty(name.c_str(), spec.buffers, kPage - RTE_CACHE_LINE_SIZE,
                                           kCacheSize, sizeof(rte_pktmbuf_pool_private), node,
                                           RTE_MEMPOOL_F_NO_SPREAD | RTE_MEMPOOL_F_NO_IOVA_CONTIG),
                  [zone](rte_mempool* each) {
                    rte_mempool_free(each);
                    rte_memzone_free(zone);
                  });
  if (!pool) return {};
  rte_pktmbuf_pool_init(pool.get(), nullptr);
  if (rte_mempool_populate_iova(pool.get(), static_cast<char*>(zone->addr), RTE_BAD_IOVA, spec.bytes(),
                                nullptr, nullptr) <= 0) {
    return {};
  }
  rte_mempool_obj_iter(pool.get(), rte_pktmbuf_init, nullptr);
  return pool;
}

PacketPool make_on(const PoolSpec& spec, int node) {
  static std::atomic<unsigned> count{0};
  const std::string name = fmt::format("pool_tw{}", count++);
  if (spec.page_each) return make_paged(spec, name, node);
  return {rte_pktmbuf_pool_create(name.c_str(), spec.buffers, kCacheSize, 0,
                                  static_cast<std::uint16_t>(RTE_PKTMBUF_HEADROOM + spec.frame_room), node),
          rte_mempool_free};
}

}  // namespace

// DPDK pads objects, to spread them over the memory channels.
std::size_t PoolSpec::bytes() const {
  return buffers *
         (page_each ? kPage : kBookkeeping + RTE_PKTMBUF_HEADROOM + frame_room + RTE_CACHE_LINE_SIZE);
}

int numa_node_of(int cpu) {
  for (int node = 0; cpu >= 0 && node < RTE_MAX_NUMA_NODES; ++node) {
    if (access(fmt::format("/sys/devices/system/cpu/cpu{}/node{}", cpu, node).c_str(), F_OK) == 0)
      return node;
  }
  return SOCKET_ID_ANY;
}

PacketPool make_pool(const PoolSpec& spec, int cpu) {
  const int node = numa_node_of(cpu);
  PacketPool pool = make_on(spec, node);
  return pool || node == SOCKET_ID_ANY ? pool : make_on(spec, SOCKET_ID_ANY);
}

}  // namespace tagwire::pmd_glue
