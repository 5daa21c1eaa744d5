/* A threaded server with an epoll loop, and a client for it. Each thread serves a disk in memory on a UDP
 * port of its own.
 *
 *   ramdisk serve PORT THREADS    serves on PORT and the ports after it, until SIGINT or SIGTERM
 *   ramdisk check HOST:PORT       writes a block, flushes, and reads the block back
 *
 * A request names a target of the client's, and the server's one operation on that target is its reply. */
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <tagwire/tagwire.h>
#include <unistd.h>

#define REQUEST_TAG 1
#define BLOCK_SIZE 4096
#define BLOCKS 1024
#define DEPTH 32 /* requests that one thread serves at a time */
#define MAX_THREADS 16
#define BAD_REQUEST 22 /* the code of a refusal */
#define SECOND INT64_C(1000000000)

enum Command { read_block, write_block, flush_disk };

struct Request {
  uint64_t target;
  uint32_t command;
  uint32_t block;
};

struct Worker {
  pthread_t thread;
  tw_endpoint* endpoint;
  int stop;                       /* readable when it is time to end */
  struct Request requests[DEPTH]; /* an operation's context is its index here */
  char disk[BLOCKS][BLOCK_SIZE];
};

static void require(int holds, const char* why) {
  if (holds) return;
  fprintf(stderr, "ramdisk: %s\n", why);
  exit(1);
}

static void check(tw_status status) { require(status == TW_OK, tw_last_error()); }

static void await_request(struct Worker* worker, uint64_t slot) {
  const tw_work work = {.size = sizeof work,
                        .verb = TW_RECEIVE,
                        .context = slot,
                        .peer = {.address = TW_ANY_ADDRESS},
                        .tag = REQUEST_TAG,
                        .buffer = &worker->requests[slot],
                        .length = sizeof(struct Request)};
  check(tw_post(worker->endpoint, &work, NULL));
}

static tw_status answer(struct Worker* worker, const tw_completion* arrival) {
  const struct Request* request = &worker->requests[arrival->context];
  tw_work work = {.size = sizeof work,
                  .verb = TW_FINISH,
                  .context = arrival->context,
                  .peer = arrival->peer,
                  .tag = request->target};
  if (request->command > flush_disk || request->block >= BLOCKS) {
    work.code = BAD_REQUEST;
  } else if (request->command != flush_disk) {
    /* To store a block, the server reads it from the client. */
    work.verb = request->command == write_block ? TW_READ : TW_WRITE;
    work.buffer = worker->disk[request->block];
    work.length = BLOCK_SIZE;
  }
  return tw_post(worker->endpoint, &work, NULL);
}

/* A slot goes from its receive to its answer, and back. A client's failure ends only its own request. */
static void handle(struct Worker* worker, const tw_completion* done) {
  require(done->status != TW_DAEMON_LOST, tw_status_text(done->status));
  const int is_request =
      done->kind == TW_KIND_RECEIVE && done->status == TW_OK && done->length == sizeof(struct Request);
  if (!is_request || answer(worker, done) != TW_OK) await_request(worker, done->context);
}

static void* work(void* argument) {
  struct Worker* worker = argument;
  int completions = -1;
  check(tw_endpoint_get_descriptor(worker->endpoint, &completions));
  const int set = epoll_create1(EPOLL_CLOEXEC);
  struct epoll_event event = {.events = EPOLLIN, .data.fd = completions};
  require(epoll_ctl(set, EPOLL_CTL_ADD, completions, &event) == 0, "cannot make an epoll set");
  event.data.fd = worker->stop;
  require(epoll_ctl(set, EPOLL_CTL_ADD, worker->stop, &event) == 0, "cannot make an epoll set");
  for (uint64_t slot = 0; slot < DEPTH; ++slot) await_request(worker, slot);

  /* It sleeps only after a poll that found nothing. While it is busy, it just looks at the set. */
  for (;;) {
    tw_completion batch[DEPTH];
    size_t count = 0;
    check(tw_poll(worker->endpoint, batch, sizeof *batch, DEPTH, &count));
    for (size_t index = 0; index < count; ++index) handle(worker, &batch[index]);
    if (epoll_wait(set, &event, 1, count > 0 ? 0 : -1) == 1 && event.data.fd == worker->stop) break;
  }
  close(set);
  tw_endpoint_close(worker->endpoint);
  tw_endpoint_free(worker->endpoint);
  return NULL;
}

/* Endpoints can each have a thread only if the engine runs elsewhere: in a daemon, or on a polling core. */
static tw_node* open_node_for_threads(void) {
  tw_node* node = NULL;
  tw_node_info* info = NULL;
  check(tw_node_open(NULL, &node));
  check(tw_node_get_info(node, &info));
  if (info->cores == 0) {
    const int any_cpu = -1;
    const tw_node_options options = {.size = sizeof options, .cores = &any_cpu, .core_count = 1};
    tw_node_free(node);
    check(tw_node_open(&options, &node));
  }
  tw_free(info);
  return node;
}

static void serve(int port, int threads) {
  require(threads >= 1 && threads <= MAX_THREADS, "give 1 to 16 threads");
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGINT);
  sigaddset(&signals, SIGTERM);
  pthread_sigmask(SIG_BLOCK, &signals, NULL);

  tw_node* node = open_node_for_threads();
  const int stop = eventfd(0, EFD_CLOEXEC);
  struct Worker* workers = calloc((size_t)threads, sizeof *workers);
  require(workers != NULL, "out of memory");
  for (int index = 0; index < threads; ++index) {
    const tw_endpoint_options options = {.size = sizeof options, .port = (uint32_t)(port + index)};
    check(tw_endpoint_open(node, &options, &workers[index].endpoint));
    workers[index].stop = stop;
    require(pthread_create(&workers[index].thread, NULL, work, &workers[index]) == 0,
            "cannot start a thread");
  }
  printf("serving on ports %d to %d\n", port, port + threads - 1);
  fflush(stdout);

  int number = 0;
  sigwait(&signals, &number);
  eventfd_write(stop, 1);
  for (int index = 0; index < threads; ++index) pthread_join(workers[index].thread, NULL);
  free(workers);
  tw_node_free(node);
}

/* Makes one request and waits for its answer. A flush has no data, and the server just finishes its target.
 */
static tw_status call(tw_endpoint* endpoint, tw_peer server, enum Command command, uint32_t block,
                      void* data) {
  static const uint32_t access[] = {
      [read_block] = TW_ACCESS_WRITE, [write_block] = TW_ACCESS_READ, [flush_disk] = TW_ACCESS_FINISH};
  const tw_work expose = {.size = sizeof expose,
                          .verb = TW_EXPOSE,
                          .peer = server,
                          .buffer = data,
                          .length = data != NULL ? BLOCK_SIZE : 0,
                          .timeout_ns = 10 * SECOND,
                          .access = access[command]};
  tw_operation target;
  check(tw_post(endpoint, &expose, &target));
  const struct Request request = {target.tag, command, block};
  const tw_work send = {.size = sizeof send,
                        .verb = TW_SEND,
                        .flags = TW_PATIENT,
                        .peer = server,
                        .tag = REQUEST_TAG,
                        .buffer = &request,
                        .length = sizeof request};
  check(tw_post(endpoint, &send, NULL));

  tw_status status = TW_OK;
  for (size_t left = 2, count = 0; left > 0; left -= count) {
    tw_completion done;
    check(tw_wait(endpoint, &done, sizeof done, 1, &count, TW_FOREVER));
    if (count == 1 && status == TW_OK) status = done.status;
  }
  return status;
}

static void expect(tw_status status, tw_status expected) {
  require(status == expected, tw_status_text(status));
}

static void check_server(const char* address) {
  tw_node* node = NULL;
  tw_endpoint* endpoint = NULL;
  tw_peer server = {0};
  check(tw_address_parse(address, &server.address));
  check(tw_node_open(NULL, &node));
  check(tw_endpoint_open(node, NULL, &endpoint));

  const uint32_t block = (uint32_t)getpid() % BLOCKS;
  char written[BLOCK_SIZE];
  char found[BLOCK_SIZE] = "";
  for (size_t index = 0; index < BLOCK_SIZE; ++index) written[index] = (char)(index * 7 + block);
  expect(call(endpoint, server, write_block, block, written), TW_OK);
  expect(call(endpoint, server, flush_disk, 0, NULL), TW_OK);
  expect(call(endpoint, server, read_block, block, found), TW_OK);
  require(memcmp(written, found, BLOCK_SIZE) == 0, "the block came back changed");
  expect(call(endpoint, server, read_block, BLOCKS, found), TW_DECLINED);
  printf("block %u was written, flushed and read back\n", block);
  tw_endpoint_free(endpoint);
  tw_node_free(node);
}

int main(int argc, char** argv) {
  if (argc == 4 && strcmp(argv[1], "serve") == 0) {
    serve(atoi(argv[2]), atoi(argv[3]));
  } else if (argc == 3 && strcmp(argv[1], "check") == 0) {
    check_server(argv[2]);
  } else {
    fputs("usage: ramdisk serve PORT THREADS | check HOST:PORT\n", stderr);
    return 2;
  }
  return 0;
}
