// For LD_PRELOAD: a flush fails while the file named by TAGWIRE_FAIL_FLUSH says so. It holds the kind
// to fail: `file`, `folder`, `mapping`, or `index` for a store's. While it holds `large`, that of a
// file of over a megabyte waits.
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <cstdlib>
#include <fstream>

namespace {

bool failing(const std::string& kind) {
  const char* path = std::getenv("TAGWIRE_FAIL_FLUSH");
  std::string word;
  std::ifstream(path != nullptr ? path : "") >> word;
  errno = EIO;
  return word == kind;
}

}  // namespace

extern "C" [[gnu::visibility("default")]] int fsync(int descriptor) {
  struct stat facts{};
  fstat(descriptor, &facts);
  while (facts.st_size > 1'000'000 && failing("large")) usleep(1000);
  return failing(S_ISDIR(facts.st_mode) ? "folder" : "file")
             ? -1
             : static_cast<int>(syscall(SYS_fsync, descriptor));
}

extern "C" [[gnu::visibility("default")]] int syncfs(int descriptor) {
  return failing("file") || failing("folder") ? -1 : static_cast<int>(syscall(SYS_syncfs, descriptor));
}

extern "C" [[gnu::visibility("default")]] int fdatasync(int descriptor) {
  return failing("index") ? -1 : static_cast<int>(syscall(SYS_fdatasync, descriptor));
}

extern "C" [[gnu::visibility("default")]] int msync(void* start, std::size_t size, int flags) {
  return failing("mapping") ? -1 : static_cast<int>(syscall(SYS_msync, start, size, flags));
}
