// Marks a process that block devices depend on.
#pragma once

#include <sys/prctl.h>

namespace tagwire::pmd_glue {

// The kernel then starts no I/O to find memory for this thread, or for those that it starts later. It needs
// CAP_SYS_RESOURCE.
inline bool become_io_flusher() { return prctl(PR_SET_IO_FLUSHER, 1, 0, 0, 0) == 0; }

}  // namespace tagwire::pmd_glue
