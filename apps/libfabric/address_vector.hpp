// The provider's address vector (`fid_av`), which maps `fi_addr_t` values to peers.
#pragma once

#include <set>
#include <unordered_map>

#include "apps/libfabric/domain.hpp"

namespace tagwire::fabric {

// A table, which serves as a map too.
class AddressVector : public fid_av {
 public:
  AddressVector(Domain& owner, int context_bits, void* context);

  // One that is not there gives a peer that every call refuses.
  [[nodiscard]] Peer peer_at(fi_addr_t index) const {
    return (index & mask_) < addresses_.size() ? Peer(addresses_[index & mask_]) : Peer();
  }
  [[nodiscard]] fi_addr_t index_of(Address address) const {
    const auto found = indexes_.find(key_of(address));
    return found != indexes_.end() ? found->second : FI_ADDR_NOTAVAIL;
  }

  Users users;
  const Bound<Domain> domain;

 private:
  static std::uint64_t key_of(Address address) { return (std::uint64_t{address.ip} << 16) | address.port; }
  template <class AddressAt>
  int insert_each(std::size_t count, AddressAt address_at, fi_addr_t* out, std::uint64_t flags,
                  void* context);
  int insert(const void* addresses, std::size_t count, fi_addr_t* out, std::uint64_t flags, void* context);
  int insert_named(const char* node, const char* service, fi_addr_t* out, std::uint64_t flags, void* context);
  int insert_range(const char* node, std::size_t nodes, const char* service, std::size_t services,
                   fi_addr_t* out, std::uint64_t flags, void* context);
  int remove(fi_addr_t* indexes, std::size_t count, std::uint64_t flags);
  int look_up(fi_addr_t index, void* address, std::size_t* size);

  std::uint64_t mask_;
  std::vector<Address> addresses_;
  std::set<fi_addr_t> free_;
  std::unordered_multimap<std::uint64_t, fi_addr_t> indexes_;
};

}  // namespace tagwire::fabric
