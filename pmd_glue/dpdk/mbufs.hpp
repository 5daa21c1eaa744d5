// DPDK's packet buffers, for the files that see them.
#pragma once

#include <boost/container/static_vector.hpp>
#include <rte_mbuf.h>

#include "pmd_glue/link.hpp"

namespace tagwire::pmd_glue {

template <std::size_t kBursts>
using Frames = boost::container::static_vector<rte_mbuf*, kBursts * Link::kBurst>;

inline std::byte* data_of(rte_mbuf* buffer) {
  return static_cast<std::byte*>(buffer->buf_addr) + buffer->data_off;
}

inline void set_size(rte_mbuf* buffer, std::size_t size) {
  buffer->pkt_len = buffer->data_len = static_cast<std::uint16_t>(size);
}

template <class Buffers>
void free_all(Buffers& buffers) {
  if (!buffers.empty()) rte_pktmbuf_free_bulk(buffers.data(), static_cast<unsigned>(buffers.size()));
  buffers.clear();
}

// Lets `fill` add up to `most` frames, and returns how many it did.
template <class Buffers, class Fill>
std::size_t append(Buffers& buffers, std::size_t most, Fill fill) {
  const std::size_t before = buffers.size();
  buffers.resize(before + most, boost::container::default_init);
  const std::size_t count = fill(buffers.data() + before, static_cast<std::uint16_t>(most));
  buffers.resize(before + count);
  return count;
}

}  // namespace tagwire::pmd_glue
