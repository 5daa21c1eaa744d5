// Keeps a volume's disk and state file true to each other: flushes, records and witnesses.
#include "apps/volume/server/export.hpp"

namespace tagwire::volume {

using namespace std::chrono_literals;

// It is asked before each change, since a write past a cut would hide that cut. The witnesses are read when
// the file's time has changed, and jobs wait for them.
bool Export::is_intact(bool with_witnesses) {
  if (gone_ || (with_witnesses && std::exchange(checked_at_, jobs_.now) == jobs_.now)) return !gone_;
  const Medium::Condition found =
      image_.medium.look(with_witnesses && testimonies_due_ == 0 ? std::optional(jobs_.now) : std::nullopt);
  gone_ = found == Medium::Condition::gone;
  for (std::size_t index = 0; found == Medium::Condition::written && index < testimonies_.size(); ++index) {
    auto& [expected, io, bytes] = testimonies_[index];
    expected = image_.state.witnesses[index];
    if (expected.hash == 0) continue;
    io = {.file = &file_, .offset = expected.offset, .length = Witness::kBytes, .buffer = bytes};
    ++testimonies_due_;
    start_io(io);
  }
  return !gone_;
}

bool Export::awaits_witnesses(Job& job) {
  if (testimonies_due_ == 0) return false;
  job.stage = Stage::witnessing;
  for_witnesses_.push_back(&job);
  return true;
}

// One that cannot be read proves nothing, nor does one that has been struck out meanwhile.
void Export::on_testimony(const Testimony& testimony) {
  const Witness& expected = testimony.expected;
  gone_ |= testimony.io.error == 0 && image_.state.witnesses[&testimony - testimonies_.data()] == expected &&
           Witness::of(expected.offset, testimony.bytes) != expected;
  if (--testimonies_due_ > 0) return;
  // Another look now could keep them waiting for ever.
  checked_at_ = jobs_.now;
  for (Job* job : for_witnesses_) use_disk(*job);
  for_witnesses_.clear();
}

void Export::grow(std::uint64_t size) {
  log_(fmt::format("it has grown to {} bytes", size));
  image_.medium.set_size(size);
  image_.state.size = size;
  image_.state.modified = 0;
  record_wanted_ = static_cast<bool>(image_.state_file);
}

void Export::await_flush(Job& job) {
  if (&job != attaching_ && job.request.ticket != epoch_) return answer(job, {Problem::old_epoch});
  job.stage = Stage::flushing;
  for_next_flush_.push_back(&job);
}

void Export::start_flush() {
  if (flushing_ || (for_next_flush_.empty() && size_found_ <= image_.medium.size())) return;
  size_in_flush_ = std::exchange(size_found_, 0);
  in_flush_.swap(for_next_flush_);
  flushing_ = true;
  flush_ = {.kind = DiskIo::Kind::flush, .file = &file_};
  start_io(flush_);
}

void Export::on_flushed() {
  const Fault fault = flush_.error != 0
                          ? Fault::from_errno(Problem::disk, flush_.error)
                          : Fault{is_intact(/*with_witnesses=*/false) ? Problem::none : Problem::gone};
  if (flush_.error != 0) {
    epoch_ = 0;
    may_have_lost_writes_ = true;
    in_flush_.insert(in_flush_.end(), for_next_flush_.begin(), for_next_flush_.end());
    for_next_flush_.clear();
  }
  if (!fault) adopt_witness();
  if (!fault && size_in_flush_ > image_.medium.size()) grow(size_in_flush_);
  candidate_ = {};
  flushing_ = false;
  for (Job* job : in_flush_) {
    if (job == attaching_) {
      record_writer();
    } else if (fault) {
      answer(*job, fault);
    } else {
      // A writer asks for a flush only after it has repeated its unflushed writes.
      may_have_lost_writes_ = false;
      job->request.verb == Verb::detach ? detach(*job) : answer(*job);
    }
  }
  in_flush_.clear();
}

// Each costs up to two writes of the state file. So beyond a first few, there is one a second.
void Export::adopt_witness() {
  if (candidate_.hash == 0) return;
  constexpr std::size_t kPlaces = State::kWitnesses - State::kSampled;
  image_.state.witnesses[State::kSampled + (image_.state.progress++ % kPlaces)] = candidate_;
  next_adoption_ = std::max(next_adoption_, jobs_.now - 3s) + 1s;
  record_wanted_ = true;
}

// The state file must not claim anything that this change would make untrue.
bool Export::must_record_before(const Request& change) {
  State& state = image_.state;
  if (candidate_.is_changed_by(change)) candidate_ = {};
  for (Witness& witness : state.witnesses) {
    if (witness.is_changed_by(change)) witness = {};
  }
  if (std::exchange(state.author, state.writer) != state.writer) generation_ = service::random_id();
  state.dirty = true;
  state.modified = 0;
  return record_failed_ || recorded_.forbids(change) || recording_.forbids(change);
}

void Export::await_record(Job& job) {
  job.stage = Stage::recording;
  for_next_record_.push_back(&job);
  record_wanted_ = true;
}

void Export::start_record() {
  if (!record_text_.empty() || !std::exchange(record_wanted_, false)) return;
  in_record_.swap(for_next_record_);
  record_text_ = image_.state.text();
  recording_ = image_.state;
  record_ = {.kind = DiskIo::Kind::write,
             .file = &state_file_,
             .length = State::kLength,
             .buffer = std::as_writable_bytes(std::span(record_text_))};
  start_io(record_);
}

void Export::on_recorded() {
  record_text_.clear();
  record_failed_ = record_.error != 0;
  if (!record_failed_) recorded_ = recording_;
  for (Job* job : in_record_) {
    if (record_failed_) {
      answer(*job, Fault::from_errno(Problem::disk, record_.error));
    } else if (job == attaching_) {
      epoch_ = service::random_id();
      describe(*job);
    } else {
      job->request.verb == Verb::detach ? answer(*job) : start(*job);
    }
  }
  in_record_.clear();
}

}  // namespace tagwire::volume
