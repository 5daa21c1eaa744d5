// Resolves object names to files, and publishes a put by flushing and renaming its temporary file.
#include "apps/store/folder.hpp"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/file.h>
#include <sys/vfs.h>

#include <filesystem>

namespace tagwire::store {
namespace {

constexpr int kFolderFlags = O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC;

void check(bool succeeded, Problem otherwise = Problem::disk) {
  if (succeeded) return;
  if (errno == ENAMETOOLONG) throw Fault{Problem::bad_name};
  throw Fault::from_errno(errno == ENOENT ? Problem::missing : otherwise);
}

// What has this name, or nothing.
std::optional<struct stat> inspect(int folder, const std::string& name) {
  struct stat facts{};
  if (fstatat(folder, name.c_str(), &facts, AT_SYMLINK_NOFOLLOW) != 0) {
    check(errno == ENOENT);
    return std::nullopt;
  }
  if (S_ISLNK(facts.st_mode)) throw Fault{Problem::symlink};
  return facts;
}

// Removes a folder that holds nothing but such folders, as a put that was cut short can leave.
bool prune(int parent, const char* name, std::size_t depth = 0) {
  const int descriptor = depth < kMaxName / 2 ? openat(parent, name, kFolderFlags) : -1;
  if (descriptor < 0) return false;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(fdopendir(descriptor), closedir);
  if (!folder) close(descriptor);
  while (const dirent* entry = folder ? readdir(folder.get()) : nullptr) {
    const std::string_view part = entry->d_name;
    if (part != "." && part != ".." && !prune(descriptor, entry->d_name, depth + 1)) return false;
  }
  return unlinkat(parent, name, AT_REMOVEDIR) == 0;
}

}  // namespace

Folder::Folder(const std::string& path) {
  namespace fs = std::filesystem;
  const auto require = [&](bool holds, const std::string& step, const std::string& cure) {
    if (!holds)
      throw Error(Error::Kind::system, "store " + path + ": cannot " + step + " (" +
                                           std::generic_category().message(errno) + "); " + cure);
  };
  const std::string cure = "give a folder that you can write, in one that exists";
  const bool created = mkdir(path.c_str(), 0777) == 0;
  require(created || errno == EEXIST, "create it", cure);
  root_ = File(::open(path.c_str(), kFolderFlags & ~O_NOFOLLOW));
  require(static_cast<bool>(root_), "open it", cure);
  require(!created || fsync(File(openat(root_.get(), "..", kFolderFlags)).get()) == 0, "flush it",
          "check the disk");

  const std::string own(kOwnFolder);
  require(mkdirat(root_.get(), own.c_str(), 0700) == 0 || errno == EEXIST, "write in it", cure);
  drafts_ = File(openat(root_.get(), own.c_str(), kFolderFlags));
  require(static_cast<bool>(drafts_), "open " + own, "move that out of the way");
  require(flock(drafts_.get(), LOCK_EX | LOCK_NB) == 0, "lock it", "stop the other server that uses it");
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::path(path) / own, ignored)) {
    if (entry.path().filename().string().starts_with("draft-")) fs::remove(entry, ignored);
  }
}

Folder::Place Folder::find(const std::string& name, bool create) const {
  if (!valid_name(name)) throw Fault{Problem::bad_name};
  Place place;
  check(static_cast<bool>(place.folders.emplace_back(openat(root_.get(), ".", kFolderFlags))));
  for (std::size_t start = 0;; start += place.leaf.size() + 1) {
    place.leaf = name.substr(start, name.find('/', start) - start);
    if (start + place.leaf.size() == name.size()) return place;
    if (const auto facts = inspect(place.parent(), place.leaf)) {
      if (!S_ISDIR(facts->st_mode)) throw Fault{Problem::not_a_file};
    } else {
      if (!create) throw Fault{Problem::missing};
      check(mkdirat(place.parent(), place.leaf.c_str(), 0777) == 0);
    }
    File next(openat(place.parent(), place.leaf.c_str(), kFolderFlags));
    check(static_cast<bool>(next));
    place.folders.push_back(std::move(next));
  }
}

bool Folder::in_memory() const {
  struct statfs system{};
  return fstatfs(root_.get(), &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

std::optional<struct stat> Folder::object_at(const Place& place) {
  const auto facts = inspect(place.parent(), place.leaf);
  if (facts && !S_ISREG(facts->st_mode)) throw Fault{Problem::not_a_file};
  return facts;
}

std::optional<mode_t> Folder::prepare_put(const std::string& name) {
  try {
    const std::scoped_lock lock(names_);
    const Place place = find(name, /*create=*/false);
    prune(place.parent(), place.leaf.c_str());
    if (const auto old = object_at(place)) return old->st_mode & 0777;
  } catch (const Fault& fault) {
    if (fault.problem != Problem::missing) throw;
  }
  return std::nullopt;
}

Folder::Object Folder::open(const std::string& name) const try {
  const Place place = find(name, /*create=*/false);
  if (!object_at(place)) throw Fault{Problem::missing};
  File file(openat(place.parent(), place.leaf.c_str(), O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC));
  struct stat facts{};
  check(file && fstat(file.get(), &facts) == 0);
  return {std::move(file), static_cast<std::uint64_t>(facts.st_size)};
} catch (const Fault& fault) {
  throw fault.problem == Problem::not_a_file ? Fault{Problem::missing} : fault;
}

void Folder::remove(const std::string& name) {
  // Held open, so that its blocks are freed outside the lock.
  const Object object = open(name);
  std::unique_lock lock(names_);
  const Place place = find(name, /*create=*/false);
  check(unlinkat(place.parent(), place.leaf.c_str(), 0) == 0);
  remove_empty_folders(place, name);
  lock.unlock();
  for (const File& folder : place.folders) check(fsync(folder.get()) == 0, Problem::flush);
}

void Folder::remove_empty_folders(const Place& place, std::string_view name) {
  for (std::size_t depth = place.folders.size() - 1; depth > 0; --depth) {
    name = name.substr(0, name.rfind('/'));
    const std::string part(name.substr(name.rfind('/') + 1));
    if (unlinkat(place.folders[depth - 1].get(), part.c_str(), AT_REMOVEDIR) != 0) return;
  }
}

Folder::Draft::Draft(Folder& folder)
    : folder_(folder),
      name_("draft-" + std::to_string(++folder.last_draft_)),
      file_(openat(folder.drafts_.get(), name_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  check(static_cast<bool>(file_));
}

Folder::Draft::~Draft() { unlinkat(folder_.drafts_.get(), name_.c_str(), 0); }

void Folder::Draft::write(std::span<const std::byte> bytes, std::uint64_t offset, bool more_follows) const {
  check(file_.write(bytes, offset));
  // The disk works while the rest arrives. Any failure shows in the final flush.
  if (more_follows)
    sync_file_range(file_.get(), static_cast<off_t>(offset), static_cast<off_t>(bytes.size()),
                    SYNC_FILE_RANGE_WRITE);
}

// An old object changes places with the draft, so that it can be put back, and is then deleted as the draft.
void Folder::Draft::publish(const std::string& name, const std::atomic<bool>& superseded) {
  struct stat own{};
  check(fstat(file_.get(), &own) == 0);
  if (const auto mode = folder_.prepare_put(name)) check(fchmod(file_.get(), *mode) == 0);
  check(fsync(file_.get()) == 0, Problem::flush);

  std::unique_lock lock(folder_.names_);
  if (superseded) return;
  const Place place = folder_.find(name, /*create=*/true);
  const auto move = [&](unsigned flags) {
    return renameat2(folder_.drafts_.get(), name_.c_str(), place.parent(), place.leaf.c_str(), flags) == 0;
  };
  const bool replaces = object_at(place).has_value();
  const bool exchanged = replaces && move(RENAME_EXCHANGE);
  check(exchanged || move(0));
  lock.unlock();

  // All of them: another put may have made one, and not flushed it yet.
  for (const File& folder : place.folders) {
    if (fsync(folder.get()) == 0) continue;
    const Fault fault = Fault::from_errno(Problem::flush);
    lock.lock();
    const auto now = inspect(place.parent(), place.leaf);
    if (now && now->st_ino == own.st_ino && exchanged) move(RENAME_EXCHANGE);
    if (now && now->st_ino == own.st_ino && !replaces) unlinkat(place.parent(), place.leaf.c_str(), 0);
    throw Fault(fault);
  }
}

}  // namespace tagwire::store
