// FI_RMA.
#include <rdma/fi_rma.h>

#include "apps/libfabric/remote_access.hpp"

namespace tagwire::fabric {
namespace {

ssize_t read_list(fid_ep* handle, std::span<const iovec> list, const RemoteAccess& call) {
  return transfer(handle, [&](RdmEndpoint& endpoint) -> ssize_t {
    if (list.size() > kMaxSegments) return -FI_EINVAL;
    const Segments<std::byte> segments(list);
    return access_remotely(endpoint, call, FI_RMA | FI_READ, std::nullopt,
                           [&](Posting&, const Peer& peer, auto place, const RmaOptions& options) {
                             return endpoint.engine().read(peer, place, segments.list(), options);
                           });
  });
}

ssize_t write_list(fid_ep* handle, std::span<const iovec> list, const RemoteAccess& call) {
  return transfer(handle, [&](RdmEndpoint& endpoint) -> ssize_t {
    if (list.size() > kMaxSegments) return -FI_EINVAL;
    const Segments<const std::byte> segments(list);
    return access_remotely(
        endpoint, call, FI_RMA | FI_WRITE, segments.size,
        [&](Posting& posting, const Peer& peer, auto place, const RmaOptions& options) {
          const auto data =
              (call.flags & FI_INJECT) != 0 ? endpoint.copy_for(posting, segments) : segments.list();
          return data ? endpoint.engine().write(peer, place, *data, options) : Status::invalid_argument;
        });
  });
}

using Move = ssize_t (*)(fid_ep*, std::span<const iovec>, const RemoteAccess&);

template <Move Run>
ssize_t move_list(fid_ep* handle, const iovec* list, void** /*descriptors*/, std::size_t count,
                  fi_addr_t peer, std::uint64_t offset, std::uint64_t key, void* context) {
  return Run(handle, {list, count}, {peer, offset, key, 0, context, transmit_flags_of(handle)});
}

template <Move Run, class Buffer>
ssize_t move_one(fid_ep* handle, Buffer buffer, std::size_t size, void* /*descriptor*/, fi_addr_t peer,
                 std::uint64_t offset, std::uint64_t key, void* context) {
  const iovec vector = one_vector(buffer, size);
  return move_list<Run>(handle, &vector, nullptr, 1, peer, offset, key, context);
}

template <Move Run>
ssize_t move_with_flags(fid_ep* handle, const fi_msg_rma* call, std::uint64_t flags) {
  const std::span list(call->msg_iov, call->iov_count);
  std::size_t size = 0;
  for (const iovec& each : list) size += each.iov_len;
  if (call->rma_iov_count != 1 || size > call->rma_iov->len) return -FI_EINVAL;
  return Run(
      handle, list,
      {call->addr, call->rma_iov->addr, call->rma_iov->key, call->data, call->context, flags & ~kSilent});
}

ssize_t write_one(fid_ep* handle, const void* buffer, std::size_t size, const RemoteAccess& call) {
  const iovec vector = one_vector(buffer, size);
  return write_list(handle, {&vector, 1}, call);
}

}  // namespace

fi_ops_rma& rma_table() {
  static fi_ops_rma table{
      .size = sizeof table,
      .read = move_one<read_list>,
      .readv = move_list<read_list>,
      .readmsg = move_with_flags<read_list>,
      .write = move_one<write_list>,
      .writev = move_list<write_list>,
      .writemsg = move_with_flags<write_list>,
      .inject =
          [](auto ep, auto buffer, auto size, auto peer, auto offset, auto key) {
            return write_one(ep, buffer, size, {peer, offset, key, 0, nullptr, inject_flags_of(ep)});
          },
      .writedata =
          [](auto ep, auto buffer, auto size, auto, auto data, auto peer, auto offset, auto key,
             auto context) {
            return write_one(ep, buffer, size,
                             {peer, offset, key, data, context, transmit_flags_of(ep) | FI_REMOTE_CQ_DATA});
          },
      .injectdata =
          [](auto ep, auto buffer, auto size, auto data, auto peer, auto offset, auto key) {
            return write_one(ep, buffer, size,
                             {peer, offset, key, data, nullptr, inject_flags_of(ep) | FI_REMOTE_CQ_DATA});
          }};
  return table;
}

}  // namespace tagwire::fabric
