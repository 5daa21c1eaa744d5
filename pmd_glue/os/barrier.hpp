// A memory barrier that one side pays for alone.
//
// Two threads that each store a word and then load the other's both need a barrier in between. The one that
// does so rarely can impose it on the one that does so all the time, which then needs only to keep its
// compiler from reordering the two.
#pragma once

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

namespace tagwire::pmd_glue {

enum class BarrierFrom : bool { this_process, any_process };

// False if the kernel refuses. The first call takes milliseconds in a process that has threads.
inline bool accept_barriers(BarrierFrom from) {
  return syscall(SYS_membarrier,
                 from == BarrierFrom::this_process ? MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED
                                                   : MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED,
                 0, 0) == 0;
}

// On every running thread that accepts it. False if the kernel refuses.
inline bool impose_barrier(BarrierFrom from) {
  return syscall(SYS_membarrier,
                 from == BarrierFrom::this_process ? MEMBARRIER_CMD_PRIVATE_EXPEDITED
                                                   : MEMBARRIER_CMD_GLOBAL_EXPEDITED,
                 0, 0) == 0;
}

}  // namespace tagwire::pmd_glue
