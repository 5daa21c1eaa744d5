/* delay_line TAP TAP MILLISECONDS JITTER: makes two taps, and copies each frame from one to the other that
 * much later. Each waits up to JITTER microseconds more, so they overtake each other. The kernel's netem is
 * often not installed. */
#include <fcntl.h>
#include <linux/if_tun.h>
#include <net/if.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <time.h>
#include <unistd.h>

enum { slots = 1 << 16, frame_bytes = 1600, burst = 64, second_ns = 1000000000 };

struct Frame {
  long due_ns;
  int to;
  ssize_t size;
  char bytes[frame_bytes];
};

static long now_ns(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (time.tv_sec * second_ns) + time.tv_nsec;
}

int main(int argc, char** argv) {
  static struct Frame ring[slots];
  static struct Frame* order[slots]; /* by when they are due */
  struct pollfd taps[2];
  if (argc != 5) return 2;
  for (int side = 0; side < 2; ++side) {
    struct ifreq request = {.ifr_flags = IFF_TAP | IFF_NO_PI};
    for (int at = 0; at < IFNAMSIZ - 1 && argv[1 + side][at] != 0; ++at)
      request.ifr_name[at] = argv[1 + side][at];
    taps[side] = (struct pollfd){.fd = open("/dev/net/tun", O_RDWR | O_NONBLOCK), .events = POLLIN};
    if (ioctl(taps[side].fd, TUNSETIFF, &request) != 0) return 1;
  }
  if (puts("ready") < 0 || fflush(stdout) != 0) return 1;

  const long delay_ns = strtol(argv[3], NULL, 10) * (second_ns / 1000);
  const long jitter_ns = strtol(argv[4], NULL, 10) * 1000;
  for (unsigned head = 0, tail = 0;;) {
    const long wait_ns = head == tail ? second_ns / 10 : order[head % slots]->due_ns - now_ns();
    if (wait_ns > 0) ppoll(taps, 2, &(struct timespec){wait_ns / second_ns, wait_ns % second_ns}, NULL);
    for (int side = 0; side < 2; ++side) {
      for (int count = 0; count < burst && tail - head < slots / 2; ++count, ++tail) {
        struct Frame* const frame = &ring[tail % slots];
        frame->size = read(taps[side].fd, frame->bytes, frame_bytes);
        if (frame->size <= 0) break;
        frame->to = taps[1 - side].fd;
        frame->due_ns = now_ns() + delay_ns + (jitter_ns > 0 ? random() % jitter_ns : 0);
        unsigned at = tail;
        for (; at != head && order[(at - 1) % slots]->due_ns > frame->due_ns; --at)
          order[at % slots] = order[(at - 1) % slots];
        order[at % slots] = frame;
      }
    }
    for (const long time = now_ns(); head != tail && order[head % slots]->due_ns <= time; ++head) {
      const struct Frame* const frame = order[head % slots];
      /* A tap that is down loses it. */
      if (write(frame->to, frame->bytes, (size_t)frame->size) < 0) continue;
    }
  }
}
