// Makes each file in a private folder, moves it into place, and takes what is of another kind out of its way.
#include "apps/store/client/restorer.hpp"

#include <sys/file.h>
#include <sys/xattr.h>

#include <climits>
#include <filesystem>

#include <fmt/format.h>

#include "apps/store/checksum.hpp"
#include "apps/store/protocol.hpp"

namespace tagwire::store {
namespace {

namespace fs = std::filesystem;

constexpr const char* kStaged = "file";
constexpr std::uint64_t kEarlyFlushBytes = 64 << 20;
constexpr int kMostAlike = 100;

void require(bool succeeded) {
  if (!succeeded)
    throw Error(Error::Kind::system, errno == ELOOP ? "a symbolic link is in its way, and is not followed"
                                                    : service::error_text());
}

File open_top(const std::string& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  File root(open(folder.c_str(), kFolderFlags & ~O_NOFOLLOW));
  if (!root) {
    throw Error(Error::Kind::system, fmt::format("cannot write {} ({}); give a folder that you can write",
                                                 folder, service::error_text(error ? error.value() : errno)));
  }
  return root;
}

// It may have inherited ACLs, or have them and its users' attributes from before.
void remove_attributes(int folder) {
  std::string names(std::max<ssize_t>(flistxattr(folder, nullptr, 0), 0), '\0');
  if (names.empty() || flistxattr(folder, names.data(), names.size()) < 0) return;
  for (std::string_view rest = names; !rest.empty(); rest.remove_prefix(rest.find('\0') + 1)) {
    if (rest.starts_with("system.posix_acl_") || rest.starts_with("user."))
      fremovexattr(folder, std::string(rest.substr(0, rest.find('\0'))).c_str());
  }
}

}  // namespace

Restorer::Restorer(const std::string& folder, std::function<void(const std::string&)> warn)
    : folder_(folder), warn_(std::move(warn)), root_(open_top(folder)), cursor_(root_) {
  std::error_code error;
  was_empty_ = std::ranges::all_of(fs::directory_iterator(folder, error), [](const fs::path& path) {
    return path.filename() == "lost+found" || path.filename() == ".tagwire-get-0";
  });
}

// A restore is for when things have gone wrong, so a file that looks the same is read and checked too.
bool Restorer::has(std::string_view path, const Version& version) try {
  const Facts& facts = version.facts;
  struct stat found{};
  if (!cursor_.seek(path, /*create=*/false) ||
      fstatat(cursor_.parent(), cursor_.leaf(), &found, AT_SYMLINK_NOFOLLOW) != 0)
    return false;
  Facts local = Facts::of(found);
  if (!version.has_checksum() || local.size != facts.size || local.modified != facts.modified ||
      local.mode != facts.mode)
    return false;
  const File file(S_ISREG(local.mode) ? openat(cursor_.parent(), cursor_.leaf(), kFileFlags) : -1);
  local = reader_.read(cursor_.path(), file, found);
  Checksum checksum;
  checksum.add({0, std::as_bytes(std::span(reader_.target()))});
  for (PieceReader pieces(file, found); S_ISREG(local.mode) && !pieces.done();) {
    const std::optional<Piece> piece = pieces.read(buffer_);
    if (!piece) return false;
    checksum.add(*piece);
  }
  local.checksum = checksum.value();
  return facts.owner == Facts::kUnknown ? local.has_bytes_of(facts) && local.acl.empty()
                                        : local.is_like(facts);
} catch (const Error&) {
  return false;
}

bool Restorer::are_linked(std::string_view one, std::string_view other) {
  const auto inode_of = [this](std::string_view path) {
    struct stat found{};
    const bool exists = cursor_.seek(path, /*create=*/false) &&
                        fstatat(cursor_.parent(), cursor_.leaf(), &found, AT_SYMLINK_NOFOLLOW) == 0;
    return exists ? std::optional(std::pair(found.st_dev, found.st_ino)) : std::nullopt;
  };
  const auto inode = inode_of(one);
  return inode && inode == inode_of(other);
}

// A plain file makes way for a folder, as it would for another file.
void Restorer::go_to(std::string_view path) {
  if (cursor_.seek(path, /*create=*/true)) return;
  require(errno == ENOTDIR && unlinkat(cursor_.parent(), cursor_.leaf(), 0) == 0 &&
          cursor_.seek(path, /*create=*/true));
}

Flusher& Restorer::flusher_for(int folder) {
  struct stat found{};
  require(fstat(folder, &found) == 0);
  return flushers_.try_emplace(found.st_dev, folder).first->second;
}

// One that a killed restore has left is used again, and so is cleared away.
void Restorer::enter_stage(std::string_view path) {
  go_to(path);
  if (stage_ && stage_place_ == parent_of(path)) return;
  leave_stage();
  const int parent = cursor_.parent();
  flusher_ = &flusher_for(parent);
  stage_parent_ = File(openat(parent, ".", kFolderFlags));
  stage_place_ = parent_of(path);
  for (int number = 0; !stage_; ++number) {
    stage_name_ = fmt::format(".tagwire-get-{}", number);
    const bool is_new = mkdirat(parent, stage_name_.c_str(), 0700) == 0;
    require(is_new || (errno == EEXIST && number < kMostAlike));
    File stage(openat(parent, stage_name_.c_str(), kFolderFlags));
    struct stat found{};
    if (!stage || flock(stage.get(), LOCK_EX | LOCK_NB) != 0 || fstat(stage.get(), &found) != 0) continue;
    if (is_new || (found.st_uid == geteuid() && (found.st_mode & 077) == 0)) stage_ = std::move(stage);
    if (stage_ && !is_new) unlinkat(stage_.get(), kStaged, 0);
  }
  remove_attributes(stage_.get());
}

void Restorer::leave_stage() {
  if (!stage_) return;
  unlinkat(stage_.get(), kStaged, 0);
  unlinkat(stage_parent_.get(), stage_name_.c_str(), AT_REMOVEDIR);
  stage_ = {};
  if (stage_parent_) flusher_->add(std::move(stage_parent_));
}

void Restorer::begin_file(std::string_view path, const Facts& facts) {
  errno = ENAMETOOLONG;
  require(!facts.is_link() || facts.size < PATH_MAX);
  enter_stage(path);
  path_ = path;
  facts_ = facts;
  target_.clear();
  offset_ = 0;
  if (facts.is_link()) return;
  writer_.begin(path_of(stage_.get()) + '/' + kStaged, facts);
  if (!S_ISREG(facts.mode) || !flusher_->needs_files()) return;
  const bool closed = (facts.mode & 0400) == 0;
  if (closed) fchmodat(stage_.get(), kStaged, 0600, 0);
  written_ = File(openat(stage_.get(), kStaged, kFileFlags));
  require(written_ && (!closed || fchmod(written_.get(), facts.mode & 0777) == 0));
}

void Restorer::write(const Piece& piece) {
  if (facts_.is_link()) {
    piece.spell_out(
        [this](auto bytes) { target_.append(reinterpret_cast<const char*>(bytes.data()), bytes.size()); });
  } else if (!piece.data.empty()) {
    writer_.write(piece.data, offset_ + piece.hole);
  }
  offset_ += piece.size();
  // The disk works while the rest arrives. Any failure shows in `flush`.
  unflushed_bytes_ += piece.data.size();
  if (unflushed_bytes_ < kEarlyFlushBytes ||
      (early_flush_.valid() && early_flush_.wait_for(std::chrono::seconds(0)) != std::future_status::ready))
    return;
  unflushed_bytes_ = 0;
  early_flush_ = std::async(std::launch::async, [root = root_.get()] { syncfs(root); });
}

std::vector<std::string> Restorer::end_file() {
  if (facts_.is_link()) writer_.begin(path_of(stage_.get()) + '/' + kStaged, facts_, target_);
  std::vector<std::string> unset = writer_.end();
  if (written_) flusher_->add(std::move(written_));
  take_name();
  return unset;
}

void Restorer::abandon_file() {
  writer_.abandon();
  written_ = {};
  if (stage_) unlinkat(stage_.get(), kStaged, 0);
}

void Restorer::link(std::string_view path, std::string_view to) {
  enter_stage(path);
  path_ = path;
  require(cursor_.seek(to, /*create=*/false) &&
          linkat(cursor_.parent(), cursor_.leaf(), stage_.get(), kStaged, 0) == 0);
  take_name();
}

// A folder that has things in it is moved aside, since the store may have none of them.
void Restorer::take_name() {
  const int parent = stage_parent_.get();
  const std::string leaf = path_.substr(path_.rfind('/') + 1);
  if (renameat(stage_.get(), kStaged, parent, leaf.c_str()) == 0) return;
  require(errno == EISDIR);
  for (int number = 1; unlinkat(parent, leaf.c_str(), AT_REMOVEDIR) != 0 && errno != ENOENT; ++number) {
    require(errno == ENOTEMPTY && number < kMostAlike);
    const std::string aside = fmt::format("{}.~{}~", leaf.substr(0, 240), number);
    if (faccessat(parent, aside.c_str(), F_OK, AT_SYMLINK_NOFOLLOW) == 0) continue;
    require(renameat(parent, leaf.c_str(), parent, aside.c_str()) == 0);
    warn_(fmt::format("the folder {} was in the way of a file, and is now {}",
                      (fs::path(folder_) / path_).string(), aside));
  }
  require(renameat(stage_.get(), kStaged, parent, leaf.c_str()) == 0);
}

void Restorer::begin_folder(std::string_view path, const Facts& facts) {
  go_to(path);
  const int parent = cursor_.parent();
  if (mkdirat(parent, cursor_.leaf(), 0700) == 0) return;
  struct stat found{};
  require(errno == EEXIST && fstatat(parent, cursor_.leaf(), &found, AT_SYMLINK_NOFOLLOW) == 0);
  if (!S_ISDIR(found.st_mode))
    return require(unlinkat(parent, cursor_.leaf(), 0) == 0 && mkdirat(parent, cursor_.leaf(), 0700) == 0);
  const bool keeps_group = facts.group == Facts::kUnknown || facts.group == found.st_gid;
  const mode_t most = keeps_group ? facts.permissions() : for_another_group(facts.permissions());
  // Somebody else's folder may take files all the same.
  fchmodat(parent, cursor_.leaf(), (found.st_mode & (07000 | most)) | 0700, AT_SYMLINK_NOFOLLOW);
}

std::vector<std::string> Restorer::end_folder(std::string_view path, const Facts& facts) {
  leave_stage();
  require(cursor_.seek(path, /*create=*/false));
  File folder(openat(cursor_.parent(), cursor_.leaf(), kFolderFlags));
  require(static_cast<bool>(folder));
  if (facts.owner != Facts::kUnknown) remove_attributes(folder.get());
  Flusher& flusher = flusher_for(folder.get());
  writer_.begin(path == "." ? fs::canonical(folder_).string() : cursor_.path(), facts);
  std::vector<std::string> unset = writer_.end();
  flusher.add(std::move(folder));
  return unset;
}

// Only its owner may do this.
void Restorer::set_time_of_top(const Facts& facts) {
  leave_stage();
  const std::array<timespec, 2> times{{{0, UTIME_OMIT}, timespec_of(facts.modified)}};
  futimens(root_.get(), times.data());
  if (struct stat found{}; fstat(root_.get(), &found) == 0 && (found.st_mode & 077 & ~facts.mode) != 0)
    warn_(fmt::format("{} had other things in it and keeps its mode, but the original was {:o}", folder_,
                      facts.mode & 07777));
}

void Restorer::flush() {
  leave_stage();
  for (auto& [device, flusher] : flushers_) {
    errno = flusher.flush();
    require(errno == 0);
  }
}

}  // namespace tagwire::store
