// Finds, makes and names the entries of an endpoint's peers.
#include "engine/transport/peer_table.hpp"

namespace tagwire::transport {
namespace {

using Introduction = PeerEntry::Introduction;

bool is_ipv4(const AddressPair& dial) { return base::is_ipv4(base::Host{dial.remote.ip, dial.local}); }

}  // namespace

PeerTable::PeerTable(std::size_t capacity, std::size_t usual, const crypto::Entropy& entropy)
    : salt_(crypto::random_secret(entropy)),
      by_dial_(usual, crypto::random_number(entropy)),
      pool_(std::min<std::size_t>(capacity, base::kMaxHandles)) {}

// Any other than an IPv4 address goes by a hash, which a peer cannot work out and so cannot make collide.
[[gnu::noinline]] std::uint64_t PeerTable::key_of(const AddressPair& dial) const {
  if (is_ipv4(dial)) return pack({dial.remote.ip.to_v4(), dial.remote.port});
  const std::array fields{dial.remote.ip, dial.local, Ip::v4(dial.remote.port)};
  return crypto::short_hash(salt_, std::as_bytes(std::span(fields))) | (std::uint64_t{1} << 63);
}

[[gnu::noinline]] PeerHandle PeerTable::hold(const AddressPair& dial) {
  const std::uint64_t key = key_of(dial);
  if (PeerEntry* const known = by_dial_.find(key)) return known;
  PeerEntry* const peer = pool_.create();
  if (peer == nullptr) return nullptr;
  peer->name = {is_ipv4(dial) ? dial.remote.ip.to_v4() : base::kFirstHandle | pool_.index_of(*peer),
                dial.remote.port};
  peer->table = this;
  peer->dial = dial;
  by_dial_.insert(*peer, key);
  return peer;
}

[[gnu::noinline]] void PeerTable::erase(PeerEntry& peer) {
  by_dial_.erase(peer);
  pool_.destroy(peer);
}

// A caller can make up an address that looks like a handle, and have it repeated. That harms only its own
// names.
[[gnu::noinline]] tw_address PeerTable::introduce(tw_address address) {
  PeerEntry* const peer = pool_.at(base::handle_in(address));
  if (peer == nullptr || peer->introduction != Introduction::not_made) return address;
  peer->introduction = Introduction::on_its_way;
  intrusive_ptr_add_ref(peer);
  return address | TW_ADDRESS_IPV4(base::kIntroduction, 0);
}

base::Host PeerTable::take_introduction(tw_address address) {
  PeerEntry* const peer = pool_.at(base::handle_in(address));
  if (peer == nullptr || peer->introduction != Introduction::on_its_way) return {};
  peer->introduction = Introduction::made;
  const PeerHandle held(peer, /*add_ref=*/false);
  return {peer->dial.remote.ip, peer->dial.local};
}

}  // namespace tagwire::transport
