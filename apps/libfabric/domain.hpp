// The provider's domain (`fid_domain`), which is one Tagwire node.
#pragma once

#include <rdma/fi_domain.h>

#include <map>
#include <vector>

#include "apps/libfabric/domain_lock.hpp"
#include "apps/libfabric/event_queue.hpp"

namespace tagwire::fabric {

class MemoryRegion;
class RdmEndpoint;

// It is for one thread at a time, unless its threading model has given it a lock, which then covers all its
// objects.
class Domain : public fid_domain {
 public:
  Domain(Fabric& fabric, const fi_info& info, void* context);
  ~Domain();
  // Closes the endpoints that an exiting program has left open, which tells their peers.
  static void shut_down_all();

  [[nodiscard]] std::scoped_lock<DomainLock> lock() { return std::scoped_lock(lock_); }
  int bind(struct fid* other, std::uint64_t flags);

  // It is opened on first use, since programs open domains only to look at them, and some links can be had
  // once.
  Node& node();
  [[nodiscard]] std::uint32_t api_version() const { return fabric_->api_version; }

  Users users;
  const std::uint64_t caps;
  const bool makes_keys;
  const bool uses_addresses;  // peers give virtual addresses in its regions, and not offsets
  const int family;           // of its socket addresses
  std::vector<RdmEndpoint*> endpoints;
  std::map<std::uint64_t, MemoryRegion*> regions;  // those that peers can use, by key

 private:
  int open_vector(fi_av_attr* attributes, fid_av** out, void* context);
  int open_queue(fi_cq_attr* attributes, fid_cq** out, void* context);
  int open_endpoint(fi_info* info, fid_ep** out, void* context);
  int open_counter(fi_cntr_attr* attributes, fid_cntr** out, void* context);

  Bound<Fabric> fabric_;
  Bound<EventQueue> events_;
  DomainLock lock_;
  NodeOptions options_;
  std::optional<Node> node_;
};

}  // namespace tagwire::fabric
