// Opens a domain's node and the objects in the domain, and shuts down the open domains at exit.
#include "apps/libfabric/domain.hpp"

#include <unistd.h>

#include <set>

#include "apps/libfabric/atomics.hpp"
#include "apps/libfabric/memory_region.hpp"
#include "apps/libfabric/places.hpp"
#include "apps/libfabric/rdm_endpoint.hpp"

namespace tagwire::fabric {
namespace {

struct OpenDomains {
  pid_t owner = getpid();
  std::mutex mutex;
  std::set<Domain*> all;
};

// Never destroyed, since libfabric cleans up as the process exits.
OpenDomains& open_domains() {
  static auto* const kDomains = new OpenDomains;
  return *kDomains;
}

}  // namespace

Domain::Domain(Fabric& fabric, const fi_info& info, void* context)
    : fid_domain{make_fid<Domain>(FI_CLASS_DOMAIN, context), nullptr, &MemoryRegion::registration_table()},
      caps(complete_caps(info.caps)),
      makes_keys((info.domain_attr->mr_mode & (kMrBasic | FI_MR_PROV_KEY)) != 0),
      uses_addresses((info.domain_attr->mr_mode & kMrBasic) != 0),
      family(info.addr_format == FI_SOCKADDR_IN6 ? AF_INET6 : AF_INET),
      fabric_(fabric),
      lock_(info.domain_attr->threading != FI_THREAD_DOMAIN),
      options_(options_for(SocketAddress::read(info.src_addr, info.src_addrlen).value_or(UdpAddress{}).ip)) {
  static fi_ops_domain table{sizeof table,
                             Method<&Domain::open_vector>::call,
                             Method<&Domain::open_queue>::call,
                             Method<&Domain::open_endpoint>::call,
                             kUnsupported,
                             Method<&Domain::open_counter>::call,
                             kUnsupported,
                             kUnsupported,
                             kUnsupported,
                             query_atomic,
                             kUnsupported,
                             kUnsupported};
  ops = &table;
  const std::scoped_lock lock(open_domains().mutex);
  open_domains().all.insert(this);
}

Domain::~Domain() {
  const std::scoped_lock lock(open_domains().mutex);
  open_domains().all.erase(this);
}

void Domain::shut_down_all() {
  // A forked child has none of the threads, and may have inherited a lock.
  if (open_domains().owner != getpid()) return;
  const std::scoped_lock lock(open_domains().mutex);
  for (Domain* domain : open_domains().all) {
    const auto held = domain->lock_.seize();
    if (!held) continue;
    while (!domain->endpoints.empty()) domain->endpoints.back()->shut_down();
    for (const auto& [key, region] : domain->regions) region->release_mappings();
    domain->node_.reset();
  }
}

int Domain::bind(struct fid* other, std::uint64_t flags) {
  if (other->fclass != FI_CLASS_EQ) return -FI_EINVAL;
  // The one flag asks for registration that ends later.
  if (flags != 0) return -FI_EBADFLAGS;
  const auto held = lock();
  events_.bind(object_of<EventQueue>(other));
  return 0;
}

Node& Domain::node() { return node_ ? *node_ : node_.emplace(Node::open(options_)); }

int Domain::open_vector(fi_av_attr* attributes, fid_av** out, void* context) {
  if (attributes->name != nullptr || (attributes->flags & ~FI_SYMMETRIC) != 0) return -FI_ENOSYS;
  if (attributes->type > FI_AV_TABLE || attributes->rx_ctx_bits < 0 || attributes->rx_ctx_bits > 32)
    return -FI_EINVAL;
  if (attributes->type == FI_AV_UNSPEC) attributes->type = FI_AV_TABLE;
  *out = new AddressVector(*this, attributes->rx_ctx_bits, context);
  return 0;
}

int Domain::open_queue(fi_cq_attr* attributes, fid_cq** out, void* context) {
  if (!Waiter::supports(attributes->wait_obj) || attributes->format > FI_CQ_FORMAT_TAGGED) return -FI_ENOSYS;
  if ((attributes->flags & ~FI_AFFINITY) != 0) return -FI_EBADFLAGS;
  if (attributes->format == FI_CQ_FORMAT_UNSPEC) attributes->format = FI_CQ_FORMAT_CONTEXT;
  *out = new CompletionQueue(*this, *attributes, context);
  return 0;
}

int Domain::open_endpoint(fi_info* info, fid_ep** out, void* context) {
  if (info == nullptr || !can_meet(*info)) return -FI_EINVAL;
  const auto held = lock();
  if (endpoints.size() == kMaxEndpoints) return -FI_EMFILE;
  *out = new RdmEndpoint(*this, *info, context);
  return 0;
}

int Domain::open_counter(fi_cntr_attr* attributes, fid_cntr** out, void* context) {
  if (!Waiter::supports(attributes->wait_obj) || attributes->events != FI_CNTR_EVENTS_COMP) return -FI_ENOSYS;
  if (attributes->flags != 0) return -FI_EBADFLAGS;
  *out = new Counter(*this, attributes->wait_obj, context);
  return 0;
}

}  // namespace tagwire::fabric
