#pragma once

#include <rdma/fi_atomic.h>

#include <cstdint>

namespace tagwire::fabric {

int query_atomic(fid_domain* domain, fi_datatype type, fi_op op, fi_atomic_attr* out, std::uint64_t flags);

}  // namespace tagwire::fabric
