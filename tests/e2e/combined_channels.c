/* For LD_PRELOAD: a veth's receive queues are reported as combined channels, as a NIC's are. */
#include <linux/ethtool.h>
#include <linux/sockios.h>
#include <net/if.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int descriptor, unsigned long request, void* argument) {
  const int result = (int)syscall(SYS_ioctl, descriptor, request, argument);
  if (result != 0 || request != SIOCETHTOOL) return result;
  struct ethtool_channels* channels = (void*)((struct ifreq*)argument)->ifr_data;
  if (channels->cmd == ETHTOOL_GCHANNELS) {
    *channels = (struct ethtool_channels){
        .cmd = channels->cmd, .max_combined = channels->max_rx, .combined_count = channels->rx_count};
  }
  return 0;
}
