// Implements `fi_getinfo`: it checks a program's hints, and describes the endpoints that meet them.
#include "apps/libfabric/offer.hpp"

#include <climits>

#include "apps/libfabric/places.hpp"

namespace tagwire::fabric {
namespace {

constexpr std::uint64_t kMessageCaps = FI_MSG | FI_TAGGED;
constexpr std::uint64_t kMemoryCaps = FI_RMA | FI_ATOMIC;
constexpr std::uint64_t kMessageDirections = FI_SEND | FI_RECV;
constexpr std::uint64_t kMemoryDirections = FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE;
constexpr std::uint64_t kReach = FI_LOCAL_COMM | FI_REMOTE_COMM;
constexpr std::uint64_t kStandardCaps = kMessageCaps | kMemoryCaps | kMessageDirections | kMemoryDirections |
                                        kReach | FI_DIRECTED_RECV | FI_SOURCE | FI_MULTI_RECV | FI_RMA_EVENT |
                                        FI_RMA_PMEM | FI_FENCE;
constexpr std::uint64_t kCaps = kStandardCaps | FI_TAGWIRE_TAGGED_RMA;
constexpr std::uint64_t kTransmitCaps = kMessageCaps | kMemoryCaps | FI_SEND | FI_READ | FI_WRITE | FI_FENCE |
                                        FI_RMA_PMEM | FI_TAGWIRE_TAGGED_RMA;
constexpr std::uint64_t kReceiveCaps = kCaps & ~(FI_SEND | FI_READ | FI_WRITE | FI_FENCE | kReach);

// Providers' own protocols have the top bit.
constexpr std::uint32_t kProtocol = (1U << 31) | 0x7477;
constexpr std::uint64_t kTagFormat = 0xaaaaaaaaaaaaaaaa;
constexpr std::size_t kMaxMessage = SSIZE_MAX;

bool subset(std::uint64_t asked, std::uint64_t offered) { return (asked & ~offered) == 0; }

// As an alias it has to claim the protocol of the provider that it stands in for.
std::uint32_t protocol() {
  return std::string_view(provider().name) == "sockets" ? std::uint32_t{FI_PROTO_SOCK_TCP} : kProtocol;
}

bool can_meet(const fi_ep_attr& asked) {
  return (asked.type == FI_EP_UNSPEC || asked.type == FI_EP_RDM) &&
         (asked.protocol == 0 || asked.protocol == protocol()) && asked.protocol_version <= 1 &&
         asked.max_msg_size <= kMaxMessage && asked.tx_ctx_cnt <= 1 && asked.rx_ctx_cnt <= 1 &&
         (asked.max_order_raw_size | asked.max_order_war_size | asked.max_order_waw_size |
          asked.auth_key_size) == 0;
}

bool can_meet(const fi_domain_attr& asked) {
  return subset(asked.caps, kReach) && (asked.mr_mode == kMrScalable || (asked.mr_mode & kMrScalable) == 0) &&
         asked.threading <= FI_THREAD_ENDPOINT && asked.av_type <= FI_AV_TABLE && asked.mr_key_size <= 8 &&
         asked.cq_data_size <= 8 && asked.ep_cnt <= kMaxEndpoints && asked.max_ep_tx_ctx <= 1 &&
         asked.max_ep_rx_ctx <= 1 && asked.mr_iov_limit <= kMaxSegments && asked.mr_cnt <= kMaxRegions &&
         (asked.max_ep_stx_ctx | asked.max_ep_srx_ctx | asked.auth_key_size) == 0;
}

template <class Attributes>
bool can_meet_queue(const Attributes& asked, std::uint64_t flags) {
  return subset(asked.caps, kCaps) && subset(asked.op_flags, flags) &&
         subset(asked.msg_order, FI_ORDER_SAS) && asked.comp_order == 0 && asked.size <= kQueueSize &&
         asked.iov_limit <= kMaxVectors;
}

template <class T>
T given_or(T given, T otherwise) {
  return given != T{} ? given : otherwise;
}

template <class T>
T* copy_of(const T* from, std::size_t size) {
  void* const copy = std::malloc(size);
  if (copy == nullptr) throw std::bad_alloc();
  return static_cast<T*>(std::memcpy(copy, from, size));
}

void set_address(void*& address, std::size_t& size, const UdpAddress& value) {
  const SocketAddress written = SocketAddress::of(value);
  address = copy_of(&written, size = written.size());
}

void describe_domain(fi_domain_attr& out, const fi_domain_attr& asked, std::uint64_t caps) {
  out.threading = given_or(asked.threading, FI_THREAD_DOMAIN);
  out.control_progress = given_or(asked.control_progress, FI_PROGRESS_AUTO);
  out.data_progress = given_or(asked.data_progress, FI_PROGRESS_AUTO);
  out.resource_mgmt = FI_RM_ENABLED;
  out.av_type = asked.av_type;
  // The provider's keys cannot be guessed, so it makes them if it may.
  out.mr_mode = (asked.mr_mode & kMrBasic) != 0
                    ? kMrBasic
                    : asked.mr_mode & (kMrScalable | ((caps & kMemoryCaps) != 0 ? FI_MR_PROV_KEY : 0));
  out.mr_key_size = out.cq_data_size = 8;
  out.cq_cnt = out.ep_cnt = out.tx_ctx_cnt = out.rx_ctx_cnt = out.cntr_cnt = kMaxEndpoints;
  out.max_ep_tx_ctx = out.max_ep_rx_ctx = 1;
  out.mr_iov_limit = kMaxSegments;
  out.mr_cnt = kMaxRegions;
  out.caps = kReach;
}

template <class Attributes>
void describe_queue(Attributes& out, const Attributes* asked, std::uint64_t caps) {
  out.caps = caps;
  out.op_flags = asked != nullptr ? asked->op_flags : 0;
  out.msg_order = FI_ORDER_SAS;
  out.size = kQueueSize;
  out.iov_limit = kMaxVectors;
}

// Later versions have longer structs, so these are filled field by field.
void describe(fi_info& out, const fi_info& hints, const Place& place) {
  std::uint64_t asked = hints.caps;
  if (hints.tx_attr != nullptr) asked |= hints.tx_attr->caps;
  if (hints.rx_attr != nullptr) asked |= hints.rx_attr->caps;
  out.caps = complete_caps(asked);
  out.addr_format = place.ip.is_v4() ? FI_SOCKADDR_IN : FI_SOCKADDR_IN6;
  describe_queue(*out.tx_attr, hints.tx_attr, out.caps & kTransmitCaps);
  describe_queue(*out.rx_attr, hints.rx_attr, out.caps & kReceiveCaps);
  out.tx_attr->inject_size = kInjectSize;
  out.tx_attr->rma_iov_limit = 1;

  fi_ep_attr& endpoint = *out.ep_attr;
  endpoint.type = FI_EP_RDM;
  endpoint.protocol = protocol();
  endpoint.protocol_version = 1;
  endpoint.max_msg_size = kMaxMessage;
  endpoint.mem_tag_format =
      given_or(hints.ep_attr != nullptr ? hints.ep_attr->mem_tag_format : 0, kTagFormat);
  endpoint.tx_ctx_cnt = endpoint.rx_ctx_cnt = 1;

  describe_domain(*out.domain_attr, hints.domain_attr != nullptr ? *hints.domain_attr : fi_domain_attr{},
                  out.caps);
  out.domain_attr->name = copy_of(place.name.c_str(), place.name.size() + 1);
  out.fabric_attr->name = copy_of("tagwire", sizeof "tagwire");
  out.fabric_attr->prov_version = provider().version;
}

// False if a name or an address is not one.
bool find_ends(const char* node, const char* service, std::uint64_t flags, const fi_info& hints, int family,
               std::optional<UdpAddress>& source, std::optional<UdpAddress>& destination) {
  source = SocketAddress::read(hints.src_addr, hints.src_addrlen);
  destination = SocketAddress::read(hints.dest_addr, hints.dest_addrlen);
  if (hints.dest_addr != nullptr && !destination) return false;
  if (node != nullptr || service != nullptr) {
    auto& named = (flags & FI_SOURCE) != 0 || node == nullptr ? source : destination;
    named = resolve(node, service, family, (flags & FI_NUMERICHOST) != 0);
    if (!named) return false;
  }
  return hints.src_addr == nullptr || source.has_value();
}

}  // namespace

std::uint64_t complete_caps(std::uint64_t asked) {
  std::uint64_t caps = asked | kReach;
  if ((asked & FI_TAGWIRE_TAGGED_RMA) != 0) caps |= FI_RMA;
  if (subset(asked, kReach)) return kStandardCaps;
  if ((caps & (kMessageCaps | kMemoryCaps)) == 0) caps |= kMessageCaps | kMemoryCaps;
  if ((caps & kMessageCaps) != 0 && (caps & kMessageDirections) == 0) caps |= kMessageDirections;
  if ((caps & kMemoryCaps) != 0 && (caps & kMemoryDirections) == 0) caps |= kMemoryDirections;
  return caps;
}

bool can_meet(const fi_info& info) {
  const fi_tx_attr* const transmit = info.tx_attr;
  return subset(info.caps, kCaps) && family_of_format(info.addr_format).has_value() &&
         (info.ep_attr == nullptr || can_meet(*info.ep_attr)) &&
         (info.domain_attr == nullptr || can_meet(*info.domain_attr)) &&
         (info.rx_attr == nullptr || can_meet_queue(*info.rx_attr, kReceiveFlags)) &&
         (transmit == nullptr || (can_meet_queue(*transmit, kTransmitFlags) &&
                                  transmit->inject_size <= kInjectSize && transmit->rma_iov_limit <= 1));
}

int get_info(std::uint32_t version, const char* node, const char* service, std::uint64_t flags,
             const fi_info* hints, fi_info** out) {
  const fi_info none{};
  const fi_info& asked = hints != nullptr ? *hints : none;
  const char* const fabric = asked.fabric_attr != nullptr ? asked.fabric_attr->name : nullptr;
  Wishes wishes{.family = family_of_format(asked.addr_format).value_or(AF_UNSPEC),
                .name = asked.domain_attr != nullptr ? asked.domain_attr->name : nullptr};
  std::optional<UdpAddress> source;
  std::optional<UdpAddress> destination;
  if (version < FI_VERSION(1, 5) || !can_meet(asked) ||
      (fabric != nullptr && std::string_view(fabric) != "tagwire") ||
      !find_ends(node, service, flags, asked, wishes.family, source, destination))
    return -FI_ENODATA;
  if (source) wishes.source = source->ip;
  if (destination) {
    wishes.towards = destination->ip;
    if (wishes.family != AF_UNSPEC && wishes.family != family_of(destination->ip)) return -FI_ENODATA;
    wishes.family = family_of(destination->ip);
  }

  std::unique_ptr<fi_info, void (*)(fi_info*)> list(nullptr, fi_freeinfo);
  std::vector<Place> places = find_places(wishes);
  std::ranges::reverse(places);
  for (const Place& place : places) {
    fi_info* const info = fi_allocinfo();
    if (info == nullptr) return -FI_ENOMEM;
    info->next = list.release();
    list.reset(info);
    describe(*info, asked, place);
    set_address(info->src_addr, info->src_addrlen, {place.ip, source.value_or(UdpAddress{}).port});
    if (destination) set_address(info->dest_addr, info->dest_addrlen, *destination);
  }
  *out = list.release();
  return *out != nullptr ? 0 : -FI_ENODATA;
}

}  // namespace tagwire::fabric
