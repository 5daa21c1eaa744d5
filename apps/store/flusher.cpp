// Chooses between flushing each file and flushing the whole file system.
#include "apps/store/flusher.hpp"

#include <linux/magic.h>
#include <sys/utsname.h>
#include <sys/vfs.h>

#include <cstring>
#include <utility>

namespace tagwire::store {
namespace {

// Up to this many are flushed singly anyway, which does not wait for other programs' data.
constexpr std::size_t kFewFiles = 8;
constexpr std::size_t kMostOpenFiles = 128;

// `syncfs` reports all errors from Linux 5.17 on.
bool flushes_whole(const File& folder) {
  utsname kernel{};
  struct statfs system{};
  return uname(&kernel) == 0 && strverscmp(kernel.release, "5.17") >= 0 &&
         fstatfs(folder.get(), &system) == 0 &&
         (system.f_type == EXT4_SUPER_MAGIC || system.f_type == XFS_SUPER_MAGIC ||
          system.f_type == BTRFS_SUPER_MAGIC || system.f_type == TMPFS_MAGIC);
}

}  // namespace

Flusher::Flusher(int folder)
    : folder_(openat(folder, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC)),
      may_flush_whole_(flushes_whole(folder_)) {}

void Flusher::add(File file) {
  if (whole_) return;
  note(static_cast<bool>(file));
  if (!may_flush_whole_) sync_file_range(file.get(), 0, 0, SYNC_FILE_RANGE_WRITE);
  files_.push_back(std::move(file));
  whole_ = may_flush_whole_ && files_.size() > kFewFiles;
  if (whole_) files_.clear();
  if (files_.size() == kMostOpenFiles) static_cast<void>(flush());
}

int Flusher::flush() {
  if (std::exchange(whole_, false)) note(syncfs(folder_.get()) == 0);
  for (const File& file : std::exchange(files_, {})) note(fsync(file.get()) == 0);
  return error_;
}

}  // namespace tagwire::store
