/* language_peer pingpong|bulk COUNT [HOST]: the work of languages.py, in C. Without a host it serves.
 * The client prints the seconds for each round trip, or for each put of 1 MiB. A tenth of the count warms up.
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tagwire/tagwire.h>
#include <time.h>

#define DEPTH 4
#define BLOCK (1 << 20)

static tw_endpoint* endpoint;
static tw_peer peer = {.address = TW_ANY_ADDRESS};
static char blocks[DEPTH][BLOCK];
static uint64_t requests[DEPTH];
/* By context: messages in, messages out, and then the blocks. */
static int running[2 + DEPTH];

static void check(tw_status status) {
  if (status == TW_OK) return;
  fprintf(stderr, "language_peer: %s\n", tw_status_text(status));
  exit(1);
}

static uint64_t post(uint32_t verb, uint64_t context, uint64_t tag, const void* buffer, size_t length) {
  const tw_work work = {.size = sizeof work,
                        .verb = verb,
                        .flags = verb == TW_SEND ? TW_PATIENT : 0,
                        .context = context,
                        .peer = peer,
                        .tag = tag,
                        .buffer = buffer,
                        .length = length,
                        .access = verb == TW_EXPOSE ? TW_ACCESS_READ : 0};
  tw_operation operation;
  check(tw_post(endpoint, &work, &operation));
  ++running[context];
  return operation.tag;
}

static void await(uint64_t context) {
  while (running[context] > 0) {
    tw_completion batch[16];
    size_t count = 0;
    check(tw_poll(endpoint, batch, sizeof *batch, 16, &count));
    for (size_t index = 0; index < count; ++index) {
      check(batch[index].status);
      --running[batch[index].context];
      if (peer.address == TW_ANY_ADDRESS) peer = batch[index].peer;
    }
  }
}

static void receive(void* buffer, size_t length) {
  post(TW_RECEIVE, 0, 1, buffer, length);
  await(0);
}

static void pingpong(int serves, long number) {
  (void)number;
  if (serves) receive(blocks[0], 64);
  await(1);
  post(TW_SEND, 1, 1, blocks[1], 64);
  if (!serves) receive(blocks[0], 64);
}

static void bulk(int serves, long number) {
  const long slot = number % DEPTH;
  await(2 + slot);
  if (serves) {
    receive(&requests[slot], sizeof *requests);
    post(TW_READ, 2 + slot, requests[slot], blocks[slot], BLOCK);
  } else {
    requests[slot] = post(TW_EXPOSE, 2 + slot, 0, blocks[slot], BLOCK);
    post(TW_SEND, 1, 1, &requests[slot], sizeof *requests);
  }
}

static double now(void) {
  struct timespec time;
  clock_gettime(CLOCK_MONOTONIC, &time);
  return (double)time.tv_sec + ((double)time.tv_nsec / 1e9);
}

int main(int argc, char** argv) {
  const int serves = argc < 4;
  const long count = strtol(argv[2], NULL, 10);
  const long warm = count / 10;
  const tw_node_options link = {.size = sizeof link, .address = getenv("ADDRESS")};
  const tw_endpoint_options options = {.size = sizeof options, .port = serves ? TW_DEFAULT_PORT : 0};
  tw_node* node = NULL;
  check(tw_node_open(&link, &node));
  check(tw_endpoint_open(node, &options, &endpoint));
  if (!serves) check(tw_address_parse(argv[3], &peer.address));
  memset(blocks, 1, sizeof blocks);
  puts("listening");
  fflush(stdout);

  void (*step)(int, long) = strcmp(argv[1], "bulk") == 0 ? bulk : pingpong;
  double start = 0;
  for (long number = 0; number < count; ++number) {
    if (number == warm) start = now();
    step(serves, number);
  }
  for (uint64_t context = 0; context < 2 + DEPTH; ++context) await(context);
  printf("%g\n", (now() - start) / (double)(count - warm));
  tw_endpoint_close(endpoint);
  return 0;
}
