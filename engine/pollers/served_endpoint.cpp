// Creates an endpoint's shared rings and wake-up sockets, and wakes its client.
#include "engine/pollers/served_endpoint.hpp"

#include <sys/socket.h>

#include "engine/runtime/links.hpp"
#include "pmd_glue/os/barrier.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::pollers {
namespace {

using pmd_glue::UniqueFd;
using runtime::copy_of;

// Returns the end that rings.
UniqueFd make_one_way(UniqueFd& far_end) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends.data()) != 0)
    throw runtime::no_descriptor();
  shutdown(ends[0], SHUT_RD);
  far_end = UniqueFd(ends[1]);
  return UniqueFd(ends[0]);
}

Inheritance make_descriptors(const ops::Limits& limits, bool has_log, ipc::Handles& handles) {
  Inheritance own{make_one_way(handles.completions), make_one_way(handles.service), pmd_glue::make_bell(),
                  ipc::make_sealed_file("tagwire-queues",
                                        has_log ? LogWriter::file_size(limits) : ipc::kShortCopies.offset)};
  handles.doorbell = copy_of(own.doorbell);
  handles.file = copy_of(own.queues);
  return own;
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
      own_(client.inheritance != nullptr
               ? std::move(*client.inheritance)
               : make_descriptors(attachment.engine->limits(), /*has_log=*/memory_ != nullptr, handles)),
      file_(handles.queues = ipc::QueueFile::map(own_.queues)),
      service(*attachment.engine, file_, memory_.get(), max_operations) {
  file_.layout().no_barrier.value = Barriers::available() ? 0 : 1;
  attachment.caller = this;
  attachment.internal = client.internal;
  if (client.inheritance != nullptr) service.restore(own_.records);
  own_.records = {};
  if (memory_ == nullptr) own_.queues.reset();
  handles.address.port = attachment.port;
  handles.max_operations = max_operations;
}

bool ServedEndpoint::ring(QueueServer::Given given) {
  if (service.fault() != fault_) hang_up();
  if (given.completions) ring_if(file_.layout().completions_wanted, own_.completions);
  if (given.service) ring_if(file_.layout().service_wanted, own_.service);
  return given.completions || given.service;
}

bool ServedEndpoint::may_rest() {
  if (rests_behind_ == nullptr) return true;
  if (service.has_work() || service.waits_for_client()) return false;
  ask_for_bell(*rests_behind_);
  return rests_behind_->has_passed(barrier_);
}

std::optional<Inheritance> ServedEndpoint::pass_on() {
  ring(service.give_results());
  if (service.ended()) return std::nullopt;
  service.save(own_.records);
  // The core still watches the doorbell.
  return Inheritance{std::move(own_.completions), std::move(own_.service), copy_of(own_.doorbell),
                     std::move(own_.queues), std::move(own_.records)};
}

void ServedEndpoint::hang_up() {
  fault_ = service.fault();
  for (const UniqueFd* bell : {&own_.completions, &own_.service}) shutdown(bell->get(), SHUT_RDWR);
}

}  // namespace tagwire::pollers
