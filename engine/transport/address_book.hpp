// Remembers the other addresses of hosts, for the time when a handshake with their first goes unanswered.
#pragma once

#include "engine/base/archive.hpp"
#include "engine/base/index.hpp"
#include "engine/base/pool.hpp"
#include "engine/crypto/secret.hpp"
#include "engine/wire/frames.hpp"

namespace tagwire::transport {

// It outlasts sessions. When it is full, it forgets the address that it has learned of longest ago.
class AddressBook {
 public:
  struct Entry : base::Indexed<Entry>, Hook<Entry> {
    UdpAddress at;
    Ip name;                     // the address that the peer goes by
    std::uint64_t key_hash = 0;  // of the peer that has announced them, or 0 if a host name has them
    wire::Addresses addresses;
  };

  AddressBook(std::size_t capacity, const crypto::Entropy& entropy);

  void learn(const UdpAddress& name, std::uint64_t key_hash, const wire::Addresses& addresses);
  // A host name has `other` besides `first`. With none, it has no others any more.
  void add_alias(const Ip& first, const Ip& other);
  // By any of a peer's addresses, or else by the first of a host name. Null if there is none.
  [[nodiscard]] const Entry* find(const UdpAddress& address) const;

  void save(base::Archive& to) const;
  void restore(base::Archive& from);

 private:
  [[nodiscard]] std::uint64_t key_of(const Ip& ip) const;
  void enter(const UdpAddress& at, const Ip& name, std::uint64_t key_hash, const wire::Addresses& addresses);

  crypto::Secret salt_;
  base::Index<Entry, Entry> index_;
  List<Entry, Entry> by_age_;
  base::Pool<Entry> pool_;
};

}  // namespace tagwire::transport
