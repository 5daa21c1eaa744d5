// Tells whether a server's files would outlast a power cut.
#pragma once

#include <linux/magic.h>
#include <sys/vfs.h>

namespace tagwire::service {

inline bool in_memory(int file) {
  struct statfs system{};
  return fstatfs(file, &system) == 0 && (system.f_type == TMPFS_MAGIC || system.f_type == RAMFS_MAGIC);
}

}  // namespace tagwire::service
