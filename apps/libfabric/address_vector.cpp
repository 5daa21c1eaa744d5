// Inserts, removes and looks up peers' addresses, singly, by name or as a range.
#include "apps/libfabric/address_vector.hpp"

#include <cstdio>

#include "apps/libfabric/socket_address.hpp"

namespace tagwire::fabric {
namespace {

const char* address_text(fid_av* /*vector*/, const void* address, char* buffer, std::size_t* size) {
  const UdpAddress own = SocketAddress::read(address, sizeof(sockaddr_in6)).value_or(UdpAddress{Ip::v4(0)});
  *size = 1 + std::snprintf(buffer, *size, "fi_sockaddr_in%s://%s", own.ip.is_v4() ? "" : "6",
                            own.to_string().c_str());
  return buffer;
}

// The host that many after an address, or after a name that ends in a number.
std::string later_host(const std::string& first, std::size_t step) {
  if (const auto numeric = resolve(first.c_str(), nullptr, AF_UNSPEC, /*numeric=*/true)) {
    Ip::Octets octets = numeric->ip.octets();
    for (std::size_t at = octets.size(), carry = step; at-- > 12; carry >>= 8)
      octets[at] = static_cast<std::uint8_t>(carry += octets[at]);
    return Ip(octets).to_string();
  }
  const std::size_t digits = first.find_last_not_of("0123456789") + 1;
  if (step == 0 || digits == first.size()) return step == 0 ? first : "";
  const std::string number = std::to_string(std::stoull(first.substr(digits)) + step);
  return first.substr(0, digits) +
         std::string(std::max(first.size() - digits, number.size()) - number.size(), '0') + number;
}

}  // namespace

AddressVector::AddressVector(Domain& owner, int context_bits, void* context)
    : fid_av{make_fid<AddressVector>(FI_CLASS_AV, context), nullptr},
      domain(owner),
      mask_(~std::uint64_t{0} >> context_bits) {
  static fi_ops_av table{sizeof table,
                         Method<&AddressVector::insert>::call,
                         Method<&AddressVector::insert_named>::call,
                         Method<&AddressVector::insert_range>::call,
                         Method<&AddressVector::remove>::call,
                         Method<&AddressVector::look_up>::call,
                         address_text,
                         kUnsupported};
  ops = &table;
}

template <class AddressAt>
int AddressVector::insert_each(std::size_t count, AddressAt address_at, fi_addr_t* out, std::uint64_t flags,
                               void* context) {
  if ((flags & ~(FI_MORE | FI_SYNC_ERR)) != 0) return -FI_EBADFLAGS;
  int inserted = 0;
  for (std::size_t each = 0; each < count; ++each) {
    const UdpAddress given = address_at(each).value_or(UdpAddress{});
    const bool valid = given.ip && given.ip != Ip::v4(INADDR_BROADCAST) && given.port != 0;
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    if (valid) {
      const Address address = to_address(given);
      const auto held = domain->lock();
      index = free_.empty() ? addresses_.size() : free_.extract(free_.begin()).value();
      (index < addresses_.size() ? addresses_[index] : addresses_.emplace_back()) = address;
      indexes_.emplace(key_of(address), index);
      ++inserted;
    }
    if (out != nullptr) out[each] = index;
    if ((flags & FI_SYNC_ERR) != 0) static_cast<int*>(context)[each] = valid ? 0 : FI_EADDRNOTAVAIL;
  }
  return inserted;
}

int AddressVector::insert(const void* addresses, std::size_t count, fi_addr_t* out, std::uint64_t flags,
                          void* context) {
  const std::size_t size = domain->family == AF_INET ? sizeof(sockaddr_in) : sizeof(sockaddr_in6);
  const auto address_at = [&](std::size_t each) {
    return SocketAddress::read(static_cast<const char*>(addresses) + (each * size), size);
  };
  return insert_each(count, address_at, out, flags, context);
}

int AddressVector::insert_named(const char* node, const char* service, fi_addr_t* out, std::uint64_t flags,
                                void* context) {
  return insert_range(node, 1, service, 1, out, flags, context);
}

int AddressVector::insert_range(const char* node, std::size_t nodes, const char* service,
                                std::size_t services, fi_addr_t* out, std::uint64_t flags, void* context) {
  if (node == nullptr) return -FI_EINVAL;
  const auto address_at = [&](std::size_t each) {
    auto address =
        resolve(each < services ? node : later_host(node, each / services).c_str(), service, domain->family,
                /*numeric=*/false);
    if (!address || address->port + (each % services) > 0xffff) return std::optional<UdpAddress>();
    address->port = static_cast<std::uint16_t>(address->port + (each % services));
    return address;
  };
  return insert_each(nodes * services, address_at, out, flags, context);
}

int AddressVector::remove(fi_addr_t* indexes, std::size_t count, std::uint64_t flags) {
  if (flags != 0) return -FI_EBADFLAGS;
  const auto held = domain->lock();
  for (const fi_addr_t given : std::span(indexes, count)) {
    if (peer_at(given).address().port == 0) return -FI_EINVAL;
    const fi_addr_t index = given & mask_;
    addresses_[index].release();
    const auto [first, last] = indexes_.equal_range(key_of(std::exchange(addresses_[index], {})));
    indexes_.erase(std::find_if(first, last, [index](const auto& each) { return each.second == index; }));
    free_.insert(index);
  }
  return 0;
}

int AddressVector::look_up(fi_addr_t index, void* address, std::size_t* size) {
  const auto held = domain->lock();
  if (peer_at(index).address().port == 0) return -FI_EINVAL;
  const auto found = SocketAddress::of(from_address(peer_at(index).address()));
  copy_out(&found, found.size(), address, *size);
  return 0;
}

}  // namespace tagwire::fabric
