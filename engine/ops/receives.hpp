// The records of posted receives, from their acceptance to their completion.
#pragma once

#include "engine/ops/context.hpp"
#include "matching/posted_queue.hpp"

namespace tagwire::ops {

struct Incoming;

// A buffer for one message, or for `many`. Such a buffer never holds a message itself: each one gets a
// *part*, which is a plain receive on the next free bytes.
struct Receive : matching::Posted, ChannelMember, Hook<Receive> {
  // A receive that has named a key reports its sender with that key.
  [[nodiscard]] Peer name_for(const Peer& sender) const {
    return pinned_key != 0 ? Peer(peer.address(), sender.identity()) : sender;
  }

  Memory memory;
  Incoming* message = nullptr;  // matched, and still arriving
  Receive* whole = nullptr;     // of a part
  std::uint64_t offset = 0;     // of a part; of `many`, how much is used
  std::uint64_t context = 0;
  Peer peer;
  transport::PeerHandle from;  // null for any
  Tag tag{};
  bool untagged = false;

  bool many = false;
  bool sealed = false;  // it takes no more, and is released when its last part ends
  Status ending = Status::ok;
  std::uint64_t min_free = 0;
  List<Receive, Receive> parts;  // under way
};

// It does no matching, which is left to its caller.
class Receives {
 public:
  explicit Receives(Context& context) : context_(context), pool_(context.limits.operations) {}

  // Null if there is no room, so that the caller must try again.
  Receive* accept(const WorkRequest& request);
  // A blank one, for a handover. Null if there is no room.
  Receive* create() { return pool_.create(); }
  [[nodiscard]] Operation operation_of(Receive& receive) const {
    return Operation(make_handle(Holder::inbox, pool_.handle_of(receive)));
  }
  [[nodiscard]] Receive* find(std::uint64_t slot) const { return pool_.find(slot); }
  template <class Visit>
  void for_each(Visit visit) {
    pool_.for_each(visit);
  }

  // The part for a message of this length. Null if it does not fit, or there is no room for a completion.
  // A message that no buffer of this size could hold is truncated, or it would release one after another.
  Receive* carve(Receive& whole, std::uint64_t length);
  [[nodiscard]] static bool full(const Receive& whole) {
    return whole.memory.size() - whole.offset < std::max<std::uint64_t>(whole.min_free, 1);
  }
  // It must have left the matcher.
  void seal(Receive& whole, Status status);

  void deliver(Receive& receive, const wire::Head& head, const Peer& from);
  void fail(Receive& receive, Status status, Effect effect);

 private:
  Receive& create(const Memory& memory, std::uint64_t context);
  void erase(Receive& receive);
  void release_if_done(Receive& whole);

  Context& context_;
  base::Pool<Receive> pool_;
};

}  // namespace tagwire::ops
