// Describes the provider to libfabric, and opens a fabric's domains and event queues.
#include "apps/libfabric/fabric.hpp"

#include "apps/libfabric/completion_queue.hpp"
#include "apps/libfabric/counter.hpp"
#include "apps/libfabric/event_queue.hpp"
#include "apps/libfabric/offer.hpp"
#include "apps/libfabric/places.hpp"

namespace tagwire::fabric {

Fabric::Fabric(std::uint32_t version, void* context)
    : fid_fabric{make_fid<Fabric>(FI_CLASS_FABRIC, context), nullptr, version} {
  static fi_ops_fabric table{
      sizeof table, Method<&Fabric::open_domain>::call, kUnsupported, Method<&Fabric::open_event_queue>::call,
      kUnsupported, Method<&Fabric::try_wait>::call,    kUnsupported};
  ops = &table;
}

int Fabric::open_domain(fi_info* info, fid_domain** out, void* context) {
  if (info == nullptr || info->domain_attr == nullptr || !can_meet(*info)) return -FI_EINVAL;
  *out = new Domain(*this, *info, context);
  return 0;
}

int Fabric::open_event_queue(fi_eq_attr* attributes, fid_eq** out, void* context) {
  if (!Waiter::supports(attributes->wait_obj)) return -FI_ENOSYS;
  *out = new EventQueue(*this, *attributes, context);
  return 0;
}

int Fabric::try_wait(struct fid** handles, int count) {
  for (struct fid* handle : std::span(handles, count)) {
    bool may_sleep = false;
    switch (handle->fclass) {
      case FI_CLASS_CQ: may_sleep = object_of<CompletionQueue>(handle).try_wait(); break;
      case FI_CLASS_CNTR: may_sleep = object_of<Counter>(handle).try_wait(); break;
      case FI_CLASS_EQ: may_sleep = object_of<EventQueue>(handle).try_wait(); break;
      default: return -FI_EINVAL;
    }
    if (!may_sleep) return -FI_EAGAIN;
  }
  return 0;
}

fi_provider make_provider(const char* name) {
  const auto find = [](std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
                       const fi_info* hints, fi_info** out) {
    return guarded([&] { return get_info(version, node, service, flags, hints, out); });
  };
  const auto open = [](fi_fabric_attr* attributes, fid_fabric** out, void* context) {
    *out = new (std::nothrow) Fabric(attributes->api_version, context);
    return *out != nullptr ? 0 : -FI_ENOMEM;
  };
  // It is built with the oldest headers that it runs with, and touches no later field unless the caller has
  // it.
  return {.version = FI_VERSION(0, 1),
          .fi_version = FI_VERSION(2, 6),
          .context = {},
          .name = name,
          .getinfo = find,
          .fabric = open,
          .cleanup = Domain::shut_down_all};
}

fi_provider* start_provider() {
  define_parameters();
  return &provider();
}

}  // namespace tagwire::fabric
