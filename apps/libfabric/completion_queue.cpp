// Stores completion entries, and implements the calls that read them or wait for them.
#include "apps/libfabric/completion_queue.hpp"

namespace tagwire::fabric {
namespace {

constexpr std::array<std::size_t, 5> kEntrySizes{0, sizeof(fi_cq_entry), sizeof(fi_cq_msg_entry),
                                                 sizeof(fi_cq_data_entry), sizeof(fi_cq_tagged_entry)};

}  // namespace

CompletionQueue::CompletionQueue(Domain& domain, const fi_cq_attr& attributes, void* context)
    : fid_cq{make_fid<CompletionQueue>(FI_CLASS_CQ, context), nullptr},
      observer(domain, attributes.wait_obj),
      entry_size_(kEntrySizes[attributes.format]),
      most_(std::max<std::size_t>(attributes.size, 1 << 18)) {
  static fi_ops_cq table{sizeof table,
                         Method<&CompletionQueue::read>::call,
                         Method<&CompletionQueue::read_from>::call,
                         Method<&CompletionQueue::read_error>::call,
                         Method<&CompletionQueue::wait>::call,
                         Method<&CompletionQueue::wait_from>::call,
                         Method<&CompletionQueue::signal>::call,
                         [](fid_cq*, int status, const void*, char* buffer, std::size_t size) {
                           return explain(status, buffer, size);
                         }};
  ops = &table;
}

void CompletionQueue::grow() {
  std::ranges::rotate(ring_, ring_.begin() + static_cast<std::ptrdiff_t>(head_ % ring_.size()));
  head_ = 0;
  tail_ = ring_.size();
  ring_.resize(2 * ring_.size());
}

ssize_t CompletionQueue::read_from(void* buffer, std::size_t count, fi_addr_t* sources) {
  const auto held = observer.domain->lock();
  if (head_ == tail_ || count == 0) observer.progress();
  if (head_ == tail_) {
    observer.note_idle();
    return -FI_EAGAIN;
  }
  observer.note_busy();
  if (at(head_).error != 0) return -FI_EAVAIL;
  std::size_t done = 0;
  for (auto* out = static_cast<char*>(buffer); done < count && head_ != tail_ && at(head_).error == 0;
       ++done, ++head_, out += entry_size_) {
    std::memcpy(out, &at(head_).fields, entry_size_);
    if (sources != nullptr) sources[done] = at(head_).source;
  }
  return static_cast<ssize_t>(done);
}

ssize_t CompletionQueue::read_error(fi_cq_err_entry* out, std::uint64_t /*flags*/) {
  const auto held = observer.domain->lock();
  if (head_ == tail_ || at(head_).error == 0) return -FI_EAGAIN;
  const Entry& entry = at(head_++);
  std::memcpy(out, &entry.fields, sizeof entry.fields);
  out->olen = entry.cut;
  out->err = entry.error;
  out->prov_errno = static_cast<int>(entry.status);
  // A size above 0 says that the pointer is the caller's own.
  if (std::exchange(out->err_data_size, 0) == 0) out->err_data = nullptr;
  if (observer.domain->api_version() >= FI_VERSION(1, 20))
    std::memcpy(&out->err_data_size + 1, &entry.source, sizeof entry.source);
  return 1;
}

bool CompletionQueue::try_wait() {
  const auto held = observer.domain->lock();
  observer.progress();
  return head_ == tail_ && observer.prepare_sleep();
}

// A threshold is only a hint, and one entry ends the wait.
ssize_t CompletionQueue::wait_from(void* buffer, std::size_t count, fi_addr_t* sources,
                                   const void* /*condition*/, int timeout_ms) {
  if (!observer.waiter.can_wait()) return -FI_EINVAL;
  ssize_t result = 0;
  // A signal ends every wait that is under way, or else the next.
  const unsigned known = signals_taken_;
  observer.waiter.wait(
      timeout_ms,
      [&] { return (result = read_from(buffer, count, sources)) != -FI_EAGAIN || signals_ != known; },
      [&] { return try_wait() && signals_ == known; });
  if (result == -FI_EAGAIN) signals_taken_ = signals_.load();
  return result;
}

int CompletionQueue::signal() {
  ++signals_;
  observer.waiter.ring();
  return 0;
}

}  // namespace tagwire::fabric
