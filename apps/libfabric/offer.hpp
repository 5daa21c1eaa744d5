// What the provider offers.
#pragma once

#include <rdma/fi_ext_tagwire.h>

#include "apps/libfabric/fid.hpp"

namespace tagwire::fabric {

inline constexpr std::size_t kInjectSize = 1024;
inline constexpr std::size_t kQueueSize = 16384;
inline constexpr std::size_t kMaxVectors = 32;
inline constexpr std::size_t kMaxEndpoints = 1024;
inline constexpr std::size_t kMaxRegions = 65536;

// FI_MR_BASIC and FI_MR_SCALABLE. Programs still ask for these modes, but libfabric 2 warns about the names.
inline constexpr int kMrBasic = 1 << 0;
inline constexpr int kMrScalable = 1 << 1;

inline constexpr std::uint64_t kLevelFlags =
    FI_INJECT_COMPLETE | FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE;
inline constexpr std::uint64_t kTransmitFlags = kLevelFlags | FI_COMPLETION | FI_INJECT | FI_FENCE;
inline constexpr std::uint64_t kReceiveFlags = FI_COMPLETION | FI_MULTI_RECV;

// With nothing in it that the directions leave open.
std::uint64_t complete_caps(std::uint64_t asked);
// Whether the provider can be what `info` says. It does not look at names and addresses.
bool can_meet(const fi_info& info);

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** out);

}  // namespace tagwire::fabric
