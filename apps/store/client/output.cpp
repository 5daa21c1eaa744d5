// Writes a download to a temporary file or a stream, and gives the file its name when it is whole.
#include "apps/store/client/output.hpp"

#include <filesystem>
#include <random>

#include <tagwire/status.hpp>

#include "apps/service/fault.hpp"

namespace tagwire::store {
namespace {

std::string draft_name() { return ".tagwire-get-" + std::to_string(std::random_device()()); }

// The old permissions, but the group and the others lose theirs if the object gives them none.
constexpr mode_t narrowed(mode_t old, mode_t object) {
  return old & (0700 | ((object & 070) != 0 ? 070 : 0) | ((object & 07) != 0 ? 07 : 0));
}

}  // namespace

Output::Output(const std::string& path, mode_t most) : shown_(path == "-" ? "standard output" : path) {
  namespace fs = std::filesystem;
  struct stat old{};
  const bool exists = stat(path.c_str(), &old) == 0;
  struct stat out{};
  const bool is_stdout = path == "-" || (exists && fstat(STDOUT_FILENO, &out) == 0 &&
                                         out.st_dev == old.st_dev && out.st_ino == old.st_ino);
  if (is_stdout || (exists && !S_ISREG(old.st_mode))) {
    file_ = File(is_stdout ? dup(STDOUT_FILENO) : open(path.c_str(), O_WRONLY | O_CLOEXEC));
    check(static_cast<bool>(file_));
    return;
  }
  std::error_code error;
  fs::path destination = fs::absolute(path, error);
  if (!error) destination = fs::weakly_canonical(destination, error);
  errno = error.value();
  check(!error);
  folder_ = File(open(destination.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  check(static_cast<bool>(folder_));
  name_ = destination.filename();
  create(0666 & most);
  if (exists) fchmod(file_.get(), *(replaced_ = old.st_mode & most));
}

Output::~Output() {
  if (!draft_.empty()) unlinkat(folder_.get(), draft_.c_str(), 0);
}

void Output::create(mode_t permissions) {
  file_ = File(openat(folder_.get(), ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, permissions));
  if (!file_ && errno == EOPNOTSUPP) {
    draft_ = draft_name();
    file_ = File(openat(folder_.get(), draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
  }
  check(static_cast<bool>(file_));
}

void Output::check(bool succeeded) const {
  if (succeeded) return;
  throw Error(Error::Kind::system, "cannot write " + shown_ + " (" + service::error_text() +
                                       "); check the path and the free space");
}

void Output::write(const Piece& piece) {
  if (is_stream()) {
    piece.spell_out([this](std::span<const std::byte> bytes) { check(file_.write(bytes)); });
  } else {
    check(file_.write(piece.data, size_ + piece.hole));
  }
  size_ += piece.size();
}

bool Output::rewind() {
  if (is_stream()) return size_ == 0;
  check(ftruncate(file_.get(), 0) == 0);
  size_ = 0;
  return true;
}

// A file system without permissions refuses this, and the file is still wanted.
void Output::take_permissions(mode_t permissions) {
  if (is_stream()) return;
  fchmod(file_.get(), replaced_ ? narrowed(*replaced_, permissions) : permissions & ~current_umask());
}

// A link cannot replace a file, so that takes a second name and a rename.
void Output::publish() {
  if (draft_.empty()) {
    const std::string open_file = "/proc/self/fd/" + std::to_string(file_.get());
    const auto link = [&](const std::string& name) {
      return linkat(AT_FDCWD, open_file.c_str(), folder_.get(), name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (link(name_)) return;
    check(errno == EEXIST);
    const std::string draft = draft_name();
    check(link(draft));
    draft_ = draft;
  }
  check(renameat(folder_.get(), draft_.c_str(), folder_.get(), name_.c_str()) == 0);
  draft_.clear();
}

void Output::commit() {
  if (is_stream()) return;
  check(ftruncate(file_.get(), static_cast<off_t>(size_)) == 0 && fsync(file_.get()) == 0);
  publish();
}

}  // namespace tagwire::store
