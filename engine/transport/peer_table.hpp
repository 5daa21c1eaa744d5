// An endpoint's peers: one entry for each that anything refers to, such as a session or a receive.
#pragma once

#include <boost/smart_ptr/intrusive_ptr.hpp>

#include "engine/base/host.hpp"
#include "engine/base/index.hpp"
#include "engine/base/pool.hpp"
#include "engine/crypto/secret.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::transport {

class PeerTable;
class Session;
struct Attempt;

// What the layer above keeps with a peer.
struct Attachment {};

// A peer is whoever answers at one address. It stays the same peer when its session moves to another.
struct PeerEntry : base::Indexed<PeerEntry> {
  enum class Introduction : std::uint8_t { not_made, on_its_way, made };

  Address name;  // in completions, as base/host.hpp describes
  Attachment* attachment = nullptr;
  Session* session = nullptr;  // the open one
  Attempt* attempt = nullptr;  // at a handshake
  std::uint32_t holds = 0;
  Introduction introduction{};
  bool resumes = false;  // the next session is to continue the latest
  struct Latest {
    wire::SessionId id{};  // this side's
    std::uint64_t identity = 0;
    // Of its first path, as it ended.
    Ip local;
    bool reached_dial = false;
  } latest;
  PeerTable* table = nullptr;
  // Where a handshake goes. The local address is set only for a peer that has dialled a second one of ours.
  AddressPair dial;
};

// An entry lasts for as long as a handle refers to it.
using PeerHandle = boost::intrusive_ptr<PeerEntry>;

class PeerTable {
 public:
  // It is quick for up to `usual` peers.
  PeerTable(std::size_t capacity, std::size_t usual, const crypto::Entropy& entropy);

  // The quick way to an IPv4 peer. It finds no other.
  [[nodiscard]] PeerEntry* find(Address ipv4) const { return by_dial_.find(pack(ipv4)); }
  [[nodiscard]] PeerEntry* find(const AddressPair& dial) const { return by_dial_.find(key_of(dial)); }
  // Makes the entry if it is new. Null if there is no room.
  PeerHandle hold(const AddressPair& dial);
  void erase(PeerEntry& peer);

  // Call it for the address of each completion that has a handle. It marks the first as an introduction, and
  // keeps the entry until `take_introduction`.
  tw_address introduce(tw_address address);
  base::Host take_introduction(tw_address address);

 private:
  [[nodiscard]] std::uint64_t key_of(const AddressPair& dial) const;

  crypto::Secret salt_;
  base::CachedIndex<PeerEntry, PeerEntry> by_dial_;
  base::Pool<PeerEntry> pool_;
};

inline void intrusive_ptr_add_ref(PeerEntry* peer) { ++peer->holds; }
inline void intrusive_ptr_release(PeerEntry* peer) {
  if (--peer->holds == 0) peer->table->erase(*peer);
}

}  // namespace tagwire::transport
