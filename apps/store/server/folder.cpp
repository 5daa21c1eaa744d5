// Compares a name's files with its entry, moves them, and recovers from a crash.
#include "apps/store/server/folder.hpp"

#include <filesystem>
#include <set>

#include <fmt/format.h>

#include "apps/service/in_memory.hpp"
#include "apps/store/checksum.hpp"
#include "apps/store/flusher.hpp"
#include "apps/store/server/migration.hpp"
#include "apps/store/walk.hpp"

namespace tagwire::store {
namespace {

namespace fs = std::filesystem;

constexpr off_t kReserveBytes = 256 << 10;

std::string kept_name(std::uint64_t file) { return fmt::format("kept-{:016x}", file); }

// Removes a folder that holds nothing but such folders.
bool prune(int parent, const char* name) {
  Walk walk;
  if (!walk.enter(parent, name, "")) return false;
  while (const auto item = walk.next()) {
    if (!item->is_folder || !prune(item->parent, item->leaf.c_str())) return false;
  }
  return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

}  // namespace

Folder::Folder(Home home, const service::Log& log)
    : home_(std::move(home)),
      greeting_{home_.identity, service::random_id(), service::in_memory(home_.root.get()) ? 1U : 0U},
      cursor_(home_.root) {
  try {
    open_index(log);
    if (!home_.read_only) recover();
  } catch (const Fault& fault) {
    const std::string cause =
        fault.error_number == EUCLEAN
            ? "its index is damaged; move .tagwire/index* away, serve it again, and repair it from a mirror"
            : "cannot open its index, or finish its last changes: " + explain(fault);
    throw Error(Error::Kind::system, fmt::format("store {}: {}", home_.path, cause));
  } catch (const Error& error) {
    throw Error(error.kind(), fmt::format("store {}: {}", home_.path, error.what()));
  }
}

// SQLite writes even to open a database. So a disk that is read-only, as after errors, is served from a copy.
void Folder::open_index(const service::Log& log) {
  const fs::path own = fs::absolute(home_.path) / kOwnFolder;
  std::string scratch = fs::temp_directory_path() / "tagwire-XXXXXX";
  const auto remove = [](const char* path) { fs::remove_all(path); };
  const std::unique_ptr<const char, decltype(remove)> copy(home_.read_only ? mkdtemp(scratch.data())
                                                                           : nullptr);
  check(copy || !home_.read_only);
  for (const char* name : {"index", "index-wal"}) {
    if (copy && fs::exists(own / name)) fs::copy_file(own / name, fs::path(scratch) / name);
  }
  index_.emplace((copy ? fs::path(scratch) : own) / "index");
  if (!index_->is_new()) return;
  if (fs::exists(own / "reserve"))
    log("the index has gone, and with it the checksums, owners and links; repair this store from a mirror");
  migrate(home_, *index_, log);
}

Folder::~Folder() { empty_journal(); }

// Somebody may rearrange the files while no server runs. If this fails, the moves are only looked at again.
void Folder::empty_journal() try {
  if (!retired_.empty()) commit(retired_.back(), {});
} catch (const Fault&) {
  return;
}

void Folder::recover() {
  const auto journal = index_->journal();
  for (const auto& [number, bytes] : journal) {
    std::vector<Move> moves;
    if (!decode(bytes, moves)) throw Fault::from_errno(Problem::disk, EUCLEAN);
    for (const Move& move : moves) carry_out(move);
    if (const int error = flush_folders(moves); error != 0) throw Fault::from_errno(Problem::flush, error);
    retire(number);
    count_ = std::max(count_.load(), number);
  }
  Walk own;
  check(own.enter(home_.own.get(), ".", ""));
  while (const auto item = own.next()) {
    if (item->leaf.starts_with("draft-") || item->leaf == "removed")
      unlinkat(item->parent, item->leaf.c_str(), 0);
  }
  empty_journal();
  set_reserve_aside();
}

void Folder::set_reserve_aside() {
  const File reserve(openat(home_.own.get(), "reserve", O_RDWR | O_CREAT | O_CLOEXEC, 0600));
  has_reserve_ = posix_fallocate(reserve.get(), 0, kReserveBytes) == 0;
}

void Folder::give_up_reserve() {
  unlinkat(home_.own.get(), "reserve", 0);
  has_reserve_ = false;
  index_->reuse_log();
}

std::string Folder::draft_name(std::uint64_t file) { return fmt::format("draft-{:016x}", file); }

// The server can always read it.
mode_t Folder::permissions_for(const Facts& facts) const {
  return (facts.permissions() | (facts.is_folder() ? 0700 : 0400)) & ~umask_;
}

Folder::Found Folder::find(std::string_view name) {
  if (!valid_name_or_flag(name)) throw Fault{Problem::bad_name};
  Found found{index_->read(name)};
  if (!is_flag(name)) inspect(name, found);
  return found;
}

// A file is its version's for as long as it has the time that the index names. Any other is a stray: it has
// been copied in or edited, and is taken as it is.
void Folder::inspect(std::string_view name, Found& found) {
  struct stat& at_name = found.at_name;
  const bool reached = cursor_.seek(name, /*create=*/false) &&
                       fstatat(cursor_.parent(), cursor_.leaf(), &at_name, AT_SYMLINK_NOFOLLOW) == 0;
  if (!reached && errno == ELOOP) at_name.st_mode = S_IFLNK;
  const bool hidden = !reached && errno != ENOENT && errno != ENOTDIR && errno != ELOOP;
  const bool is_file = S_ISREG(at_name.st_mode);
  const bool unreadable =
      hidden || (is_file && faccessat(cursor_.parent(), cursor_.leaf(), R_OK, AT_EACCESS) != 0);
  check(!hidden || found.entry.has_file(Copy::kAtName));
  const Facts there = Facts::of(at_name);

  for (Copy& copy : found.entry.copies) {
    Version& version = copy.version;
    if (version.facts.is_folder()) continue;
    if (copy.file == Copy::kAtName) {
      if (!hidden && (!is_file || there.modified != copy.modified)) {
        version.flags |= Version::kLost;
      } else if (unreadable || there.size != version.facts.size) {
        version.flags |= Version::kUnreadable;
      }
    } else if (struct stat kept{}; fstatat(home_.own.get(), kept_name(copy.file).c_str(), &kept, 0) != 0) {
      version.flags |= errno == ENOENT || copy.file == Copy::kNoFile ? Version::kLost : Version::kUnreadable;
    } else {
      // Nobody edits these, so whatever time it has goes with it to the name.
      copy.modified = Facts::of(kept).modified;
      if (Facts::of(kept).size != version.facts.size) version.flags |= Version::kUnreadable;
    }
  }
  // A folder that no put has named counts only if it shuts somebody out, as it must in a restore too.
  if (S_ISDIR(there.mode) && (0777 & ~umask_ & ~there.mode) != 0 && !found.entry.is_folder() &&
      name != "lost+found") {
    const Facts facts{.modified = there.modified, .mode = there.mode & (S_IFMT | 0777)};
    found.entry.copies.push_back({{.id = hash_of(at_name.st_ino, facts.mode),
                                   .time = there.modified,
                                   .flags = Version::kStray | Version::kHashed,
                                   .facts = facts}});
  }
  if (!is_file || found.entry.has_file(Copy::kAtName)) return;
  Version stray{
      .id = hash_of(origin_of(at_name), there),
      .time = there.modified,
      .flags = static_cast<std::uint16_t>(Version::kStray | (unreadable ? Version::kUnreadable : 0)),
      .facts = there};
  stray.facts.mode &= S_IFMT | 0777;
  found.entry.copies.push_back({stray, Copy::kAtName, there.modified});
}

File Folder::open(std::string_view name, const Copy& copy) {
  if (copy.file != Copy::kAtName)
    return File(openat(home_.own.get(), kept_name(copy.file).c_str(), kFileFlags));
  return File(cursor_.seek(name, /*create=*/false) ? openat(cursor_.parent(), cursor_.leaf(), kFileFlags)
                                                   : -1);
}

void Folder::prepare(std::string_view name, Found& found, bool for_folder) {
  if (is_flag(name)) return;
  const mode_t there = found.at_name.st_mode;
  if (S_ISLNK(there)) throw Fault{Problem::symlink};
  check(cursor_.seek(name, /*create=*/true));
  if (there == 0 || S_ISREG(there) || (S_ISDIR(there) && for_folder)) return;
  if (!S_ISDIR(there) || has_names_below(name) || !prune(cursor_.parent(), cursor_.leaf()))
    throw Fault{Problem::not_a_file};
  found.at_name = {};
}

bool Folder::has_names_below(std::string_view name) {
  const std::string below = std::string(name) + '/';
  for (auto next = index_->first_from(below); next && next->starts_with(below);
       next = index_->first_from(*next + '\0')) {
    if (!is_flag(*next) && !index_->read(*next).copies.empty()) return true;
  }
  return false;
}

void Folder::commit(std::int64_t number, const std::vector<Move>& moves) {
  for (const std::int64_t retired : retired_) index_->erase_journal(retired);
  moves.empty() ? index_->erase_journal(number) : index_->write_journal(number, encode(moves));
  index_->commit();
  retired_.clear();
  for (const std::uint64_t draft : std::exchange(doubtful_drafts_, {}))
    unlinkat(home_.own.get(), draft_name(draft).c_str(), 0);
  if (!has_reserve_ && std::ranges::any_of(moves, &Move::place)) set_reserve_aside();
}

// A file that is not there has been moved before.
bool Folder::rename_own(std::uint64_t file, int folder, const char* name) const {
  for (const std::string& source : {draft_name(file), kept_name(file)}) {
    if (renameat(home_.own.get(), source.c_str(), folder, name) == 0) return true;
    if (errno != ENOENT) return false;
  }
  return true;
}

void Folder::carry_out(const Move& move) {
  const int own = home_.own.get();
  const auto is_waiting = [own](std::uint64_t file) {
    return faccessat(own, draft_name(file).c_str(), F_OK, 0) == 0 ||
           faccessat(own, kept_name(file).c_str(), F_OK, 0) == 0;
  };
  for (const std::uint64_t file : move.keep) check(rename_own(file, own, kept_name(file).c_str()));
  if (move.clear != Move::Clear::nothing) clear(move);
  if (move.place != 0 && is_waiting(move.place))
    check(cursor_.seek(move.name, /*create=*/true) &&
          rename_own(move.place, cursor_.parent(), cursor_.leaf()));
  // The index alone makes a folder's version, so this is only for those who look at the files.
  if (move.folder_mode != 0 && index_->read(move.name).is_folder() &&
      cursor_.seek(move.name + "/.", /*create=*/true))
    fchmod(cursor_.parent(), move.folder_mode);
  for (const std::uint64_t file : move.drop) unlinkat(own, kept_name(file).c_str(), 0);
}

// A folder that no put has named goes with the last thing in it.
void Folder::clear(const Move& move) {
  const Entry entry = index_->read(move.name);
  struct stat there{};
  if (!cursor_.seek(move.name, /*create=*/false) ||
      fstatat(cursor_.parent(), cursor_.leaf(), &there, AT_SYMLINK_NOFOLLOW) != 0)
    return check(errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
  if (move.clear == Move::Clear::file) {
    if (origin_of(there) != move.origin || entry.has_file(Copy::kAtName)) return;
    check(unlinkat(cursor_.parent(), cursor_.leaf(), 0) == 0);
  } else if (entry.is_folder() || unlinkat(cursor_.parent(), cursor_.leaf(), AT_REMOVEDIR) != 0) {
    return;
  }
  std::string_view name = parent_of(move.name);
  while (!name.empty() && !index_->read(name).is_folder() && cursor_.leave() &&
         unlinkat(cursor_.parent(), cursor_.leaf(), AT_REMOVEDIR) == 0)
    name = parent_of(name);
}

// All on the way, since another commit may have made one and not flushed it yet.
int Folder::flush_folders(const std::vector<Move>& moves) const {
  Flusher flusher(home_.root.get());
  for (const File* folder : {&home_.own, &home_.root})
    flusher.add(File(openat(folder->get(), ".", kFolderFlags)));
  PathCursor cursor(home_.root);
  std::set<std::string_view> done;
  for (const Move& move : moves) {
    for (std::string_view name = parent_of(move.name);
         !name.empty() && flusher.needs_files() && done.insert(name).second; name = parent_of(name)) {
      if (cursor.seek(std::string(name) + "/.", /*create=*/false))
        flusher.add(File(openat(cursor.parent(), ".", kFolderFlags)));
    }
  }
  return flusher.flush();
}

}  // namespace tagwire::store
