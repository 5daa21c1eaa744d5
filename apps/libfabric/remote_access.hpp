// What reads, writes and atomics have in common.
#pragma once

#include "apps/libfabric/rdm_endpoint.hpp"

namespace tagwire::fabric {

struct RemoteAccess {
  fi_addr_t peer;
  std::uint64_t offset;
  std::uint64_t key;  // or with FI_TAGGED, the tag
  std::uint64_t data;
  void* context;
  std::uint64_t flags;
};

// `post(posting, peer, place, options)` makes the engine's call, with a `Tag` or a `Key` as the place.
// `written` is how many bytes of the peer's it may change.
template <class Post>
ssize_t access_remotely(RdmEndpoint& endpoint, const RemoteAccess& call, std::uint64_t entry_flags,
                        std::optional<std::size_t> written, Post post) {
  const auto has = [&](std::uint64_t flag) { return (call.flags & flag) != 0; };
  const Peer peer = endpoint.peer_at(call.peer);
  Posting& posting = endpoint.begin(call.context, entry_flags | (call.flags & FI_TAGGED),
                                    !has(kSilent) && endpoint.reporter.transmit.reports(call.flags));
  if (const Status status = endpoint.prepare_fence(posting, peer, call.flags); status != Status::ok)
    return endpoint.refuse(posting, status);
  // A weaker level would be no sooner, and could hide a refusal.
  const bool persistent = has(FI_COMMIT_COMPLETE) && (written || has(FI_TAGGED));
  const RmaOptions options{.offset = call.offset,
                           .level = persistent ? Level::persistent : Level::visible,
                           .more = has(FI_TAGWIRE_KEEP),
                           .wait = has(FI_TAGWIRE_WAIT),
                           .fence = has(FI_FENCE),
                           .immediate = data_if(call.flags, call.data),
                           .context = posting.id()};
  const Operation operation = has(FI_TAGGED) ? post(posting, peer, Tag{call.key}, options)
                                             : post(posting, peer, Key{call.key}, options);
  if (operation && written && !persistent && !has(FI_TAGGED))
    endpoint.note_uncommitted(peer, Key{call.key}, {call.offset, *written});
  return endpoint.conclude_transmit(posting, operation, call.flags);
}

}  // namespace tagwire::fabric
