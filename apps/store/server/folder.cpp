// Opens a store's folder, and finds out what is known of a name in it.
#include "apps/store/server/folder.hpp"

#include <sys/file.h>

#include <filesystem>

#include "apps/store/server/stamp.hpp"

namespace tagwire::store {

void check(bool succeeded, Problem otherwise) {
  if (succeeded) return;
  switch (errno) {
    case ENAMETOOLONG: throw Fault{Problem::bad_name};
    case ELOOP: throw Fault{Problem::symlink};
    case ENOTDIR: throw Fault{Problem::not_a_file};
    default: throw Fault::from_errno(errno == ENOENT ? Problem::missing : otherwise);
  }
}

Folder::Folder(const std::string& path) : umask_(current_umask()) {
  namespace fs = std::filesystem;
  const auto require = [&](bool holds, const std::string& step, const std::string& cure) {
    if (!holds)
      throw Error(Error::Kind::system,
                  "store " + path + ": cannot " + step + " (" + service::error_text() + "); " + cure);
  };
  const std::string cure = "give a folder that you can write, in one that exists";
  const bool created = mkdir(path.c_str(), 0777) == 0;
  require(created || errno == EEXIST, "create it", cure);
  root_ = File(::open(path.c_str(), kFolderFlags & ~O_NOFOLLOW));
  require(static_cast<bool>(root_), "open it", cure);
  require(!created || fsync(File(openat(root_.get(), "..", kFolderFlags)).get()) == 0, "flush it",
          "check the disk");

  has_attributes_ = fgetxattr(root_.get(), kStampName, nullptr, 0) >= 0 || errno != ENOTSUP;

  const std::string own(kOwnFolder);
  require(mkdirat(root_.get(), own.c_str(), 0700) == 0 || errno == EEXIST, "write in it", cure);
  own_ = File(openat(root_.get(), own.c_str(), kFolderFlags));
  require(static_cast<bool>(own_), "open " + own, "move that out of the way");
  require(flock(own_.get(), LOCK_EX | LOCK_NB) == 0, "lock it", "stop the other server that uses it");
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(fs::path(path) / own, ignored)) {
    if (entry.path().filename().string().starts_with("draft-")) fs::remove(entry, ignored);
  }
  require(removals_.load(own_), "read its log of removals", "check the disk, and the owner of " + own);
}

Folder::Entry Folder::absent(std::string_view name) const {
  const auto version = removals_.version_of(name);
  return {.facts = version ? std::optional(Facts{.version = *version}) : std::nullopt};
}

Folder::Entry Folder::find(PathCursor& cursor, std::string_view name) const {
  if (!valid_name(name)) throw Fault{Problem::bad_name};
  if (cursor.seek(name, /*create=*/false)) return inspect(cursor.parent(), cursor.leaf(), name);
  check(errno == ENOENT || errno == ENOTDIR);
  return absent(name);
}

// A stamp holds for as long as the file has the time of modification that the stamp names. A file without
// such a stamp has been copied in or edited. It is taken as it is, and its time is its version.
Folder::Entry Folder::inspect(int parent, const char* leaf, std::string_view name) const {
  Entry entry = absent(name);
  struct stat on_disk{};
  if (fstatat(parent, leaf, &on_disk, AT_SYMLINK_NOFOLLOW) != 0) {
    check(errno == ENOENT);
    return entry;
  }
  if (S_ISREG(on_disk.st_mode) || S_ISDIR(on_disk.st_mode)) {
    entry.file = File(openat(parent, leaf, kFileFlags));
    if (!entry.file && errno == ENOENT) return entry;
    if (!entry.file || fstat(entry.file.get(), &on_disk) != 0)
      entry.unreadable = Fault::from_errno(Problem::disk);
  }
  entry.mode_on_disk = on_disk.st_mode;
  const std::optional<Facts> stamp = entry.file ? read_stamp(entry.file) : std::nullopt;
  if (!entry.is_object() && !stamp) return entry;
  Facts facts = Facts::of(on_disk);
  if (stamp && stamp->is_folder() == facts.is_folder() &&
      (facts.is_folder() || stamp->modified == facts.modified)) {
    facts = *stamp;
    facts.size = Facts::of(on_disk).size;
  } else {
    facts.version = std::max(facts.modified, stamp ? above(stamp->version) : INT64_MIN);
  }
  // What is there has come after any removal.
  if (entry.facts) facts.version = std::max(facts.version, above(entry.facts->version));
  entry.facts = facts;
  return entry;
}

}  // namespace tagwire::store
