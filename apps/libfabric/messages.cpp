// FI_MSG and FI_TAGGED.
#include <rdma/fi_tagged.h>

#include "apps/libfabric/rdm_endpoint.hpp"

namespace tagwire::fabric {
namespace {

// Both kinds take the tagged form here.
using Call = fi_msg_tagged;

template <bool Tagged>
constexpr std::uint64_t kKind = Tagged ? FI_TAGGED : FI_MSG;

// The engine has a message that is `received` in its receive's buffer, or else kept for one, which is
// FI_DELIVERY_COMPLETE.
Level level_of_send(std::uint64_t flags) {
  if ((flags & FI_MATCH_COMPLETE) != 0) return Level::visible;
  const bool weak = (flags & (FI_INJECT_COMPLETE | kSilent)) == FI_INJECT_COMPLETE &&
                    (flags & (FI_TRANSMIT_COMPLETE | FI_DELIVERY_COMPLETE | FI_FENCE)) == 0;
  return weak ? Level::reusable : Level::received;
}

template <bool Tagged>
ssize_t send(fid_ep* handle, const Call& call, std::uint64_t flags) {
  return transfer(handle, [&](RdmEndpoint& endpoint) -> ssize_t {
    if (call.iov_count > kMaxSegments) return -FI_EINVAL;
    const Segments<const std::byte> segments({call.msg_iov, call.iov_count});
    const Peer peer = endpoint.peer_at(call.addr);
    Posting& posting = endpoint.begin(call.context, kKind<Tagged> | FI_SEND,
                                      (flags & kSilent) == 0 && endpoint.reporter.transmit.reports(flags));
    posting.injected = (flags & kSilent) != 0;
    const auto data = (flags & FI_INJECT) != 0 ? endpoint.copy_for(posting, segments) : segments.list();
    if (!data) return endpoint.refuse(posting, Status::invalid_argument);
    if (const Status status = endpoint.prepare_fence(posting, peer, flags); status != Status::ok)
      return endpoint.refuse(posting, status);
    const SendOptions options{level_of_send(flags), (flags & FI_FENCE) != 0, (flags & kSilent) != 0,
                              data_if(flags, call.data), posting.id()};
    if ((endpoint.caps & FI_FENCE) != 0 && options.level != Level::visible)
      endpoint.sent_unmatched.insert(peer.address());
    return endpoint.conclude_transmit(posting,
                                      Tagged ? endpoint.engine().send(peer, Tag{call.tag}, *data, options)
                                             : endpoint.engine().send(peer, *data, options),
                                      flags);
  });
}

// A message itself is never persistent. As a default of the endpoint's, that level is meant for its writes.
template <bool Tagged>
ssize_t send_with_flags(fid_ep* handle, const Call& call, std::uint64_t flags) {
  return (flags & (FI_COMMIT_COMPLETE | FI_FENCE)) == FI_COMMIT_COMPLETE
             ? -FI_EOPNOTSUPP
             : send<Tagged>(handle, call, flags & ~kSilent);
}

Peer source_of(const RdmEndpoint& endpoint, fi_addr_t index) {
  return (endpoint.caps & FI_DIRECTED_RECV) == 0 || index == FI_ADDR_UNSPEC ? kAnyPeer
                                                                            : endpoint.peer_at(index);
}

ssize_t peek(RdmEndpoint& endpoint, const Call& call, std::uint64_t flags) {
  endpoint.progress();
  if (endpoint.reporter.full()) return -FI_EAGAIN;
  if ((flags & FI_CLAIM) != 0 && endpoint.claims.contains(call.context)) return -FI_EINVAL;
  const ReceiveOptions options{source_of(endpoint, call.addr), call.ignore};
  const auto found = (flags & (FI_CLAIM | FI_DISCARD)) != 0 ? endpoint.engine().claim(Tag{call.tag}, options)
                                                            : endpoint.engine().peek(Tag{call.tag}, options);
  if (found && (flags & FI_DISCARD) != 0) {
    endpoint.engine().discard(*found);
  } else if (found && (flags & FI_CLAIM) != 0) {
    endpoint.claims.emplace(call.context, *found);
  }
  endpoint.reporter.report_peek(call.context, found, flags);
  return 0;
}

ssize_t take_claimed(RdmEndpoint& endpoint, Posting& posting, Buffers buffers) {
  const ssize_t error = endpoint.conclude(
      posting, endpoint.engine().receive(endpoint.claims.at(posting.context), buffers, posting.id()));
  if (error == 0) endpoint.claims.erase(posting.context);
  return error;
}

template <bool Tagged>
ssize_t receive(fid_ep* handle, const Call& call, std::uint64_t flags) {
  return transfer(handle, [&](RdmEndpoint& endpoint) -> ssize_t {
    if (endpoint.take_loss()) return -FI_ENETDOWN;
    if (Tagged && (flags & FI_PEEK) != 0) return peek(endpoint, call, flags);
    const bool claimed = Tagged && (flags & FI_CLAIM) != 0;
    if (claimed && !endpoint.claims.contains(call.context)) return -FI_EINVAL;
    if (claimed && (flags & FI_DISCARD) != 0) {
      const Message message = endpoint.claims.extract(call.context).mapped();
      endpoint.engine().discard(message);
      endpoint.reporter.report_peek(call.context, message, flags);
      return 0;
    }
    const bool many = (flags & FI_MULTI_RECV) != 0;
    if (call.iov_count > (many ? 1 : kMaxSegments)) return -FI_EINVAL;
    const Segments<std::byte> segments({call.msg_iov, call.iov_count});
    Posting& posting =
        endpoint.begin(call.context, kKind<Tagged> | FI_RECV, endpoint.reporter.receive.reports(flags));
    posting.buffer = segments.list()[0].data();
    posting.size = segments.size;
    if (claimed) return take_claimed(endpoint, posting, segments.list());

    Endpoint& engine = endpoint.engine();
    const Peer source = source_of(endpoint, call.addr);
    posting.source = source.address();
    if (!many) {
      const ReceiveOptions options{source, call.ignore, posting.id()};
      return endpoint.conclude(posting, Tagged ? engine.receive(Tag{call.tag}, segments.list(), options)
                                               : engine.receive(segments.list(), options));
    }
    posting.min_free = std::max<std::size_t>(std::min(endpoint.min_free, segments.size), 1);
    const ReceiveManyOptions options{source, call.ignore, posting.min_free, posting.id()};
    return endpoint.conclude(posting, Tagged ? engine.receive_many(Tag{call.tag}, segments.list()[0], options)
                                             : engine.receive_many(segments.list()[0], options));
  });
}

template <bool Tagged>
ssize_t send_one(fid_ep* handle, const void* buffer, std::size_t size, fi_addr_t to, std::uint64_t tag,
                 void* context, std::uint64_t flags, std::uint64_t data = 0) {
  const iovec vector = one_vector(buffer, size);
  return send<Tagged>(handle, {&vector, nullptr, 1, to, tag, 0, context, data}, flags);
}

// As a default, FI_MULTI_RECV is for untagged receives.
template <bool Tagged>
ssize_t receive_list(fid_ep* handle, const iovec* list, std::size_t count, fi_addr_t from, std::uint64_t tag,
                     std::uint64_t ignore, void* context) {
  const std::uint64_t flags = object_of<RdmEndpoint>(handle).receive_flags;
  return receive<Tagged>(handle, {list, nullptr, count, from, tag, ignore, context, 0},
                         Tagged ? flags & ~FI_MULTI_RECV : flags);
}

Call call_for(const fi_msg& call) {
  return {call.msg_iov, nullptr, call.iov_count, call.addr, 0, 0, call.context, call.data};
}

}  // namespace

fi_ops_msg& message_table() {
  static fi_ops_msg table{
      .size = sizeof table,
      .recv =
          [](auto ep, auto buffer, auto size, auto, auto from, auto context) {
            const iovec vector{buffer, size};
            return receive_list<false>(ep, &vector, 1, from, 0, 0, context);
          },
      .recvv = [](auto ep, auto list, auto, auto count, auto from,
                  auto context) { return receive_list<false>(ep, list, count, from, 0, 0, context); },
      .recvmsg = [](auto ep, auto call, auto flags) { return receive<false>(ep, call_for(*call), flags); },
      .send =
          [](auto ep, auto buffer, auto size, auto, auto to, auto context) {
            return send_one<false>(ep, buffer, size, to, 0, context, transmit_flags_of(ep));
          },
      .sendv =
          [](auto ep, auto list, auto, auto count, auto to, auto context) {
            return send<false>(ep, {list, nullptr, count, to, 0, 0, context, 0}, transmit_flags_of(ep));
          },
      .sendmsg = [](auto ep, auto call,
                    auto flags) { return send_with_flags<false>(ep, call_for(*call), flags); },
      .inject =
          [](auto ep, auto buffer, auto size, auto to) {
            return send_one<false>(ep, buffer, size, to, 0, nullptr, inject_flags_of(ep));
          },
      .senddata =
          [](auto ep, auto buffer, auto size, auto, auto data, auto to, auto context) {
            return send_one<false>(ep, buffer, size, to, 0, context,
                                   transmit_flags_of(ep) | FI_REMOTE_CQ_DATA, data);
          },
      .injectdata =
          [](auto ep, auto buffer, auto size, auto data, auto to) {
            return send_one<false>(ep, buffer, size, to, 0, nullptr, inject_flags_of(ep) | FI_REMOTE_CQ_DATA,
                                   data);
          }};
  return table;
}

fi_ops_tagged& tagged_table() {
  static fi_ops_tagged table{
      .size = sizeof table,
      .recv =
          [](auto ep, auto buffer, auto size, auto, auto... rest) {
            const iovec vector{buffer, size};
            return receive_list<true>(ep, &vector, 1, rest...);
          },
      .recvv = [](auto ep, auto list, auto, auto... rest) { return receive_list<true>(ep, list, rest...); },
      .recvmsg = [](auto ep, auto call, auto flags) { return receive<true>(ep, *call, flags); },
      .send = [](auto ep, auto buffer, auto size, auto,
                 auto... rest) { return send_one<true>(ep, buffer, size, rest..., transmit_flags_of(ep)); },
      .sendv =
          [](auto ep, auto list, auto, auto count, auto to, auto tag, auto context) {
            return send<true>(ep, {list, nullptr, count, to, tag, 0, context, 0}, transmit_flags_of(ep));
          },
      .sendmsg = [](auto ep, auto call, auto flags) { return send_with_flags<true>(ep, *call, flags); },
      .inject = [](auto ep,
                   auto... rest) { return send_one<true>(ep, rest..., nullptr, inject_flags_of(ep)); },
      .senddata =
          [](auto ep, auto buffer, auto size, auto, auto data, auto... rest) {
            return send_one<true>(ep, buffer, size, rest..., transmit_flags_of(ep) | FI_REMOTE_CQ_DATA, data);
          },
      .injectdata =
          [](auto ep, auto buffer, auto size, auto data, auto... rest) {
            return send_one<true>(ep, buffer, size, rest..., nullptr, inject_flags_of(ep) | FI_REMOTE_CQ_DATA,
                                  data);
          }};
  return table;
}

}  // namespace tagwire::fabric
