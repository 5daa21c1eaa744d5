/* A disk in memory, served by several threads at one address, and a client for it.
 *
 *   ramdisk serve PORT THREADS [KEY]   serves until SIGINT or SIGTERM; with KEY, only that client may write
 *   ramdisk check HOST:PORT [KEYFILE]  writes a block, flushes, and reads the block back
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
#define FORBIDDEN 13 /* these two are the codes of refusals */
#define BAD_REQUEST 22
#define TRIES 3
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
  uint64_t writer;                /* the identity of the last peer that has had the writer's key */
};

static char disk[BLOCKS][BLOCK_SIZE];
static int has_writer;
static uint8_t writers_key[TW_PUBLIC_KEY_SIZE];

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

static int may_write(struct Worker* worker, tw_peer client) {
  if (!has_writer || client.identity == worker->writer) return 1;
  uint8_t key[TW_PUBLIC_KEY_SIZE];
  if (tw_peer_get_key(worker->endpoint, client, key) != TW_OK || memcmp(key, writers_key, sizeof key) != 0)
    return 0;
  worker->writer = client.identity;
  return 1;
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
  } else if (request->command == write_block && !may_write(worker, arrival->peer)) {
    work.code = FORBIDDEN;
  } else if (request->command != flush_disk) {
    /* To store a block, the server reads it from the client. */
    work.verb = request->command == write_block ? TW_READ : TW_WRITE;
    work.buffer = disk[request->block];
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
static tw_node* open_node_for_threads(int threads) {
  tw_node* node = NULL;
  tw_node_info* info = NULL;
  check(tw_node_open(NULL, &node));
  check(tw_node_get_info(node, &info));
  if (info->cores == 0) {
    int cpus[MAX_THREADS];
    for (int index = 0; index < threads; ++index) cpus[index] = -1; /* any */
    const tw_node_options options = {.size = sizeof options, .cores = cpus, .core_count = (uint32_t)threads};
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

  tw_node* node = open_node_for_threads(threads);
  const int stop = eventfd(0, EFD_CLOEXEC);
  struct Worker* workers = calloc((size_t)threads, sizeof *workers);
  require(workers != NULL, "out of memory");
  for (int index = 0; index < threads; ++index) {
    const tw_endpoint_options options = {.size = sizeof options,
                                         .port = (uint32_t)port,
                                         .member = (uint32_t)index,
                                         .members = (uint32_t)threads};
    check(tw_endpoint_open(node, &options, &workers[index].endpoint));
    workers[index].stop = stop;
    require(pthread_create(&workers[index].thread, NULL, work, &workers[index]) == 0,
            "cannot start a thread");
  }
  printf("serving on port %d\n", port);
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
static tw_status try_call(tw_endpoint* endpoint, tw_peer server, enum Command command, uint32_t block,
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
                        .length = sizeof request,
                        .target = target.id};
  check(tw_post(endpoint, &send, NULL));

  tw_status status = TW_OK;
  for (size_t left = 2, count = 0; left > 0; left -= count) {
    tw_completion done;
    check(tw_wait(endpoint, &done, sizeof done, 1, &count, TW_FOREVER));
    if (count == 1 && status == TW_OK) status = done.status;
  }
  return status;
}

/* Each command is safe to repeat. An answer is final, and so is a refusal. */
static tw_status call(tw_endpoint* endpoint, tw_peer server, enum Command command, uint32_t block,
                      void* data) {
  tw_status status = try_call(endpoint, server, command, block, data);
  for (int tries = 1; tries < TRIES && status != TW_OK && status != TW_DECLINED; ++tries)
    status = try_call(endpoint, server, command, block, data);
  return status;
}

static void expect(tw_status status, tw_status expected) {
  require(status == expected, tw_status_text(status));
}

static void check_server(const char* address, const char* key_file) {
  tw_node* node = NULL;
  tw_endpoint* endpoint = NULL;
  tw_peer server = {0};
  check(tw_address_parse(address, &server.address));
  check(tw_node_open(NULL, &node));
  const tw_endpoint_options options = {.size = sizeof options, .node_key_file = key_file};
  check(tw_endpoint_open(node, &options, &endpoint));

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
  if ((argc == 4 || argc == 5) && strcmp(argv[1], "serve") == 0) {
    has_writer = argc == 5;
    if (has_writer) check(tw_key_parse(argv[4], writers_key));
    serve(atoi(argv[2]), atoi(argv[3]));
  } else if ((argc == 3 || argc == 4) && strcmp(argv[1], "check") == 0) {
    check_server(argv[2], argv[3]);
  } else {
    fputs("usage: ramdisk serve PORT THREADS [KEY] | check HOST:PORT [KEYFILE]\n", stderr);
    return 2;
  }
  return 0;
}
