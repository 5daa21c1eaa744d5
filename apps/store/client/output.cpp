// Writes a download to a temporary file or a stream, and gives the file its name when it is whole.
#include "apps/store/client/output.hpp"

#include <filesystem>
#include <random>

#include "apps/store/record.hpp"

namespace tagwire::store {
namespace {

std::string draft_name() { return ".tagwire-get-" + std::to_string(std::random_device()()); }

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
  own_folder_ = File(open(destination.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  check(static_cast<bool>(own_folder_));
  folder_ = own_folder_.get();
  name_ = destination.filename();
  create(0666 & most);
  if (exists) fchmod(file_.get(), *(replaced_ = old.st_mode & most));
}

Output::Output(int folder, std::string name, mode_t permissions)
    : shown_("it"), folder_(folder), name_(std::move(name)) {
  create(permissions);
}

Output::~Output() {
  if (!draft_.empty()) unlinkat(folder_, draft_.c_str(), 0);
}

void Output::create(mode_t permissions) {
  file_ = File(openat(folder_, ".", O_WRONLY | O_TMPFILE | O_CLOEXEC, permissions));
  if (!file_ && errno == EOPNOTSUPP) {
    draft_ = draft_name();
    file_ = File(openat(folder_, draft_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, permissions));
  }
  check(static_cast<bool>(file_));
}

void Output::check(bool succeeded) const {
  if (succeeded) return;
  throw Error(Error::Kind::system, "cannot write " + shown_ + " (" + service::error_text() +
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
      return linkat(AT_FDCWD, open_file.c_str(), folder_, name.c_str(), AT_SYMLINK_FOLLOW) == 0;
    };
    if (link(name_)) return;
    check(errno == EEXIST);
    const std::string draft = draft_name();
    check(link(draft));
    draft_ = draft;
  }
  check(renameat(folder_, draft_.c_str(), folder_, name_.c_str()) == 0);
  draft_.clear();
}

void Output::commit() {
  if (is_stream()) return;
  check(fsync(file_.get()) == 0);
  publish();
}

}  // namespace tagwire::store
