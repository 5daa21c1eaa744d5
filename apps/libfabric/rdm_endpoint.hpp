// The provider's reliable datagram endpoint (`fid_ep`), which wraps one Tagwire endpoint.
#pragma once

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>

#include "apps/libfabric/address_vector.hpp"
#include "apps/libfabric/reporter.hpp"
#include "apps/libfabric/uncommitted.hpp"

namespace tagwire::fabric {

// It holds what is bound to the endpoint, and the records of its operations. The transfer calls are in
// messages.cpp, rma.cpp, atomics.cpp and targets.cpp, and all post through this class.
class RdmEndpoint : public fid_ep {
 public:
  RdmEndpoint(Domain& owner, const fi_info& info, void* context);
  ~RdmEndpoint();
  // Ends the engine's part for good. The object stays, for threads that may still use it.
  void shut_down();
  int bind(struct fid* other, std::uint64_t flags);
  int control(int command, void* argument);
  int open_ops(const char* name, std::uint64_t flags, void** out, void* context);

  // All below is for the holder of the domain's lock.
  Endpoint& engine() { return *engine_; }
  [[nodiscard]] bool enabled() const { return enabled_; }
  [[nodiscard]] Peer peer_at(fi_addr_t index) const { return addresses_->peer_at(index); }
  void progress();
  // True once after a crash of the daemon that has failed no receive. Messages that waited for one are gone.
  bool take_loss() { return std::exchange(loss_untold_, false); }

  // `flags` are those of its entry.
  Posting& begin(void* context, std::uint64_t flags, bool reports) {
    return postings_.take() = {.context = context, .flags = flags, .reports = reports};
  }
  Posting::Copy& room_for(Posting& posting) { return *(posting.copy = &copies_.take()); }
  // Gives an injected operation its own copy. Null if it is too long.
  std::optional<ConstBuffers> copy_for(Posting& posting, const Segments<const std::byte>& data);
  // What its call returns.
  ssize_t conclude(Posting& posting, const Operation& operation) {
    posting.operation = operation;
    return operation ? 0 : refuse(posting, operation.status());
  }
  ssize_t refuse(Posting& posting, Status status);
  // The same for what goes out. `call_flags` say whether the program may count on a completion, and so is
  // sure to poll.
  ssize_t conclude_transmit(Posting& posting, const Operation& operation, std::uint64_t call_flags);
  // Call before anything that goes out. It commits earlier writes if this one is to vouch for them.
  Status prepare_fence(Posting& posting, const Peer& peer, std::uint64_t call_flags) {
    return (call_flags & FI_FENCE) == 0 ? Status::ok : prepare_fenced(posting, peer, call_flags);
  }
  // Call after a write to a region that is not persistent by itself.
  void note_uncommitted(const Peer& peer, Key key, Range range);

  const Bound<Domain> domain;
  const std::uint64_t caps;
  std::uint64_t transmit_flags;
  std::uint64_t receive_flags;
  std::size_t min_free = 64;
  std::set<Address>
      sent_unmatched;  // with FI_FENCE: peers that have had a send whose match nobody will hear of
  Reporter reporter;
  std::map<void*, Message> claims;  // by context
  std::vector<Observer*> observers;

 private:
  int enable();
  ssize_t cancel(void* context);
  bool fail_receives_from(const Completion& done);
  int get_option(int level, int name, void* value, std::size_t* size);
  int set_option(int level, int name, const void* value, std::size_t size);
  int set_name(void* address, std::size_t size);
  int get_name(void* address, std::size_t* size);
  int change_flags(int command, std::uint64_t& flags);
  Status prepare_fenced(Posting& posting, const Peer& peer, std::uint64_t call_flags);
  void dispatch(Completion& done);
  void on_daemon(Status news);
  void end(Posting& posting);

  Bound<AddressVector> addresses_;
  Bound<EventQueue> events_;
  bool enabled_ = false;
  bool receive_failed_ = false;  // with the daemon
  bool loss_untold_ = false;
  std::optional<std::chrono::steady_clock::time_point> daemon_due_;  // while it is away
  Recycler<Posting> postings_;
  Recycler<Posting::Copy> copies_;
  Uncommitted uncommitted_;
  unsigned unpolled_ = 0;  // transmissions since the last poll
  unsigned earlier_unpolled_ = 0;
  std::array<Completion, 256> batch_;
  std::optional<Endpoint> engine_;  // last, so that it lets go of the copies first
};

fi_ops_msg& message_table();
fi_ops_tagged& tagged_table();
fi_ops_rma& rma_table();
fi_ops_atomic& atomic_table();
fi_tagwire_ops& target_table();

// Runs a transfer call under the lock.
template <class Call>
ssize_t transfer(fid_ep* handle, Call call) {
  return guarded([&]() -> ssize_t {
    auto& endpoint = object_of<RdmEndpoint>(handle);
    const auto held = endpoint.domain->lock();
    return endpoint.enabled() ? call(endpoint) : -FI_EOPBADSTATE;
  });
}

// Among a call's flags: it is one of those that have no entry unless they fail. No transfer has a use for
// this bit.
inline constexpr std::uint64_t kSilent = FI_AFFINITY;
inline std::uint64_t transmit_flags_of(fid_ep* handle) {
  return object_of<RdmEndpoint>(handle).transmit_flags;
}
inline std::uint64_t inject_flags_of(fid_ep* handle) {
  return transmit_flags_of(handle) | FI_INJECT | kSilent;
}
inline std::optional<std::uint64_t> data_if(std::uint64_t flags, std::uint64_t data) {
  return (flags & FI_REMOTE_CQ_DATA) != 0 ? std::optional(data) : std::nullopt;
}
inline iovec one_vector(const void* buffer, std::size_t size) { return {const_cast<void*>(buffer), size}; }

}  // namespace tagwire::fabric
