// Creates an endpoint's shared rings and wake-up sockets, and wakes its client.
#include "engine/pollers/served_endpoint.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "engine/runtime/links.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::pollers {
namespace {

using pmd_glue::UniqueFd;

// Returns the end that rings.
UniqueFd make_one_way(UniqueFd& far_end) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw runtime::no_descriptor();
  shutdown(ends[0], SHUT_RD);
  far_end = UniqueFd(ends[1]);
  return UniqueFd(ends[0]);
}

std::shared_ptr<ipc::Layout> make_layout(ipc::Handles& handles) {
  handles.file = ipc::make_sealed_file("tagwire-queues", sizeof(ipc::Layout));
  return handles.layout = ipc::map_layout(handles.file);
}

// The exchange orders what was published before it, against a client that sets the word and then looks.
void ring_if(ipc::Word& wanted, const UniqueFd& bell) {
  if (wanted.value.exchange(0) != 0) send(bell.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

ServedEndpoint::ServedEndpoint(runtime::Attachment attached, ClientMemory memory,
                               std::uint32_t max_operations, ipc::Handles& handles)
    : attachment(std::move(attached)),
      memory_(std::move(memory)),
      layout_(make_layout(handles)),
      doorbell_(pmd_glue::make_bell()),
      completions_(make_one_way(handles.completions)),
      service_bell_(make_one_way(handles.service)),
      service(*attachment.engine, *layout_, memory_.window, max_operations) {
  handles.doorbell = UniqueFd(fcntl(doorbell_.get(), F_DUPFD_CLOEXEC, 0));
  if (!handles.doorbell) throw runtime::no_descriptor();
  handles.address.port = attachment.port;
  handles.max_operations = max_operations;
}

bool ServedEndpoint::ring(QueueServer::Given given) {
  if (given.completions) ring_if(layout_->completions_wanted, completions_);
  if (given.service) ring_if(layout_->service_wanted, service_bell_);
  return given.completions || given.service;
}

void ServedEndpoint::hang_up() {
  fault_ = service.fault();
  for (const UniqueFd* bell : {&completions_, &service_bell_}) shutdown(bell->get(), SHUT_RDWR);
}

}  // namespace tagwire::pollers
