// Decides which bytes of an operation go through its bounce buffer, and copies them.
#include "engine/backends/queued/bounce/whole_copies.hpp"

namespace tagwire::backends {
namespace {

bool fetches(Kind kind) { return kind == Kind::read || kind == Kind::atomic; }

}  // namespace

// Calls `visit(own, copy)` for each ordinary piece of the range.
template <class Visit>
void WholeCopies::for_each_bounced(const Entry& entry, std::size_t offset, std::size_t size,
                                   Visit visit) const {
  entry.own.for_each_run(offset, size, [&](Bytes own) {
    if (!pool_.window().reaches(base::segment_of(own.data(), own.size())))
      visit(own, entry.copy.subspan(offset, own.size()));
    offset += own.size();
  });
}

Status WholeCopies::bounce(Entry& entry, base::WorkRequest& request) {
  using Data = base::VerbTraits::Data;
  base::Work& work = request.work;
  const Data data = base::traits_of(work.verb).data;
  const auto segments = request.segments();
  const ipc::Window window = pool_.window();
  // A source is copied now, but a read's data is copied back only when it is reaped. So behind a fence, a
  // source must wait for the reads that fill it.
  if (data == Data::source && fenced_ &&
      std::ranges::any_of(segments, [this](Range each) { return is_being_fetched(each); }))
    return Status::try_again;
  pending_.keep_buffers(entry, request);

  // With separate halves for reading and writing, a load never undoes a write that is yet to be stored.
  const bool both = data == Data::open && (work.access() | Access::read_write) == work.access();
  const std::size_t size = entry.own.size() * (both ? 2 : 1);
  std::byte* const start = pool_.take(size);
  if (start == nullptr) return passing_ > 0 && size <= window.size ? Status::try_again : Status::overloaded;
  entry.copy = {start, size};
  passing_ += entry.initiated() ? 1 : 0;
  fetches_ += fetches(entry.kind) ? 1 : 0;

  if (data == Data::source)
    for_each_bounced(entry, 0, size, [](Bytes own, Bytes copy) { std::ranges::copy(own, copy.begin()); });
  if (data == Data::open) work.offset = entry.own.size();
  // The engine must use shared segments in place, in their turn among the other operations. A target or
  // region is bounced whole, since that happens at each use by a peer.
  if (data == Data::open ||
      std::ranges::none_of(segments, [&](Range each) { return window.reaches(each); })) {
    if (work.has(base::Work::kList)) work.payload = 0;
    work.flags &= static_cast<std::uint8_t>(~base::Work::kList);
    work.buffer = base::segment_of(start, size);
    return Status::ok;
  }
  for (const std::byte* next = start; Range & segment : segments) {
    if (!window.reaches(segment)) segment = base::segment_of(next, segment.length);
    next += segment.length;
  }
  return Status::ok;
}

bool WholeCopies::is_being_fetched(Range segment) {
  const ConstBytes run = base::bytes_of(segment);
  bool overlaps = false;
  pending_.entries().for_each([&](const Entry& other) {
    if (!fetches(other.kind)) return;
    for_each_bounced(other, 0, other.own.size(), [&](ConstBytes sink, ConstBytes /*copy*/) {
      overlaps |= run.data() < sink.data() + sink.size() && sink.data() < run.data() + run.size();
    });
  });
  return overlaps;
}

void WholeCopies::copy_back(const Entry& entry, const ipc::Done& done) const {
  if (entry.copy.empty() || entry.released) return;
  const auto empty = [](Bytes own, Bytes copy) { std::ranges::copy(copy, own.begin()); };
  if (done.kind == Kind::receive && (done.status == Status::ok || done.status == Status::truncated)) {
    for_each_bounced(entry, done.offset, std::min(done.length, entry.copy.size() - done.offset), empty);
  } else if (fetches(done.kind) && done.status == Status::ok) {
    for_each_bounced(entry, 0, entry.copy.size(), empty);
  }
}

void WholeCopies::on_completion(const Entry& entry, const ipc::Done& done) {
  if (copied_back_ == 0) return copy_back(entry, done);
  --copied_back_;
}

void WholeCopies::on_close(const Entry& entry) {
  passing_ -= entry.initiated() ? 1 : 0;
  if (fetches(entry.kind) && --fetches_ == 0) fenced_ = false;
}

void WholeCopies::copy_back_all() {
  for (const std::uint32_t waiting = queues_.completions_waiting(); copied_back_ < waiting; ++copied_back_) {
    const ipc::Done& done = queues_.done.peek(copied_back_);
    copy_back(*pending_.entries().at(done.slot), done);
  }
}

bool WholeCopies::owes_message(std::uint32_t slot) const {
  if (queues_.backlogged()) return true;
  for (std::uint32_t ahead = queues_.completions_waiting(); ahead-- > copied_back_;) {
    const ipc::Done& done = queues_.done.peek(ahead);
    if (done.slot == slot && done.kind == Kind::receive && done.status != Status::cancelled) return true;
  }
  return false;
}

}  // namespace tagwire::backends
