// Writes drafts, works out each name's next entry and the moves of its files, and commits them.
#include "apps/store/server/commit.hpp"

#include <ranges>

#include <sodium.h>

namespace tagwire::store {
namespace {

using Move = Folder::Move;

// Of a batch's names, facts and histories, which stay in memory until it ends.
constexpr std::size_t kMaxWeight = 128 << 20;
constexpr std::size_t kMaxVersions = 256;

template <class Step>
void attempt(Commit::Change& change, Step step) {
  try {
    if (!change.fault) step();
  } catch (const Fault& fault) {
    change.fault = fault;
  }
}

// The same on every mirror. A client cannot make it that of another version, or of a server's run.
std::uint64_t unchosen(std::uint64_t id) {
  std::array<std::uint64_t, 2> hash{};
  crypto_generichash(reinterpret_cast<unsigned char*>(hash.data()), sizeof hash,
                     reinterpret_cast<const unsigned char*>(&id), sizeof id, nullptr, 0);
  return std::max<std::uint64_t>(hash[0], 2);
}

bool is_own_file(std::uint64_t file) { return file > Copy::kAtName; }

}  // namespace

void Commit::add(const Record& record) {
  const bool first = !std::exchange(in_put_, record.has(Record::kMore));
  if (first) changes_.push_back({record.verb, record.flags, std::string(record.name)});
  Change& change = changes_.back();
  weight_ += in_put_ ? 0 : record.weight();
  if (record.verb != change.verb || record.name != change.name || (in_put_ && record.verb != Verb::put) ||
      (!in_put_ && !record.about && !record.fault) || weight_ > kMaxWeight)
    throw Fault{Problem::bad_request};
  attempt(change, [&] {
    if (record.fault) throw Fault{Problem::withdrawn};
    if (!valid_name_or_flag(change.name)) throw Fault{Problem::bad_name};
    if (folder_.home().read_only) throw Fault::from_errno(Problem::disk, EROFS);
    if (!in_put_) change.about = *record.about;
    if (change.verb == Verb::remove) return;
    const Version& version = change.about.version;
    if (!in_put_ && (!version.facts.is_valid() || version.id == 0 ||
                     (is_flag(change.name) && !version.facts.is_folder())))
      throw Fault{Problem::bad_request};
    if (!first || (!version.facts.is_folder() && !record.has(Record::kKeep)))
      write_draft(change, record.piece, !in_put_);
  });
  // Its room may be what the next one needs.
  if (change.fault) delete_draft(change);
  if (change.fault && change.fault.problem != Problem::withdrawn && record.has(Record::kOneObject))
    throw Fault(change.fault);
}

void Commit::write_draft(Change& change, const Piece& piece, bool last) {
  const Facts& facts = change.about.version.facts;
  if (change.draft.file == Copy::kNoFile) {
    change.draft.file = folder_.new_file();
    draft_ =
        File(openat(folder_.home().own.get(), Folder::draft_name(change.draft.file).c_str(),
                    O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, last ? folder_.permissions_for(facts) : 0600));
    draft_size_ = 0;
    check(static_cast<bool>(draft_));
  }
  check(draft_.write(piece.data, draft_size_ + piece.hole));
  draft_size_ += piece.size();
  // The disk works while the rest arrives. Any failure shows in the flush.
  if (!last && piece.data.size() > kChunk / 2)
    sync_file_range(draft_.get(), static_cast<off_t>(draft_size_ - piece.data.size()), std::ssize(piece.data),
                    SYNC_FILE_RANGE_WRITE);
  if (!last) return;

  if (draft_size_ != facts.size || facts.is_folder()) throw Fault{Problem::bad_request};
  check(!piece.data.empty() || ftruncate(draft_.get(), static_cast<off_t>(draft_size_)) == 0);
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, timespec_of(facts.modified)}};
  struct stat made{};
  check(futimens(draft_.get(), times.data()) == 0 && fstat(draft_.get(), &made) == 0);
  // The file system may keep a coarser time than it was given, and may have no permissions.
  change.draft.modified = Facts::of(made).modified;
  if (const mode_t mode = folder_.permissions_for(facts); (made.st_mode & 0777) != mode)
    fchmod(draft_.get(), mode);
  flusher_.add(std::move(draft_));
}

void Commit::delete_draft(Change& change) {
  if (&change == &changes_.back()) draft_ = {};
  if (const std::uint64_t file = std::exchange(change.draft.file, Copy::kNoFile); file != Copy::kNoFile)
    unlinkat(folder_.home().own.get(), Folder::draft_name(file).c_str(), 0);
}

void Commit::delete_drafts() {
  for (Change& change : changes_) delete_draft(change);
}

void Commit::publish(bool adds_only) {
  adds_only_ = adds_only;
  if (in_put_) throw Fault{Problem::bad_request};
  arrived_ = folder_.next_count();
  const auto fail_all = [this](int error) {
    for (Change& change : changes_) {
      if (error != 0 && !change.fault) change.fault = Fault::from_errno(Problem::flush, error);
    }
  };
  if (std::ranges::any_of(changes_,
                          [](const Change& change) { return change.draft.file != Copy::kNoFile; })) {
    flusher_.add(File(openat(folder_.home().own.get(), ".", kFolderFlags)));
    fail_all(flusher_.flush());
  }

  std::vector<Change*> good;
  for (Change& change : changes_) {
    if (!change.fault) good.push_back(&change);
  }
  auto lock = folder_.lock();
  folder_.look_again();
  if (!good.empty()) record(good);
  lock.unlock();

  delete_drafts();
  replaced_files_.clear();
  const int error = moves_.empty() ? 0 : folder_.flush_folders(moves_);
  fail_all(error);
  lock.lock();
  for (const std::int64_t number : journal_) {
    if (error == 0) folder_.retire(number);
  }
}

// On a full disk, removals go in smaller and smaller groups, each of which makes room for the next.
void Commit::record(std::span<Change* const> changes) {
  const auto is_removal = [](const Change* change) {
    return change->verb == Verb::remove || is_flag(change->name);
  };
  for (bool retried = false;; retried = true) {
    try {
      return record_once(changes);
    } catch (const Fault& fault) {
      const bool full = service::is_disk_full(fault.error_number) && fault.problem != Problem::flush;
      const bool needs_room = full && std::ranges::all_of(changes, is_removal);
      if (needs_room && !retried) {
        replaced_files_.clear();
        folder_.give_up_reserve();
        continue;
      }
      if (needs_room && changes.size() > 1) break;
      for (Change* change : changes) {
        if (!change->fault) change->fault = fault;
        if (!full && change->draft.file != Copy::kNoFile)
          folder_.delete_after_next_commit(std::exchange(change->draft.file, Copy::kNoFile));
      }
      return;
    }
  }
  record(changes.first(changes.size() / 2));
  record(changes.subspan(changes.size() / 2));
}

void Commit::record_once(std::span<Change* const> changes) {
  std::map<std::string_view, Outcome> outcomes;
  for (Change* change : changes) {
    attempt(*change, [&] {
      auto found = outcomes.find(change->name);
      if (found == outcomes.end()) {
        const Folder::Found before = folder_.find(change->name);
        found = outcomes.emplace(change->name, Outcome{before, before.entry}).first;
      }
      if (!adds_only_ || is_new(*change, found->second)) apply(*change, found->second);
    });
  }
  // What is in a folder is removed before the folder, and is put after it.
  std::vector<Move> removals;
  std::vector<Move> moves;
  for (auto& [name, outcome] : outcomes) {
    if (outcome.changes.empty()) continue;
    if (std::optional<Move> move = plan(std::string(name), outcome))
      (outcome.after.copies.empty() ? removals : moves).push_back(std::move(*move));
    folder_.index().write(name, outcome.after);
  }
  moves.insert(moves.begin(), removals.rbegin(), removals.rend());
  const std::int64_t number = folder_.next_count();
  folder_.commit(number, moves);
  journal_.push_back(number);

  // A name whose files cannot be moved gets its old entry back.
  std::vector<std::string> stuck;
  std::erase_if(moves, [&](const Move& move) {
    try {
      folder_.carry_out(move);
      return false;
    } catch (const Fault& fault) {
      for (Change* change : outcomes.at(move.name).changes) change->fault = fault;
      stuck.push_back(move.name);
      return true;
    }
  });
  moves_.insert(moves_.end(), moves.begin(), moves.end());
  if (stuck.empty()) return;
  for (const bool last_try : {false, true}) {
    try {
      for (const std::string& name : stuck) folder_.index().write(name, outcomes.at(name).before.entry);
      return folder_.commit(number, moves);
    } catch (const Fault&) {
      if (!last_try) folder_.give_up_reserve();
    }
  }
  // The journal keeps those moves for the next start, which needs their drafts.
  journal_.pop_back();
  for (const std::string& name : stuck) {
    for (Change* change : outcomes.at(name).changes) change->draft = {};
  }
}

// Where the bytes of a put are: in its draft, or in the file of a version that has the same.
Copy Commit::copy_for(const Change& change, const Outcome& outcome) {
  const Version& version = change.about.version;
  Copy copy{version, change.draft.file, change.draft.modified};
  if ((change.flags & Record::kKeep) != 0 && !version.facts.is_folder()) {
    // No file is deleted before the commit, even if an earlier change has replaced its version.
    std::vector<Copy> copies = outcome.after.copies;
    copies.insert(copies.end(), outcome.before.entry.copies.begin(), outcome.before.entry.copies.end());
    const auto same = std::ranges::find_if(copies, [&](const Copy& other) {
      const Version& held = other.version;
      return held.is_sound() && (held.has(Version::kStray)
                                     ? held.id == change.about.copy && held.facts.size == version.facts.size
                                     : held.facts.has_bytes_of(version.facts));
    });
    if (same == copies.end()) throw Fault{Problem::changed};
    copy.file = same->file;
    copy.modified = same->modified;
  }
  copy.version.flags &= Version::kFinished;
  if ((change.flags & Record::kRepair) != 0) return copy;
  copy.version.flags |= Version::kOwnStamp;
  copy.version.stamp = {folder_.greeting().run, folder_.next_count()};
  copy.arrived = arrived_;
  return copy;
}

// For a client that may only add. It returns false for a change that succeeds and does nothing, as a put of
// what is there does. Nothing that the client says may come to cover another version, here or in a repair.
bool Commit::is_new(Change& change, const Outcome& outcome) {
  const bool flag = is_flag(change.name);
  if ((change.flags & Record::kRepair) != 0 || (change.verb != Verb::put && !flag))
    throw Fault{Problem::forbidden};
  if (change.verb != Verb::put) return false;
  const std::vector<Copy>& copies = outcome.after.copies;
  Version& version = change.about.version;
  if (!flag && (!copies.empty() || outcome.before.at_name.st_mode != 0)) {
    const auto is_same = [&](const Copy& copy) {
      return copy.version.is_sound() && copy.version.facts.is_like(version.facts);
    };
    // A folder that no put has named stays as it is too.
    const bool folders =
        copies.empty() && version.facts.is_folder() && S_ISDIR(outcome.before.at_name.st_mode);
    if (!folders && std::ranges::none_of(copies, is_same)) throw Fault{Problem::exists};
    change.flags |= Record::kKeep;
    return false;
  }
  if (!std::exchange(change.confined, true)) {
    version.id = unchosen(version.id);
    if (flag && version.facts.origin != 0) version.facts.origin = unchosen(version.facts.origin);
  }
  version.time = std::min(version.time, wall_clock());
  change.about.replaced = {};
  for (const Copy& copy : copies) {
    if (copy.version.id != version.id) change.about.replaced.add_id_of(copy.version);
  }
  return true;
}

// A put that has been replaced already, or that has come before, succeeds too.
void Commit::apply(Change& change, Outcome& outcome) {
  Entry next = outcome.after;
  next.replaced.add(change.about.replaced);
  std::erase_if(next.copies, [&](const Copy& copy) { return next.replaced.covers(copy.version); });
  // The client has not seen this file, and only another listing can tell whether it is one to be replaced.
  if ((change.flags & Record::kRepair) == 0 && !next.copies.empty() &&
      outcome.after.may_be_a_lost_version(next.copies.back()))
    throw Fault{Problem::changed};
  if (change.verb == Verb::put && !next.replaced.covers(change.about.version)) {
    Copy copy = copy_for(change, outcome);
    const Facts& facts = copy.version.facts;
    for (Copy& other : next.copies) {
      if (other.version.facts.is_folder() != facts.is_folder()) throw Fault{Problem::not_a_file};
      const bool stray = other.version.has(Version::kStray);
      if (stray || !other.version.facts.has_bytes_of(facts)) continue;
      other.file = copy.file;
      other.modified = copy.modified;
      other.version.flags &= Version::kOwnStamp | Version::kFinished;
    }
    // A stray that is kept becomes this version.
    std::erase_if(next.copies, [&](const Copy& other) {
      return other.version.has(Version::kStray) &&
             (copy.file == other.file || other.version.id == copy.version.id);
    });
    if (next.copies.size() >= kMaxVersions) throw Fault{Problem::contested};
    folder_.prepare(change.name, outcome.before, facts.is_folder());
    if (std::ranges::none_of(next.copies,
                             [&](const Copy& other) { return other.version.id == copy.version.id; }))
      next.copies.insert(std::ranges::upper_bound(next.copies, copy.arrived, std::greater(), &Copy::arrived),
                         std::move(copy));
  }
  change.removed = next.copies.empty() && !outcome.after.copies.empty();
  if (!next.copies.empty()) next.removed = 0;
  if (next.copies.empty() && (change.removed || next.removed == 0))
    next.removed = (change.flags & Record::kRepair) != 0 && change.about.version.time != 0
                       ? change.about.version.time
                       : arrived_;
  outcome.after = std::move(next);
  outcome.changes.push_back(&change);
}

// A file keeps the name for as long as any version needs it. Then the first of the others takes its place.
std::optional<Move> Commit::plan(const std::string& name, Outcome& outcome) {
  if (is_flag(name)) return std::nullopt;
  const struct stat& there = outcome.before.at_name;
  Entry& after = outcome.after;
  Move move{name};
  for (const Copy& copy : outcome.before.entry.copies) {
    if (is_own_file(copy.file) && !after.has_file(copy.file)) move.drop.push_back(copy.file);
  }
  if (!after.has_file(Copy::kAtName)) {
    for (Copy& copy : after.copies) {
      if (copy.version.has(Version::kLost)) copy.file = Copy::kNoFile;
      if (move.place == 0 && is_own_file(copy.file)) move.place = copy.file;
      if (move.place != 0 && copy.file == move.place) copy.file = Copy::kAtName;
    }
    if (S_ISREG(there.st_mode) && move.place == 0) {
      move.clear = Move::Clear::file;
      move.origin = origin_of(there);
    }
    // It is held open, so that its blocks are freed outside the lock.
    if (S_ISREG(there.st_mode) && there.st_size > off_t{kChunk} && replaced_files_.size() < 64)
      replaced_files_.push_back(folder_.open(name, {.file = Copy::kAtName}));
  }
  if (after.is_folder()) {
    const mode_t mode = folder_.permissions_for(after.copies.front().version.facts);
    if (there.st_mode != (S_IFDIR | mode)) move.folder_mode = mode;
  } else if (S_ISDIR(there.st_mode) && after.copies.empty()) {
    move.clear = Move::Clear::folder;
  }

  // A file is never opened to more users than the one that had its name, or than any version that it holds.
  for (const Change* change : outcome.changes) {
    const mode_t wanted = folder_.permissions_for(change->about.version.facts);
    const mode_t narrow = S_ISREG(there.st_mode) ? wanted & (there.st_mode | 0700) : wanted;
    if (change->draft.file == Copy::kNoFile) {
      if ((change->flags & Record::kKeep) != 0 && S_ISREG(there.st_mode) &&
          (there.st_mode & 077 & ~wanted) != 0)
        fchmod(folder_.open(name, {.file = Copy::kAtName}).get(), narrow);
      continue;
    }
    if (narrow != wanted)
      fchmodat(folder_.home().own.get(), Folder::draft_name(change->draft.file).c_str(), narrow, 0);
    if (after.has_file(change->draft.file)) move.keep.push_back(change->draft.file);
  }
  if (move.clear == Move::Clear::nothing && move.place == 0 && move.folder_mode == 0 && move.keep.empty() &&
      move.drop.empty())
    return std::nullopt;
  return move;
}

}  // namespace tagwire::store
