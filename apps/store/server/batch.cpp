// Commits a batch's puts and removals, or answers its gets and listings.
#include "apps/store/server/batch.hpp"

namespace tagwire::store {
namespace {

// Brings an entry up to date with what was read from a copy's file, and returns whether the index must
// change. A stray that turns out to have the bytes of a lost version is that version, as after `cp -r`.
bool learn(Entry& entry, const Copy& read, std::optional<std::uint64_t> checksum) {
  const auto found =
      std::ranges::find(entry.copies, read.version.id, [](const Copy& copy) { return copy.version.id; });
  if (found == entry.copies.end() || found->file != read.file || found->modified != read.modified)
    return false;
  const bool stray = read.version.has(Version::kStray);
  if (stray) found->version.flags |= checksum ? Version::kHashed : Version::kUnreadable;
  if (stray) found->version.facts.checksum = checksum.value_or(0);
  bool changed = false;
  for (Copy& copy : entry.copies) {
    Version& version = copy.version;
    if (copy.file != read.file || version.has(Version::kStray) || version.has(Version::kLost) != stray)
      continue;
    const bool matches = checksum == version.facts.checksum && version.facts.size == read.version.facts.size;
    if (stray && !matches) continue;
    changed |= stray || version.has(Version::kDamaged) == matches;
    copy.modified = read.modified;
    version.flags &= Version::kOwnStamp;
    version.flags |= matches ? Version::kHashed : Version::kDamaged;
  }
  if (stray && changed) entry.copies.erase(found);
  return changed;
}

}  // namespace

void Batch::take(std::span<const std::byte> chunk, bool last, service::Rights rights) {
  if (commit_ && !rights.add) throw Fault{Problem::forbidden};
  const auto add = [&](const Record& record) {
    if (record.is_change() && !rights.add) throw Fault{Problem::forbidden};
    if (record.is_change()) {
      (commit_ ? *commit_ : commit_.emplace(folder_)).add(record);
      tally_.of[Tally::bytes_put] += record.piece.data.size();
    } else if (record.verb == Verb::get && record.about) {
      questions_.push_back(
          {record.verb, record.flags, std::string(record.name), record.about->copy, record.about->offset});
    } else if (record.verb == Verb::list) {
      questions_.push_back({record.verb, record.flags, std::string(record.name)});
    } else {
      throw Fault{Problem::bad_request};
    }
    if (commit_ ? commit_->changes().size() > kMaxBatch || !questions_.empty()
                : questions_.size() > kMaxBatch)
      throw Fault{Problem::bad_request};
  };
  if (std::exchange(is_whole_, last) || !read_records(chunk, add)) throw Fault{Problem::bad_request};
  if (last && commit_) publish(/*adds_only=*/!rights.change);
}

void Batch::publish(bool adds_only) {
  commit_->publish(adds_only);
  for (const Commit::Change& change : commit_->changes()) {
    if (change.fault) tally_.faults.push_back(change.fault);
    if (change.fault || is_flag(change.name)) continue;
    if (change.removed) tally_.removed.push_back(change.name);
    if (change.verb == Verb::put && !change.about.version.facts.is_folder())
      ++tally_.of[(change.flags & Record::kKeep) != 0 ? Tally::kept : Tally::puts];
  }
  tally_.of[Tally::removals] += tally_.removed.size();
}

// A chunk goes out after a while even if it is empty, so that the client sees a long check make progress.
Batch::Answer Batch::give(std::span<std::byte> chunk, service::Rights rights) {
  if (!rights.read && std::ranges::count(questions_, Verb::get, &Question::verb) > 0)
    throw Fault{Problem::forbidden};
  if (!is_whole_ || chunk.size() != kChunk) throw Fault{Problem::bad_request};
  RecordWriter out(chunk);
  if (commit_) {
    for (const Commit::Change& change : commit_->changes())
      out.add({.verb = change.verb, .fault = change.fault});
    return {out.size()};
  }
  {
    const auto lock = folder_.lock();
    folder_.look_again();
  }
  const auto end = service::Clock::now() + std::chrono::milliseconds(200);
  while (out.has_room() && !questions_.empty() && service::Clock::now() < end) step(out);
  try {
    const auto lock = folder_.lock();
    folder_.index().commit();
  } catch (const Fault& fault) {
    // What the checks have found, the next ones will find again.
    tally_.faults.push_back(fault);
  }
  return {out.size(), !questions_.empty()};
}

// Each step writes at most one record.
void Batch::step(RecordWriter& out) {
  const Question& question = questions_.front();
  try {
    if (!(question.verb == Verb::get ? get(question, out) : list(question, out))) return;
  } catch (const Fault& fault) {
    out.add({.verb = question.verb, .name = name_.empty() ? question.name : name_, .fault = fault});
    tally_.faults.push_back(fault);
  } catch (const Listing::Closed& closed) {
    out.add({.verb = Verb::list, .name = closed.name, .fault = closed.fault});
  }
  listing_.reset();
  name_.clear();
  entry_.reset();
  copies_sent_ = 0;
  readings_.clear();
  questions_.pop_front();
}

// With the lock under which the copy was found, so that it is this version's file.
void Batch::open(std::string_view name, const Copy& copy) {
  Reading& reading = readings_.emplace_back(Reading{copy, folder_.open(name, copy)});
  if (!reading.file) reading.fault = Fault::from_errno(Problem::disk);
}

Piece Batch::read(Reading& reading, std::span<std::byte> room, std::uint64_t start) {
  if (reading.fault) throw Fault(reading.fault);
  const std::uint64_t size = reading.copy.version.facts.size;
  if (!reading.reader) {
    struct stat found{};
    check(fstat(reading.file.get(), &found) == 0);
    if (Facts::of(found).size != size) throw Fault{Problem::damaged};
    reading.reader.emplace(reading.file, found, std::min(start, size));
  }
  const std::optional<Piece> piece = reading.reader->read(room);
  check(piece.has_value());
  if (reading.reader->done() && reading.reader->offset() != size) throw Fault{Problem::damaged};
  return *piece;
}

// Reads more of the first copy that is open, and returns whether `entry_` has the result. The page cache may
// hold bytes that never reached the disk, so they are dropped first.
bool Batch::check_more(const std::string& name, std::span<std::byte> scratch) {
  Reading& reading = readings_.front();
  if (!reading.reader && reading.file) {
    sync_file_range(reading.file.get(), 0, 0,
                    SYNC_FILE_RANGE_WAIT_BEFORE | SYNC_FILE_RANGE_WRITE | SYNC_FILE_RANGE_WAIT_AFTER);
    posix_fadvise(reading.file.get(), 0, 0, POSIX_FADV_DONTNEED);
    checksum_.reset();
  }
  std::optional<std::uint64_t> checksum;
  try {
    const Piece piece = read(reading, scratch);
    checksum_.add(piece);
    tally_.of[Tally::bytes_checked] += piece.data.size();
    if (!reading.reader->done()) return false;
    checksum = checksum_.value();
  } catch (const Fault& fault) {
    tally_.faults.push_back(fault);
  }
  const Copy copy = std::move(reading.copy);
  if (!copy.version.has(Version::kStray) && checksum != copy.version.facts.checksum)
    ++tally_.of[Tally::damaged];
  if (!learn(*entry_, copy, checksum)) return true;
  try {
    const auto lock = folder_.lock();
    if (Entry now = folder_.find(name).entry; learn(now, copy, checksum))
      folder_.index().write(name, std::move(now));
  } catch (const Fault& fault) {
    tally_.faults.push_back(fault);
  }
  return true;
}

// This and `list` return whether the question has been answered. If the version that is wanted has been
// replaced, the answer is the one that is there now.
bool Batch::get(const Question& question, RecordWriter& out) {
  if (!entry_) {
    const auto lock = folder_.lock();
    entry_ = folder_.find(question.name).entry;
    std::erase_if(entry_->copies, [](const Copy& copy) {
      return copy.version.has(Version::kLost) || copy.version.facts.is_folder();
    });
    if (entry_->copies.empty()) throw Fault{Problem::missing};
    const auto wanted =
        std::ranges::find(entry_->copies, question.copy, [](const Copy& copy) { return copy.version.id; });
    const Copy copy = wanted != entry_->copies.end() ? *wanted : entry_->copies.front();
    entry_->copies = {copy};
    if ((question.flags & Record::kCheck) != 0 && !copy.version.has(Version::kStray))
      open(question.name, copy);
    open(question.name, copy);
  }
  Record record{Verb::get, 0, question.name};
  if (readings_.size() > 1) {
    if (!check_more(question.name, out.room_for_data(record))) return false;
    readings_.pop_front();
    if (!entry_->copies.front().version.is_sound()) throw Fault{Problem::damaged};
    return false;
  }
  Reading& reading = readings_.front();
  const std::uint64_t start = reading.copy.version.id == question.copy ? question.offset : 0;
  if (copies_sent_++ == 0) record.about = {.version = reading.copy.version, .offset = start};
  record.piece = read(reading, out.room_for_data(record), start);
  const bool done = reading.reader->done();
  record.flags = done ? 0 : Record::kMore;
  out.add(record);
  tally_.of[Tally::bytes_got] += record.piece.data.size();
  tally_.of[Tally::gets] += done ? 1 : 0;
  return done;
}

void Batch::begin_item(const Question& question) {
  const auto lock = folder_.lock();
  if (!listing_) listing_.emplace(folder_, question.name, (question.flags & Record::kOneObject) != 0);
  name_ = listing_->step().value_or("");
  if (name_.empty()) return;
  Entry entry = folder_.find(name_).entry;
  if (!entry.is_known()) return;
  for (const Copy& copy : entry.copies) {
    const auto same_file = [&](const Reading& other) { return other.copy.file == copy.file; };
    if (copy.version.facts.is_folder() || copy.version.has(Version::kLost | Version::kUnreadable) ||
        std::ranges::any_of(readings_, same_file))
      continue;
    if ((question.flags & Record::kCheck) != 0 || entry.may_be_a_lost_version(copy)) open(name_, copy);
  }
  entry_ = std::move(entry);
  copies_sent_ = 0;
}

bool Batch::list(const Question& question, RecordWriter& out) {
  if (!entry_) begin_item(question);
  if (!entry_) return listing_->done();
  Record record{Verb::list, 0, name_};
  if (!readings_.empty()) {
    if (check_more(name_, out.room_for_data(record))) readings_.pop_front();
    return false;
  }
  const std::vector<Copy>& copies = entry_->copies;
  record.about = {copies.empty() ? Version{.time = entry_->removed} : copies[copies_sent_].version};
  if (copies_sent_++ == 0) record.about->replaced = entry_->replaced;
  if (copies_sent_ < copies.size()) record.flags = Record::kMore;
  out.add(record);
  if (record.flags == 0) entry_.reset();
  return false;
}

}  // namespace tagwire::store
