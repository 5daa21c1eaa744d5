/* For LD_PRELOAD: a send with UDP_SEGMENT fails with the error number in $REFUSAL, as on a device that cannot
 * segment. Each refusal adds a byte to the file `refusals`. */
#include <errno.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <netinet/udp.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

static int is_joined(struct msghdr* message) {
  for (struct cmsghdr* entry = CMSG_FIRSTHDR(message); entry != NULL; entry = CMSG_NXTHDR(message, entry)) {
    if (entry->cmsg_level == IPPROTO_UDP && entry->cmsg_type == UDP_SEGMENT) return 1;
  }
  return 0;
}

/* NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name): the C library's are reserved */
int sendmmsg(int descriptor, struct mmsghdr* messages, unsigned count, int flags) {
  unsigned plain = 0;
  while (plain < count && !is_joined(&messages[plain].msg_hdr)) ++plain;
  if (plain > 0 || count == 0) return (int)syscall(SYS_sendmmsg, descriptor, messages, plain, flags);
  const int log = open("refusals", O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0600);
  const char* const refusal = getenv("REFUSAL");
  if (refusal == NULL || write(log, "x", 1) != 1) abort();
  close(log);
  errno = (int)strtol(refusal, NULL, 10);
  return -1;
}
