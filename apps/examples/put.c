/* A storage put with no registration and no reply. Run `put-c server` and `put-c client` in one folder. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tagwire/tagwire.h>

#define PUT_TAG 1
#define SECOND INT64_C(1000000000)

struct Request {
  uint64_t target; /* the tag of the client's buffer */
  uint64_t length;
};

static void fail(const char* why) {
  fprintf(stderr, "put: %s\n", why);
  exit(1);
}

static void check(tw_status status) {
  if (status != TW_OK) fail(tw_last_error());
}

static tw_endpoint* open_endpoint(const char* address, uint32_t port) {
  const tw_node_options link = {.size = sizeof link, .link = "memif:put.sock", .address = address};
  const tw_endpoint_options options = {.size = sizeof options, .port = port};
  tw_node* node = NULL;
  tw_endpoint* endpoint = NULL;
  check(tw_node_open(&link, &node));
  check(tw_endpoint_open(node, &options, &endpoint));
  tw_node_free(node); /* the endpoint keeps the link open */
  return endpoint;
}

static tw_operation post(tw_endpoint* endpoint, tw_work work) {
  tw_operation operation;
  work.size = sizeof work;
  check(tw_post(endpoint, &work, &operation));
  return operation;
}

static tw_completion next(tw_endpoint* endpoint) {
  tw_completion done;
  size_t count = 0;
  check(tw_wait(endpoint, &done, sizeof done, 1, &count, 30 * SECOND));
  if (count == 0) fail("nothing happened for 30 s");
  if (done.status != TW_OK) fail(tw_status_text(done.status));
  return done;
}

static void server(void) {
  tw_endpoint* endpoint = open_endpoint("127.0.0.1", TW_DEFAULT_PORT);
  struct Request request = {0};
  post(endpoint, (tw_work){.verb = TW_RECEIVE,
                           .peer = {.address = TW_ANY_ADDRESS},
                           .tag = PUT_TAG,
                           .buffer = &request,
                           .length = sizeof request});
  const tw_peer sender = next(endpoint).peer;

  /* One operation moves the data and tells the client. */
  char data[256] = "";
  if (request.length >= sizeof data) fail("the request is too long");
  post(endpoint,
       (tw_work){
           .verb = TW_READ, .peer = sender, .tag = request.target, .buffer = data, .length = request.length});
  next(endpoint);
  printf("server got: %s\n", data);
  tw_endpoint_free(endpoint);
}

static void client(void) {
  tw_endpoint* endpoint = open_endpoint("127.0.0.2", 0);
  tw_peer store = {0};
  check(tw_address_parse("127.0.0.1", &store.address));

  /* Open the buffer to this server for one read, and name it in the request. */
  const char* data = "hello, tagged RMA";
  const tw_operation target = post(endpoint, (tw_work){.verb = TW_EXPOSE,
                                                       .peer = store,
                                                       .buffer = data,
                                                       .length = strlen(data),
                                                       .access = TW_ACCESS_READ,
                                                       .timeout_ns = 10 * SECOND});
  const struct Request request = {target.tag, strlen(data)};
  post(endpoint,
       (tw_work){
           .verb = TW_SEND, .peer = store, .tag = PUT_TAG, .buffer = &request, .length = sizeof request});
  next(endpoint); /* the send and the target complete in either order */
  next(endpoint);
  puts("client: the server has it");
  tw_endpoint_free(endpoint);
}

int main(int argc, char** argv) {
  (argc > 1 && strcmp(argv[1], "server") == 0 ? server : client)();
  return 0;
}
