/* For LD_PRELOAD: a PCI NIC whose frames really go through a packet socket on eth0. It does what the driver
 * that FAKE_NIC names does in DPDK 22.11, where that differs from the emulated NICs, and notes it in the file
 * `nic.log`. A file named `reset`, `hang` or `remove` makes that happen to it. */
#include <dlfcn.h>
#include <linux/filter.h>
#include <linux/if_packet.h>
#include <net/if.h>
#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <rte_alarm.h>
#include <rte_bus_vdev.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_ethdev.h>
#include <rte_flow.h>
#include <rte_timer.h>

#pragma GCC visibility push(default)
/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,clang-analyzer-security.insecureAPI.*) */
#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

/* As on mlx4, the port is not named after the device. */
static const char port_name[] = "net_af_packet0";

static struct {
  uint16_t port;
  int socket;
  int armed;
  int configured;
  int dead;
  rte_eth_dev_cb_fn callbacks[RTE_ETH_EVENT_MAX];
  void* arguments[RTE_ETH_EVENT_MAX];
} nic;

static const char* driver(void) {
  const char* name = getenv("FAKE_NIC");
  return name ? name : "";
}

static int is(const char* name) { return strstr(driver(), name) != NULL; }

static void note(const char* what, unsigned number) {
  FILE* log = fopen("nic.log", "a");
  if (!log) abort();
  fprintf(log, "%s %u\n", what, number);
  fclose(log);
}

/* The port is dead from then on, and still says that its link is up. */
static void raise_event(enum rte_eth_event_type event) {
  struct sock_filter drop = BPF_STMT(BPF_RET | BPF_K, 0);
  const struct sock_fprog program = {1, &drop};
  setsockopt(nic.socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof program);
  nic.dead = 1;
  if (nic.callbacks[event]) nic.callbacks[event](nic.port, event, nic.arguments[event], NULL);
}

static void look_for_events(void* unused) {
  static int removed;
  if (!is("ena") && unlink("reset") == 0) raise_event(RTE_ETH_EVENT_INTR_RESET);
  if (unlink("hang") == 0) raise_event(RTE_ETH_EVENT_UNKNOWN);
  const int gone = access("remove", F_OK) == 0;
  if (gone && !removed) raise_event(RTE_ETH_EVENT_INTR_RMV);
  removed = gone;
  rte_eal_alarm_set(10000, look_for_events, unused);
}

int rte_eal_init(int count, char** words) {
  char* own[] = {words[0], words[1], words[2],      words[3],   "--no-huge",
                 "-m",     "256",    "--no-shconf", "--no-pci", NULL};
  const int result = count > 4 ? REAL(rte_eal_init)(RTE_DIM(own) - 1, own) : -1;
  if (result >= 0) look_for_events(NULL);
  return result;
}

/* DPDK itself must hear the truth. */
int rte_eal_has_hugepages(void) {
  Dl_info caller;
  return dladdr(__builtin_return_address(0), &caller) && !strstr(caller.dli_fname, "librte_");
}

/* The port's socket is the one with a ring. */
int setsockopt(int descriptor, int level, int name, const void* value, socklen_t size) {
  if (level == SOL_PACKET && name == PACKET_RX_RING) nic.socket = descriptor;
  return REAL(setsockopt)(descriptor, level, name, value, size);
}

int rte_dev_probe(const char* arguments) {
  if (is("ice") && !strstr(arguments, ",safe-mode-support=1")) {
    rte_log(RTE_LOG_ERR, RTE_LOGTYPE_USER1, "ice_dev_init(): Failed to load the DDP package\n");
    return -EINVAL;
  }
  if (access("remove", F_OK) == 0) return -ENODEV;
  nic.armed = nic.configured = nic.dead = 0;
  const int result = rte_vdev_init(port_name, "iface=eth0,framesz=2048,blocksz=16384,framecnt=512");
  return result != 0 ? result : rte_eth_dev_get_port_by_name(port_name, &nic.port);
}

int rte_eth_iterator_init(struct rte_dev_iterator* iterator, const char* device) {
  return strchr(device, ':') ? REAL(rte_eth_iterator_init)(iterator, port_name) : -EINVAL;
}

int rte_eth_dev_info_get(uint16_t port, struct rte_eth_dev_info* info) {
  const int result = REAL(rte_eth_dev_info_get)(port, info);
  info->driver_name = driver();
  if (!nic.configured) info->nb_rx_queues = 0;
  return result;
}

int rte_eth_dev_configure(uint16_t port, uint16_t receive, uint16_t transmit,
                          const struct rte_eth_conf* wanted) {
  nic.configured = 1;
  note("interrupts", wanted->intr_conf.rxq);
  if (is("mlx5")) {
    struct ifreq request = {.ifr_name = "eth0",
                            .ifr_mtu = wanted->rxmode.mtu ? (int)wanted->rxmode.mtu : RTE_ETHER_MTU};
    ioctl(nic.socket, SIOCSIFMTU, &request);
  }
  const struct rte_eth_conf plain = {0};
  return REAL(rte_eth_dev_configure)(port, receive, transmit, &plain);
}

/* ena finds a reset in a timer, which the program must run. */
static struct rte_timer watchdog;

static void on_watchdog(__rte_unused struct rte_timer* timer, __rte_unused void* unused) {
  if (unlink("reset") == 0) raise_event(RTE_ETH_EVENT_INTR_RESET);
}

int rte_eth_dev_start(uint16_t port) {
  if (is("ena")) {
    rte_timer_subsystem_init();
    rte_timer_reset(&watchdog, rte_get_timer_hz() / 100, PERIODICAL, rte_lcore_id(), on_watchdog, NULL);
  }
  return REAL(rte_eth_dev_start)(port);
}

int rte_eth_dev_stop(uint16_t port) {
  if (is("ena")) rte_timer_stop_sync(&watchdog);
  return REAL(rte_eth_dev_stop)(port);
}

int rte_eth_stats_get(uint16_t port, struct rte_eth_stats* counts) {
  return nic.dead ? 0 : REAL(rte_eth_stats_get)(port, counts);
}

/* ena and gve tell the device its MTU only here. */
int rte_eth_dev_set_mtu(__rte_unused uint16_t port, uint16_t mtu) {
  note("device_mtu", mtu);
  return 0;
}

int rte_eth_dev_callback_register(__rte_unused uint16_t port, enum rte_eth_event_type event,
                                  rte_eth_dev_cb_fn callback, void* argument) {
  nic.arguments[event] = argument;
  nic.callbacks[event] = callback;
  return 0;
}

static void reply(void* waiter) { sem_post(waiter); }

/* iavf asks its physical function, whose reply comes on DPDK's interrupt thread. */
int rte_eth_link_get_nowait(uint16_t port, struct rte_eth_link* link) {
  static sem_t waiter;
  if (is("iavf")) {
    sem_init(&waiter, 0, 0);
    rte_eal_alarm_set(1, reply, &waiter);
    const struct timespec deadline = {.tv_sec = time(NULL) + 3};
    if (sem_timedwait(&waiter, &deadline) != 0) note("stalled", 1);
  }
  return REAL(rte_eth_link_get_nowait)(port, link);
}

int rte_eth_dev_rx_intr_ctl_q(__rte_unused uint16_t port, __rte_unused uint16_t queue, int set, int operation,
                              __rte_unused void* data) {
  struct epoll_event event = {.events = EPOLLIN | EPOLLET};
  return epoll_ctl(set, operation == RTE_INTR_EVENT_ADD ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, nic.socket, &event);
}

/* mlx5 reads its event in `disable`, and raises no other before that. */
int rte_eth_dev_rx_intr_enable(__rte_unused uint16_t port, __rte_unused uint16_t queue) {
  if (nic.armed++) note("armed_twice", 1);
  return 0;
}

int rte_eth_dev_rx_intr_disable(__rte_unused uint16_t port, __rte_unused uint16_t queue) {
  return nic.armed = 0;
}

int rte_flow_isolate(__rte_unused uint16_t port, __rte_unused int set,
                     __rte_unused struct rte_flow_error* error) {
  return 0;
}

/* mlx4 knows no IPv6 item. */
int rte_flow_validate(__rte_unused uint16_t port, __rte_unused const struct rte_flow_attr* attributes,
                      const struct rte_flow_item pattern[],
                      __rte_unused const struct rte_flow_action actions[],
                      __rte_unused struct rte_flow_error* error) {
  return is("mlx4") && pattern[1].type == RTE_FLOW_ITEM_TYPE_IPV6 ? -ENOTSUP : 0;
}

/* A rule is the number of the UDP port that it is for. */
struct rte_flow* rte_flow_create(__rte_unused uint16_t port,
                                 __rte_unused const struct rte_flow_attr* attributes,
                                 const struct rte_flow_item pattern[],
                                 __rte_unused const struct rte_flow_action actions[],
                                 __rte_unused struct rte_flow_error* error) {
  unsigned* rule = malloc(sizeof *rule);
  if (!rule) abort();
  *rule = rte_be_to_cpu_16(((const struct rte_flow_item_udp*)pattern[2].spec)->hdr.dst_port);
  note("rule", *rule);
  return (struct rte_flow*)rule;
}

int rte_flow_destroy(__rte_unused uint16_t port, struct rte_flow* rule,
                     __rte_unused struct rte_flow_error* error) {
  note("unrule", *(unsigned*)rule);
  free(rule);
  return 0;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name,clang-analyzer-security.insecureAPI.*) */
