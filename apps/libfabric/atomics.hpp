// The helpers for libfabric's atomics that the domain and the endpoint call.
#pragma once

#include <rdma/fi_atomic.h>

#include <cstdint>

#include "apps/libfabric/posting.hpp"

namespace tagwire::fabric {

int query_atomic(fid_domain* domain, fi_datatype type, fi_op op, fi_atomic_attr* out, std::uint64_t flags);

// Old values that go to several buffers are fetched to the start of `room`, and the list of `count` buffers
// lies behind them.
void scatter_results(const Posting::Copy& room, std::size_t count);

}  // namespace tagwire::fabric
