// Writes a download to a temporary file or a stream, and gives the file its name when it is whole.
#include "apps/store/output.hpp"

#include <sys/stat.h>

#include <random>

#include <tagwire/status.hpp>

namespace tagwire::store {
namespace {

namespace fs = std::filesystem;

std::string draft_beside(const fs::path& path) {
  return path.parent_path() / (".tagwire-get-" + std::to_string(std::random_device()()));
}

}  // namespace

Output::Output(const std::string& path, mode_t most) : name_(path == "-" ? "standard output" : path) {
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
  const fs::path absolute = fs::absolute(path, error);
  if (!error) destination_ = fs::weakly_canonical(absolute, error);
  errno = error.value();
  check(!error);
  file_ = File(open(destination_.parent_path().c_str(), O_WRONLY | O_TMPFILE | O_CLOEXEC, 0666 & most));
  if (!file_ && errno == EOPNOTSUPP) {
    draft_ = draft_beside(destination_);
    file_ = File(open(draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666 & most));
  }
  check(static_cast<bool>(file_));
  if (exists) fchmod(file_.get(), old.st_mode & most);
}

Output::~Output() {
  if (!draft_.empty()) unlink(draft_.c_str());
}

void Output::check(bool succeeded) const {
  if (succeeded) return;
  throw Error(Error::Kind::system, "cannot write " + name_ + " (" + std::generic_category().message(errno) +
                                       "); check the path and the free space");
}

void Output::write(std::span<const std::byte> bytes) {
  check(file_.write(bytes, is_stream() ? std::nullopt : std::optional(size_)));
  size_ += bytes.size();
}

bool Output::rewind() {
  if (is_stream()) return size_ == 0;
  check(ftruncate(file_.get(), 0) == 0);
  size_ = 0;
  return true;
}

void Output::commit() {
  if (is_stream()) return;
  check(fsync(file_.get()) == 0);
  if (draft_.empty()) {
    const std::string draft = draft_beside(destination_);
    const std::string open_file = "/proc/self/fd/" + std::to_string(file_.get());
    check(linkat(AT_FDCWD, open_file.c_str(), AT_FDCWD, draft.c_str(), AT_SYMLINK_FOLLOW) == 0);
    draft_ = draft;
  }
  check(rename(draft_.c_str(), destination_.c_str()) == 0);
  draft_.clear();
}

}  // namespace tagwire::store
