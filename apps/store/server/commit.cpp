// Writes drafts, flushes them, gives them their names, and takes that back if the last flush fails.
#include "apps/store/server/commit.hpp"

#include <dirent.h>

#include <algorithm>
#include <ranges>

#include "apps/store/server/stamp.hpp"

namespace tagwire::store {
namespace {

using Undo = Commit::Change::Undo;

template <class Step>
void attempt(Commit::Change& change, Step step) {
  try {
    if (!change.fault) step();
  } catch (const Fault& fault) {
    change.fault = fault;
  }
}

// Removes a folder that holds nothing but such folders, as a put that was cut short can leave. A folder that
// came in a tree stays.
bool prune(int parent, const char* name, std::size_t depth = 0) {
  const File folder(depth < kMaxName / 2 ? openat(parent, name, kFolderFlags) : -1);
  if (!folder || read_stamp(folder)) return false;
  const std::unique_ptr<DIR, int (*)(DIR*)> entries(fdopendir(dup(folder.get())), closedir);
  while (const dirent* entry = entries ? readdir(entries.get()) : nullptr) {
    const std::string_view part = entry->d_name;
    if (part != "." && part != ".." && !prune(folder.get(), entry->d_name, depth + 1)) return false;
  }
  return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

}  // namespace

Commit::~Commit() {
  {
    const std::scoped_lock lock(folder_.names_);
    leave();
  }
  for (const Change& change : changes_) {
    if (!change.draft.empty()) unlinkat(folder_.own_.get(), change.draft.c_str(), 0);
  }
}

void Commit::add(const Record& record) {
  if (in_put_ && (record.verb != Verb::put || record.name != changes_.back().name))
    throw Fault{Problem::bad_request};
  if (!in_put_) changes_.push_back({record.verb, record.flags, std::string(record.name), record.facts});
  if (record.verb != Verb::put) return;
  Change& change = changes_.back();
  const bool first = !std::exchange(in_put_, record.has(Record::kMore));
  attempt(change, [&] {
    if (record.fault) throw Fault{Problem::withdrawn};
    if (first) begin_put(change);
    if (change.facts.is_folder()) return;
    check(draft_.write(record.data, draft_size_));
    // The disk works while the rest arrives. Any failure shows in the flush.
    if (in_put_ && record.data.size() > kChunk / 2)
      sync_file_range(draft_.get(), static_cast<off_t>(draft_size_), std::ssize(record.data),
                      SYNC_FILE_RANGE_WRITE);
    draft_size_ += record.data.size();
    if (!in_put_) end_put(change, record.facts);
  });
  if (service::is_disk_full(change.fault.error_number)) throw Fault(change.fault);
}

// On disk an object has its own permissions, less the server's umask, and the server can always read it.
// Other permissions there were set by hand or by release 0.1, and pass to the next version.
void Commit::begin_put(Change& change) {
  Facts& facts = change.facts;
  if (!facts.is_object_or_folder()) throw Fault{Problem::bad_request};
  const Folder::Entry old = folder_.find(cursor_, change.name);
  if (S_ISLNK(old.mode_on_disk)) throw Fault{Problem::symlink};
  if (old.facts && (change.flags & Record::kRepair) == 0)
    facts.version = std::max(facts.version, above(old.facts->version));
  facts.mode &= S_IFMT | 0777;
  if (facts.is_folder()) return;

  const auto usual = [this](const Facts& of) {
    return ((of.is_link() ? 0666 : of.permissions()) | 0400) & ~folder_.umask_;
  };
  const bool replaces_file = old.is_object() && !old.facts->is_link();
  if ((change.flags & Record::kKeepMode) != 0)
    facts.mode = replaces_file ? old.facts->mode : facts.mode & ~folder_.umask_;
  change.mode_on_disk = usual(facts);
  if (old.is_object() && (!old.facts->has(Facts::kStamped) || (old.mode_on_disk & 0777) != usual(*old.facts)))
    change.mode_on_disk = narrowed(old.mode_on_disk, facts.mode);
  change.draft = "draft-" + std::to_string(++folder_.last_draft_);
  draft_ =
      File(openat(folder_.own_.get(), change.draft.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  draft_size_ = 0;
  check(static_cast<bool>(draft_));
}

// The stamp names the time as the file system has kept it, which may be coarser than it was given.
void Commit::end_put(Change& change, const Facts& last) {
  const File draft = std::move(draft_);
  Facts& facts = change.facts;
  struct stat on_disk{};
  check(futimens(draft.get(), last.times().data()) == 0 && fstat(draft.get(), &on_disk) == 0);
  facts.modified = Facts::of(on_disk).modified;
  facts.checksum = last.checksum;
  check(!facts.has(Facts::kStamped) || write_stamp(draft, facts));
  check((on_disk.st_mode & 0777) == change.mode_on_disk || fchmod(draft.get(), change.mode_on_disk) == 0);
}

void Commit::seal() {
  const std::scoped_lock lock(folder_.names_);
  folder_.commits_.push_back(this);
}

void Commit::publish() {
  if (in_put_) throw Fault{Problem::bad_request};
  std::unique_lock lock(folder_.names_);
  for (const Change& change : changes_) names_.insert(change.name);
  if (changes_.empty()) return leave();
  lock.unlock();
  flush_drafts();

  lock.lock();
  claim_names(lock);
  PathCursor cursor(folder_.root());
  for (Change& change : changes_) attempt(change, [&] { apply(change, cursor); });
  lock.unlock();

  // This frees their blocks, which the log of removals may need.
  removed_files_.clear();
  Fault fault;
  try {
    check(is_large() ? syncfs(folder_.root().get()) == 0 : fsync(folder_.root().get()) == 0, Problem::flush);
    for (const File& folder : to_flush_) check(fsync(folder.get()) == 0, Problem::flush);
    folder_.removals_.add(removals_);
  } catch (const Fault& failure) {
    fault = failure;
  }

  lock.lock();
  if (fault) undo(fault);
  for (Commit* earlier :
       std::ranges::subrange(folder_.commits_.begin(), std::ranges::find(folder_.commits_, this))) {
    for (const Change& change : changes_) {
      if (!change.fault && (change.flags & Record::kRepair) == 0 &&
          (earlier->names_.empty() || earlier->names_.contains(change.name)))
        earlier->superseded_.insert(change.name);
    }
  }
  leave();
}

void Commit::leave() {
  if (folder_.commits_.remove(this) > 0) folder_.commit_ended_.notify_all();
}

void Commit::flush_drafts() {
  const bool has_drafts =
      std::ranges::any_of(changes_, [](const Change& each) { return !each.draft.empty(); });
  const int error = is_large() && has_drafts && syncfs(folder_.root().get()) != 0 ? errno : 0;
  for (Change& change : changes_) {
    attempt(change, [&] {
      if (error != 0) throw Fault::from_errno(Problem::flush, error);
      if (is_large() || change.draft.empty()) return;
      const File draft(openat(folder_.own_.get(), change.draft.c_str(), O_RDONLY | O_CLOEXEC));
      check(draft && fsync(draft.get()) == 0, Problem::flush);
    });
  }
}

// A name belongs to one commit from when it changes until that is durable or taken back.
void Commit::claim_names(std::unique_lock<std::mutex>& lock) {
  const auto conflicts = [this](const Commit* other) {
    return other->claims_names_ && std::ranges::any_of(names_, [other](std::string_view name) {
             return other->names_.contains(name);
           });
  };
  folder_.commit_ended_.wait(lock, [&] { return std::ranges::none_of(folder_.commits_, conflicts); });
  claims_names_ = true;
}

void Commit::apply(Change& change, PathCursor& cursor) {
  if (superseded_.contains(change.name)) return;
  Folder::Entry old = folder_.find(cursor, change.name);
  if (S_ISLNK(old.mode_on_disk)) throw Fault{Problem::symlink};
  if ((change.flags & Record::kRepair) != 0 && old.facts && old.facts->version > change.facts.version) return;
  if (change.verb == Verb::remove) return remove(change, cursor, old);
  if (old.facts && (change.flags & Record::kRepair) == 0 && old.facts->version >= change.facts.version)
    raise_version(change, above(old.facts->version));
  check(cursor.seek(change.name, /*create=*/true));
  // All of them: another put may have made one, and not flushed it yet.
  keep_for_flush(cursor);
  change.facts.is_folder() ? put_folder(change, cursor, old) : put_object(change, cursor, old);
}

// Another put or removal has ended while this one was under way. Only a writable file takes an attribute.
void Commit::raise_version(Change& change, std::int64_t version) {
  change.facts.version = version;
  if (change.draft.empty() || !change.facts.has(Facts::kStamped)) return;
  File draft(openat(folder_.own_.get(), change.draft.c_str(), O_RDONLY | O_CLOEXEC));
  check(draft && fchmod(draft.get(), 0600) == 0 && write_stamp(draft, change.facts) &&
        fchmod(draft.get(), change.mode_on_disk) == 0);
  if (!is_large()) to_flush_.push_back(std::move(draft));
}

// An old object changes places with the draft, so that it can be put back, and is then deleted as the draft.
void Commit::put_object(Change& change, PathCursor& cursor, const Folder::Entry& old) {
  if (old.mode_on_disk != 0 && !old.is_object() && !prune(cursor.parent(), cursor.leaf()))
    throw Fault{Problem::not_a_file};
  const auto move = [&](unsigned flags) {
    return renameat2(folder_.own_.get(), change.draft.c_str(), cursor.parent(), cursor.leaf(), flags) == 0;
  };
  if (old.is_object() && move(RENAME_EXCHANGE)) {
    change.undo = Undo::exchange;
    return;
  }
  check(move(0));
  change.draft.clear();
  if (!old.is_object()) change.undo = Undo::unlink;
}

void Commit::put_folder(Change& change, PathCursor& cursor, const Folder::Entry& old) {
  check(!old.is_object() || unlinkat(cursor.parent(), cursor.leaf(), 0) == 0);
  check(mkdirat(cursor.parent(), cursor.leaf(), 0700) == 0 || errno == EEXIST);
  File folder(openat(cursor.parent(), cursor.leaf(), kFolderFlags));
  check(folder && fchmod(folder.get(), (change.facts.permissions() | 0700) & ~folder_.umask_) == 0);
  check(write_stamp(folder, change.facts));
  if (!is_large()) to_flush_.push_back(std::move(folder));
}

// The removal is recorded even if the object is missing, since another mirror had it.
void Commit::remove(Change& change, PathCursor& cursor, Folder::Entry& old) {
  const bool removes_folder = old.facts && old.facts->is_folder() && (change.flags & Record::kOneObject) == 0;
  if (old.is_object()) {
    check(unlinkat(cursor.parent(), cursor.leaf(), 0) == 0);
    // Held open, so that its blocks are freed outside the lock.
    if (old.facts->size > kChunk && removed_files_.size() < 64) removed_files_.push_back(std::move(old.file));
  } else if (removes_folder) {
    check(fremovexattr(old.file.get(), kStampName) == 0);
    unlinkat(cursor.parent(), cursor.leaf(), AT_REMOVEDIR);
    if (!is_large()) to_flush_.push_back(std::move(old.file));
  } else {
    change.fault = {Problem::missing};
  }
  const bool keeps_version = !old.facts || (change.flags & Record::kRepair) != 0;
  removals_.emplace_back(change.name, keeps_version
                                          ? change.facts.version
                                          : std::max(change.facts.version, above(old.facts->version)));
  if (change.fault) return;
  keep_for_flush(cursor);
  while (!cursor.levels().empty() && !read_stamp(cursor.levels().back().folder) && cursor.leave() &&
         unlinkat(cursor.parent(), cursor.leaf(), AT_REMOVEDIR) == 0) {
  }
}

void Commit::keep_for_flush(const PathCursor& cursor) {
  if (is_large()) return;
  for (const PathCursor::Level& level : cursor.levels())
    check(static_cast<bool>(to_flush_.emplace_back(fcntl(level.folder.get(), F_DUPFD_CLOEXEC, 0))));
}

void Commit::undo(Fault fault) {
  PathCursor cursor(folder_.root());
  for (Change& change : std::views::reverse(changes_)) {
    if (!change.fault || change.fault.problem == Problem::missing) change.fault = fault;
    if (change.undo == Undo::nothing || !cursor.seek(change.name, /*create=*/false)) continue;
    change.undo == Undo::unlink ? unlinkat(cursor.parent(), cursor.leaf(), 0)
                                : renameat2(folder_.own_.get(), change.draft.c_str(), cursor.parent(),
                                            cursor.leaf(), RENAME_EXCHANGE);
  }
}

}  // namespace tagwire::store
