// The provider's memory registration (`fid_mr`).
#pragma once

#include "apps/libfabric/counter.hpp"
#include "apps/libfabric/posting.hpp"

namespace tagwire::fabric {

// If peers may use a registration, it is a region with the same key on each endpoint of its domain.
class MemoryRegion : public fid_mr {
 public:
  static fi_ops_mr& registration_table();
  ~MemoryRegion();
  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* /*argument*/) { return command == FI_ENABLE ? 0 : -FI_ENOSYS; }

  // These are for the holder of the domain's lock.
  int open_on(RdmEndpoint& endpoint);
  void forget(const RdmEndpoint& endpoint);
  void release_mappings() { mappings_.clear(); }
  void count_write() {
    if (counter_) counter_->count(true);
  }

 private:
  using Opening = std::pair<RdmEndpoint*, Posting*>;

  static void revoke(const Opening& opening);
  MemoryRegion(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags);
  static int create(struct fid* handle, const fi_mr_attr* attributes, std::uint64_t flags, fid_mr** out);
  int publish(std::uint64_t flags);

  Bound<Domain> domain_;
  std::vector<std::span<std::byte>> segments_;
  std::uint64_t origin_ = 0;  // what peers give for its first byte
  Access access_{};
  bool single_use_;
  bool published_ = false;
  bool opened_ = false;
  std::vector<MappedFile> mappings_;
  std::vector<Opening> openings_;
  Bound<Counter> counter_;
};

}  // namespace tagwire::fabric
