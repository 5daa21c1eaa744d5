// Enters a host under each of its addresses.
#include "engine/transport/address_book.hpp"

namespace tagwire::transport {

AddressBook::AddressBook(std::size_t capacity, const crypto::Entropy& entropy)
    : salt_(crypto::random_secret(entropy)),
      index_(capacity, crypto::random_number(entropy)),
      pool_(capacity) {}

std::uint64_t AddressBook::key_of(const Ip& ip) const {
  return crypto::short_hash(salt_, std::as_bytes(std::span(&ip, 1)));
}

void AddressBook::learn(const UdpAddress& name, std::uint64_t key_hash, const wire::Addresses& addresses) {
  for (const Ip& ip : addresses.all) {
    // A peer cannot take over what another has announced.
    const Entry* const old = ip ? index_.find(key_of(ip), name.port) : nullptr;
    if (ip && (old == nullptr || old->key_hash == key_hash || old->name == name.ip))
      enter({ip, name.port}, name.ip, key_hash, addresses);
  }
  enter(name, name.ip, key_hash, addresses);
}

void AddressBook::add_alias(const Ip& first, const Ip& other) {
  const Entry* const known = other ? index_.find(key_of(first), 0) : nullptr;
  wire::Addresses others = known != nullptr ? known->addresses : wire::Addresses();
  if (auto* const free = std::ranges::find(others.all, Ip());
      free != others.all.end() && !other.is_multicast())
    *free = other;
  enter({first, 0}, first, 0, others);
}

void AddressBook::enter(const UdpAddress& at, const Ip& name, std::uint64_t key_hash,
                        const wire::Addresses& addresses) {
  Entry* entry = index_.find(key_of(at.ip), at.port);
  if (entry == nullptr) entry = pool_.create();
  if (entry == nullptr && by_age_.empty()) return;
  if (entry == nullptr) entry = &by_age_.front();
  index_.erase(*entry);
  index_.insert(*entry, key_of(at.ip), at.port);
  unlist<Entry>(*entry);
  by_age_.push_back(*entry);
  entry->at = at;
  entry->name = name;
  entry->key_hash = key_hash;
  entry->addresses = addresses;
}

const AddressBook::Entry* AddressBook::find(const UdpAddress& address) const {
  if (by_age_.empty()) return nullptr;
  const Entry* const entry = index_.find(key_of(address.ip), address.port);
  return entry != nullptr ? entry : index_.find(key_of(address.ip), 0);
}

void AddressBook::save(base::Archive& to) const {
  for (const Entry& entry : by_age_) {
    to.next();
    to.put(entry.at, entry.name, entry.key_hash, entry.addresses);
  }
  to.end();
}

void AddressBook::restore(base::Archive& from) {
  for (Entry entry; from.more(); enter(entry.at, entry.name, entry.key_hash, entry.addresses))
    from.take(entry.at, entry.name, entry.key_hash, entry.addresses);
}

}  // namespace tagwire::transport
