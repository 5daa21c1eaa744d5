// The calls of fi_ext_tagwire.h.
#include "apps/libfabric/rdm_endpoint.hpp"

namespace tagwire::fabric {
namespace {

ssize_t expose(fid_ep* handle, fi_tagwire_target* target, std::uint64_t flags) {
  return transfer(handle, [&](RdmEndpoint& endpoint) -> ssize_t {
    if ((flags & ~(FI_COMPLETION | FI_COMMIT_COMPLETE | FI_TAGWIRE_OWN_TAG)) != 0) return -FI_EBADFLAGS;
    if (target->iov_count > kMaxSegments ||
        (target->access & ~(FI_REMOTE_READ | FI_REMOTE_WRITE | FI_ATOMIC)) != 0)
      return -FI_EINVAL;
    const auto allowed = [&](std::uint64_t flag, Access access) {
      return (target->access & flag) != 0 ? access : Access{};
    };
    const Segments<std::byte> segments({target->iov, target->iov_count});
    Posting& posting = endpoint.begin(target->context, 0, endpoint.reporter.receive.reports(flags));
    posting.buffer = segments.list()[0].data();
    posting.size = segments.list()[0].size();
    TargetOptions options{.peer = target->peer == FI_ADDR_UNSPEC ? kAnyPeer : endpoint.peer_at(target->peer),
                          .access = allowed(FI_REMOTE_READ, Access::read) |
                                    allowed(FI_REMOTE_WRITE, Access::write) |
                                    allowed(FI_ATOMIC, Access::atomic),
                          .level = (flags & FI_COMMIT_COMPLETE) != 0 ? Level::persistent : Level::visible,
                          .context = posting.id()};
    if (target->timeout_ms != 0) options.timeout = std::chrono::milliseconds(target->timeout_ms);
    if ((flags & FI_TAGWIRE_OWN_TAG) != 0) options.tag = Tag{target->tag};
    const Target exposed = endpoint.engine().expose(segments.list(), options);
    if (exposed) target->tag = static_cast<std::uint64_t>(exposed.tag());
    return endpoint.conclude(posting, exposed);
  });
}

ssize_t finish(fid_ep* handle, fi_addr_t peer, std::uint64_t tag, std::uint32_t code, std::uint64_t flags,
               void* context) {
  return transfer(handle, [&](RdmEndpoint& endpoint) -> ssize_t {
    if ((flags & ~(FI_COMPLETION | FI_FENCE | FI_TAGWIRE_WAIT)) != 0) return -FI_EBADFLAGS;
    Posting& posting = endpoint.begin(context, FI_TAGGED | FI_RMA, endpoint.reporter.transmit.reports(flags));
    const FinishOptions options{(flags & FI_TAGWIRE_WAIT) != 0, (flags & FI_FENCE) != 0, posting.id()};
    return endpoint.conclude_transmit(
        posting, endpoint.engine().finish(endpoint.peer_at(peer), Tag{tag}, code, options), flags);
  });
}

}  // namespace

fi_tagwire_ops& target_table() {
  static fi_tagwire_ops table{sizeof table, expose, finish};
  return table;
}

}  // namespace tagwire::fabric
