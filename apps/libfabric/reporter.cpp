// Chooses the flags, the queue and the counter for each kind of completion.
#include "apps/libfabric/reporter.hpp"

#include "apps/libfabric/memory_region.hpp"

namespace tagwire::fabric {
namespace {

bool includes(Access access, Access part) { return (access | part) == access; }

// A fetching atomic counts as a read, as it does for its initiator.
std::uint64_t flags_for(Access access) {
  if (includes(access, Access::atomic))
    return FI_ATOMIC | (includes(access, Access::read) ? FI_REMOTE_READ : FI_REMOTE_WRITE);
  return FI_RMA | (includes(access, Access::read) ? FI_REMOTE_READ : 0) |
         (includes(access, Access::write) ? FI_REMOTE_WRITE : 0);
}

}  // namespace

int Reporter::bind(const Domain& domain, fid* other, std::uint64_t flags) {
  if (other->fclass == FI_CLASS_CNTR) {
    auto& counter = object_of<Counter>(other);
    if (counter.observer.domain.get() != &domain) return -FI_EINVAL;
    for (std::size_t event = 0; event < counters_.size(); ++event) {
      if ((flags & kEventFlags[event]) == 0) continue;
      if (counters_[event]) return -FI_EINVAL;
      counters_[event].bind(counter);
    }
    return 0;
  }
  if (other->fclass != FI_CLASS_CQ || object_of<CompletionQueue>(other).observer.domain.get() != &domain)
    return -FI_EINVAL;
  if ((flags & ~(FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION)) != 0) return -FI_EBADFLAGS;
  for (Side* side : {&transmit, &receive}) {
    if ((flags & (side == &transmit ? FI_TRANSMIT : FI_RECV)) == 0) continue;
    if (side->queue) return -FI_EINVAL;
    side->queue.bind(object_of<CompletionQueue>(other));
    side->selective = (flags & FI_SELECTIVE_COMPLETION) != 0;
  }
  return 0;
}

bool Reporter::covers(std::uint64_t caps) const {
  return ((caps & (FI_SEND | FI_READ | FI_WRITE)) == 0 || transmit.queue || counters_[send] ||
          counters_[read] || counters_[write]) &&
         ((caps & FI_RECV) == 0 || receive.queue || counters_[recv]);
}

std::vector<Observer*> Reporter::observers() const {
  std::vector<Observer*> all;
  for (const Side* side : {&transmit, &receive}) {
    if (side->queue) all.push_back(&side->queue->observer);
  }
  for (const Bound<Counter>& counter : counters_) {
    if (counter) all.push_back(&counter->observer);
  }
  return all;
}

void Reporter::report_transmit(const Posting& posting, const Completion& done) {
  // A message that was discarded has arrived all the same.
  const Status status = done.kind == Kind::send && done.status == Status::declined ? Status::ok : done.status;
  if (done.kind != Kind::finish)
    count((posting.flags & FI_SEND) != 0 ? send : ((posting.flags & FI_READ) != 0 ? read : write), status);
  if (status == Status::ok && !posting.reports) return;
  if (!transmit.queue || posting.dropped) return;
  transmit.queue->push() = {{posting.context, posting.flags, 0, nullptr, 0, 0},
                            FI_ADDR_NOTAVAIL,
                            0,
                            status == Status::ok ? 0 : errno_of(status),
                            status};
}

CompletionQueue::Entry* Reporter::add_arrival(void* context, std::uint64_t flags, void* buffer,
                                              const Completion& done) const {
  if (!receive.queue) return nullptr;
  return &(
      receive.queue->push() = {{context, flags | (done.immediate ? FI_REMOTE_CQ_DATA : 0), done.length,
                                buffer, done.immediate.value_or(0), static_cast<std::uint64_t>(done.tag)},
                               sources != nullptr ? sources->index_of(done.peer.address()) : FI_ADDR_NOTAVAIL,
                               0,
                               done.status == Status::ok ? 0 : errno_of(done.status),
                               done.status});
}

void Reporter::report_receive(Posting& posting, const Completion& done) {
  count(recv, done.status);
  const std::size_t kept = std::min(done.length, posting.size - done.offset);
  // The engine's own release follows, and would be taken for a message. Messages may complete in any order,
  // so this is the last when the buffer is used up and has no gap.
  if (posting.min_free > 0) {
    posting.filled += kept;
    posting.extent = std::max(posting.extent, done.offset + kept);
    posting.dropped = posting.filled == posting.extent && posting.size - posting.extent < posting.min_free;
  }
  if (done.status == Status::ok && !posting.reports && !posting.dropped) return;
  if (auto* entry = add_arrival(posting.context, posting.flags | (posting.dropped ? FI_MULTI_RECV : 0),
                                posting.buffer + done.offset, done)) {
    entry->fields.len = kept;
    entry->cut = done.length - kept;
  }
}

// A message did not fit, or the buffer was cancelled.
void Reporter::report_release(const Posting& posting, const Completion& done) const {
  if (!posting.dropped)
    add_arrival(posting.context, FI_MULTI_RECV | (done.status != Status::ok ? posting.flags : 0), nullptr,
                {.status = done.status});
}

void Reporter::report_target(const Posting& posting, const Completion& done) {
  const std::uint64_t flags = flags_for(done.access);
  if (done.access != Access{})
    count((flags & FI_REMOTE_WRITE) != 0 ? remote_write : remote_read, done.status);
  if (done.status == Status::ok && !posting.reports) return;
  auto* const entry = add_arrival(posting.context, FI_TAGGED | flags,
                                  done.offset < posting.size ? posting.buffer + done.offset : nullptr, done);
  if (entry != nullptr && done.status == Status::declined) entry->fields.data = done.code;
}

void Reporter::report_access(const Posting& posting, const Completion& done) {
  const std::uint64_t flags = flags_for(done.access);
  count((flags & FI_REMOTE_WRITE) != 0 ? remote_write : remote_read, Status::ok);
  if (posting.region != nullptr && done.access != Access::read) posting.region->count_write();
  if (!done.immediate) return;
  if (auto* entry = add_arrival(nullptr, flags, nullptr, done)) entry->fields.tag = 0;
}

void Reporter::report_peek(void* context, const std::optional<Message>& found,
                           std::uint64_t call_flags) const {
  if (found && !receive.reports(call_flags)) return;
  const Message message = found.value_or(Message{});
  auto* const entry = add_arrival(
      context, FI_TAGGED | FI_RECV, nullptr,
      {.peer = message.peer, .tag = message.tag, .length = message.length, .immediate = message.immediate});
  if (entry != nullptr && !found) entry->error = FI_ENOMSG;
}

}  // namespace tagwire::fabric
