/* A program that exits without closing anything, while it is polling.
 *
 *   exit_while_polling safe|domain thread|signal
 *
 * The first word is its threading model. With `thread`, another thread polls while this one exits. With
 * `signal`, the polling thread itself exits from a signal handler. */
#include <pthread.h>
#include <rdma/fabric.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <semaphore.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static struct fid_cq* queue;
static sem_t polling;

static void require(int result) {
  if (result != 0) _exit(2);
}

static void* poll_for_ever(void* unused) {
  struct fi_cq_entry entry;
  for (unsigned long count = 0;; ++count) {
    fi_cq_read(queue, &entry, 1);
    if (count == 100) sem_post(&polling);
  }
  return unused;
}

/* NOLINTNEXTLINE(bugprone-signal-handler): it is unsafe, and programs do it all the same */
static void leave(int number) { exit(number == SIGTERM ? 0 : 1); }

int main(int argc, char** argv) {
  require(argc != 3);
  struct fi_info* hints = fi_allocinfo();
  hints->fabric_attr->prov_name = strdup("tagwire");
  hints->caps = FI_MSG;
  hints->domain_attr->threading = strcmp(argv[1], "safe") == 0 ? FI_THREAD_SAFE : FI_THREAD_DOMAIN;
  struct fi_info* info = NULL;
  struct fid_fabric* fabric = NULL;
  struct fid_domain* domain = NULL;
  struct fid_av* addresses = NULL;
  struct fid_ep* endpoint = NULL;
  require(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info));
  require(fi_fabric(info->fabric_attr, &fabric, NULL));
  require(fi_domain(fabric, info, &domain, NULL));
  require(fi_av_open(domain, &(struct fi_av_attr){0}, &addresses, NULL));
  require(fi_cq_open(domain, &(struct fi_cq_attr){0}, &queue, NULL));
  require(fi_endpoint(domain, info, &endpoint, NULL));
  require(fi_ep_bind(endpoint, &addresses->fid, 0));
  require(fi_ep_bind(endpoint, &queue->fid, FI_SEND | FI_RECV));
  require(fi_enable(endpoint));

  pthread_t poller;
  require(sem_init(&polling, 0, 0));
  require(pthread_create(&poller, NULL, poll_for_ever, NULL));
  require(sem_wait(&polling));
  if (strcmp(argv[2], "thread") == 0) exit(0);
  signal(SIGTERM, leave);
  pthread_kill(poller, SIGTERM); /* NOLINT(bugprone-bad-signal-to-kill-thread): it has a handler */
  pthread_join(poller, NULL);
}
