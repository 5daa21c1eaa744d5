// Creates an endpoint's shared rings and wake-up sockets, and wakes its client.
#include "engine/pollers/served_endpoint.hpp"

#include <fcntl.h>
#include <sys/socket.h>

#include "engine/runtime/links.hpp"
#include "pmd_glue/os/barrier.hpp"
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

ipc::QueueFile make_queues(const ops::Limits& limits, bool has_log, ipc::Handles& handles) {
  handles.file = ipc::make_sealed_file("tagwire-queues",
                                       has_log ? LogWriter::file_size(limits) : ipc::kShortCopies.offset);
  return handles.queues = ipc::QueueFile::map(handles.file);
}

// The exchange orders what was published before it, against a client that sets the word and then looks.
void ring_if(ipc::Word& wanted, const UniqueFd& bell) {
  if (wanted.value.exchange(0) != 0) send(bell.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

}  // namespace

bool Barriers::available() {
  static const bool kWorks = pmd_glue::impose_barrier(pmd_glue::BarrierFrom::any_process);
  return kWorks;
}

void Barriers::impose_if_wanted() {
  if (imposed_ == wanted_) return;
  pmd_glue::impose_barrier(pmd_glue::BarrierFrom::any_process);
  imposed_ = wanted_;
}

ServedEndpoint::ServedEndpoint(runtime::Attachment attached, const Client& client,
                               std::uint32_t max_operations, ipc::Handles& handles)
    : attachment(std::move(attached)),
      memory_(client.memory),
      file_(make_queues(attachment.engine->limits(), /*has_log=*/memory_ != nullptr, handles)),
      doorbell_(pmd_glue::make_bell()),
      completions_(make_one_way(handles.completions)),
      service_bell_(make_one_way(handles.service)),
      service(*attachment.engine, file_, memory_.get(), max_operations) {
  file_.layout().no_barrier.value = Barriers::available() ? 0 : 1;
  attachment.caller = this;
  attachment.internal = client.internal;
  handles.doorbell = UniqueFd(fcntl(doorbell_.get(), F_DUPFD_CLOEXEC, 0));
  if (!handles.doorbell) throw runtime::no_descriptor();
  handles.address.port = attachment.port;
  handles.max_operations = max_operations;
}

bool ServedEndpoint::ring(QueueServer::Given given) {
  if (service.fault() != fault_) hang_up();
  if (given.completions) ring_if(file_.layout().completions_wanted, completions_);
  if (given.service) ring_if(file_.layout().service_wanted, service_bell_);
  return given.completions || given.service;
}

bool ServedEndpoint::may_rest() {
  if (rests_behind_ == nullptr) return true;
  if (service.has_work() || service.waits_for_client()) return false;
  ask_for_bell(*rests_behind_);
  return rests_behind_->has_passed(barrier_);
}

void ServedEndpoint::tell_of_stop() {
  file_.layout().stopping.value = 1;
  ring({.completions = true});
}

void ServedEndpoint::hang_up() {
  fault_ = service.fault();
  for (const UniqueFd* bell : {&completions_, &service_bell_}) shutdown(bell->get(), SHUT_RDWR);
}

}  // namespace tagwire::pollers
