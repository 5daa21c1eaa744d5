// Checks a memory registration, and opens or revokes its region on the domain's endpoints.
#include "apps/libfabric/memory_region.hpp"

#include <sys/random.h>

#include "apps/libfabric/rdm_endpoint.hpp"

namespace tagwire::fabric {
namespace {

// It is newer than the headers.
constexpr std::uint64_t kSingleUse = std::uint64_t{1} << 41;

Access remote_access(std::uint64_t access) {
  const bool reads = (access & FI_REMOTE_READ) != 0;
  // An atomic can both read and change a number.
  if ((access & FI_REMOTE_WRITE) != 0) return reads ? Access::all : Access::write;
  return reads ? Access::read : Access{};
}

// MPICH asks for address 0 and the largest length, which would open all memory under a small key. The engine
// refuses that too, but there may be no endpoint to ask yet.
bool could_be_memory(std::span<std::byte> segment) {
  return segment.empty() || (segment.data() != nullptr && segment.size() < std::size_t{1} << 56);
}

}  // namespace

fi_ops_mr& MemoryRegion::registration_table() {
  static constexpr auto kList = [](struct fid* domain, const iovec* list, std::size_t count,
                                   std::uint64_t access, std::uint64_t offset, std::uint64_t wanted,
                                   std::uint64_t flags, fid_mr** out, void* context) {
    const fi_mr_attr attributes{.mr_iov = list,
                                .iov_count = count,
                                .access = access,
                                .offset = offset,
                                .requested_key = wanted,
                                .context = context};
    return create(domain, &attributes, flags, out);
  };
  const auto one = [](struct fid* domain, const void* buffer, std::size_t size, auto... rest) {
    const iovec vector = one_vector(buffer, size);
    return kList(domain, &vector, 1, rest...);
  };
  static fi_ops_mr table{sizeof table, one, kList, create};
  return table;
}

MemoryRegion::MemoryRegion(Domain& domain, const fi_mr_attr& attributes, std::uint64_t flags)
    : fid_mr{make_fid<MemoryRegion>(FI_CLASS_MR, attributes.context), this, attributes.requested_key},
      domain_(domain),
      access_(remote_access(attributes.access)),
      single_use_((flags & kSingleUse) != 0) {
  for (const iovec& each : std::span(attributes.mr_iov, attributes.iov_count))
    segments_.emplace_back(static_cast<std::byte*>(each.iov_base), each.iov_len);
  if (domain.uses_addresses && !segments_.empty())
    origin_ = reinterpret_cast<std::uintptr_t>(segments_.front().data());
}

int MemoryRegion::create(struct fid* handle, const fi_mr_attr* attributes, std::uint64_t flags,
                         fid_mr** out) {
  return guarded([&] {
    auto& domain = object_of<Domain>(handle);
    if ((flags & ~(FI_RMA_EVENT | FI_RMA_PMEM | kSingleUse)) != 0) return -FI_EBADFLAGS;
    if (attributes->iov_count > kMaxSegments || attributes->offset != 0 || attributes->auth_key_size != 0)
      return -FI_EINVAL;

    std::unique_ptr<MemoryRegion> region(new MemoryRegion(domain, *attributes, flags));
    const int error = region->publish(flags);
    if (error == 0) *out = region.release();
    return error;
  });
}

int MemoryRegion::publish(std::uint64_t flags) {
  const auto held = domain_->lock();
  if ((flags & FI_RMA_PMEM) != 0) {
    for (const auto segment : segments_) mappings_.push_back(domain_->node().adopt_mapping(segment));
  }
  if (access_ == Access{}) return 0;
  if (!std::ranges::all_of(segments_, could_be_memory)) return -FI_EINVAL;
  // Endpoints may be on different cores, which could each let one operation through.
  if (single_use_ && domain_->endpoints.size() > 1) return -FI_EOPNOTSUPP;
  if (domain_->regions.size() == kMaxRegions) return -FI_ENOMEM;
  // Some programs leave the key to the provider, and then use the one that they asked for.
  const bool wants_random = domain_->makes_keys && (key == 0 || domain_->regions.contains(key));
  if (wants_random && getrandom(&key, sizeof key, 0) != sizeof key) return -FI_EIO;
  published_ = domain_->regions.emplace(key, this).second;
  if (!published_) return -FI_ENOKEY;
  for (RdmEndpoint* endpoint : domain_->endpoints) {
    if (const int error = endpoint->enabled() ? open_on(*endpoint) : 0; error != 0) return error;
  }
  return 0;
}

void MemoryRegion::revoke(const Opening& opening) {
  opening.first->engine().cancel(opening.second->operation);
  opening.second->region = nullptr;
}

MemoryRegion::~MemoryRegion() {
  const auto held = domain_->lock();
  for (const Opening& opening : std::exchange(openings_, {})) {
    revoke(opening);
    opening.first->progress();
  }
  mappings_.clear();
  if (published_) domain_->regions.erase(key);
}

int MemoryRegion::open_on(RdmEndpoint& endpoint) {
  if ((endpoint.caps & (FI_REMOTE_READ | FI_REMOTE_WRITE)) == 0 || (single_use_ && opened_) ||
      std::ranges::count(openings_, &endpoint, &Opening::first) > 0)
    return 0;
  if (counter_) counter_->observer.watch(endpoint);
  openings_.reserve(openings_.size() + 1);
  Posting& posting = endpoint.begin(nullptr, 0, /*reports=*/false);
  posting.region = this;
  const RegionOptions options{.access = access_,
                              .single_use = single_use_,
                              .report = counter_ || endpoint.reporter.counts_accesses(),
                              .key = Key{key},
                              .context = posting.id(),
                              .offset = origin_};
  const Operation opened = endpoint.engine().open_region(segments_, options);
  // It is opened when the daemon is back.
  const bool later = opened.status() == Status::daemon_lost;
  opened_ = !later;
  const auto error = static_cast<int>(endpoint.conclude(posting, opened));
  if (error == 0) openings_.emplace_back(&endpoint, &posting);
  return later ? 0 : error;
}

void MemoryRegion::forget(const RdmEndpoint& endpoint) {
  std::erase_if(openings_, [&](const auto& opening) { return opening.first == &endpoint; });
}

int MemoryRegion::bind(struct fid* other, std::uint64_t flags) {
  if (other->fclass == FI_CLASS_EP) return 0;
  const auto held = domain_->lock();
  if (other->fclass != FI_CLASS_CNTR || counter_ || (domain_->caps & FI_RMA_EVENT) == 0 ||
      object_of<Counter>(other).observer.domain.get() != domain_.get())
    return -FI_EINVAL;
  if (flags != FI_REMOTE_WRITE) return -FI_EBADFLAGS;
  counter_.bind(object_of<Counter>(other));
  // Each report waits for a poll, so a region makes none until somebody counts.
  for (const Opening& opening : std::vector(openings_)) {
    counter_->observer.watch(*opening.first);
    if (single_use_ || opening.first->reporter.counts_accesses()) continue;
    revoke(opening);
    forget(*opening.first);
    if (const int error = open_on(*opening.first); error != 0) return error;
  }
  return 0;
}

}  // namespace tagwire::fabric
