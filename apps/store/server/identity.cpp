// Reads, compares and records a store's identity.
#include "apps/store/server/identity.hpp"

#include <sys/file.h>
#include <sys/statvfs.h>

#include <set>

#include <fmt/format.h>

#include "apps/service/records.hpp"
#include "apps/store/path_cursor.hpp"

namespace tagwire::store {
namespace {

namespace fs = std::filesystem;

// The path as it was given, and where it leads today. A link on the way may be what has changed.
std::set<std::string> spellings_of(const std::string& path) {
  std::error_code reported_by_open;
  const fs::path whole = fs::absolute(path, reported_by_open);
  return {(whole / "").lexically_normal(),
          (fs::weakly_canonical(whole, reported_by_open) / "").lexically_normal()};
}

}  // namespace

Home Home::open(const std::string& path, bool init, const service::Log& warn) {
  const auto require = [&](bool holds, std::string_view step, std::string_view cure) {
    if (!holds)
      throw Error(Error::Kind::system,
                  fmt::format("store {}: cannot {} ({}); {}", path, step, service::error_text(), cure));
  };
  const fs::path own = fs::path(path) / kOwnFolder;
  const std::set<std::string> spellings = spellings_of(path);
  require(access((own / "identity").c_str(), R_OK) == 0 || errno != EACCES, "read its identity",
          "check the owner of " + own.string());
  const std::uint64_t found = service::read_identity(own / "identity");
  for (const std::string& spelling : spellings) {
    const std::uint64_t expected = service::expected_at(spelling);
    if (init || expected == 0 || expected == found) continue;
    throw Error(
        Error::Kind::system,
        fmt::format("store {}: store {} was served here before, and now there is {}; mount its disk, or "
                    "add --init once to serve {} here",
                    path, identity_text(expected), found == 0 ? "none" : "store " + identity_text(found),
                    found == 0 ? "a new store" : "that one"));
  }

  const std::string_view cure = "give a folder that you can write, in one that exists";
  const bool created = mkdir(path.c_str(), 0777) == 0;
  require(created || errno == EEXIST, "create it", cure);
  Home home{path, File(::open(path.c_str(), kFolderFlags & ~O_NOFOLLOW))};
  require(static_cast<bool>(home.root), "open it", cure);
  require(!created || fsync(File(openat(home.root.get(), "..", kFolderFlags)).get()) == 0, "flush it",
          "check the disk");
  require(mkdir(own.c_str(), 0700) == 0 || errno == EEXIST, "write in it", cure);
  home.own = File(::open(own.c_str(), kFolderFlags));
  require(static_cast<bool>(home.own), "open " + own.string(), "move that out of the way");
  require(flock(home.own.get(), LOCK_EX | LOCK_NB) == 0, "lock it", "stop the other server that uses it");
  struct statvfs system{};
  home.read_only = fstatvfs(home.own.get(), &system) == 0 && (system.f_flag & ST_RDONLY) != 0;

  home.identity = found != 0 ? found : service::random_id();
  if (found == 0 && home.read_only) return home;
  require(found != 0 || (service::write_durably(own / "identity", identity_text(home.identity) + '\n') &&
                         fsync(home.root.get()) == 0),
          "write its identity", "check the disk, and its free space");
  for (const std::string& spelling : spellings) service::expect_at(spelling, home.identity, warn);
  return home;
}

}  // namespace tagwire::store
