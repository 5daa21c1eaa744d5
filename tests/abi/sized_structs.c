/* Passes each struct that has a size, placed at the very end of a page. A library that reads or writes more
 * of one than its size says crashes. The program is built with today's header, and with one in which each
 * struct has gained the field `later`. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <tagwire/tagwire.h>

#define PAGE 4096
#define REQUIRE(holds) require(holds, #holds)

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s is false; the last error is: %s\n", what, tw_last_error());
  exit(1);
}

static void* at_page_end(size_t size) {
  char* pages = mmap(NULL, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  REQUIRE(pages != MAP_FAILED && mprotect(pages + PAGE, PAGE, PROT_NONE) == 0);
  *(uint32_t*)(pages + PAGE - size) = (uint32_t)size;
  return pages + PAGE - size;
}

int main(void) {
  tw_node_options* link = at_page_end(sizeof *link);
  link->link = "udp";
  link->address = "127.0.0.1";
  link->mtu = 1234;
  tw_node* node = NULL;
  REQUIRE(tw_node_open(link, &node) == TW_OK);
  tw_endpoint_options* options = at_page_end(sizeof *options);
  options->linger_ns = TW_ZERO;
  tw_endpoint* endpoint = NULL;
  REQUIRE(tw_endpoint_open(node, options, &endpoint) == TW_OK);

  tw_work* work = at_page_end(sizeof *work);
  work->verb = TW_SEND;
  work->tag = 7;
  work->context = 8;
  REQUIRE(tw_endpoint_get_address(endpoint, &work->peer.address) == TW_OK);
  REQUIRE(tw_post(endpoint, work, NULL) == TW_OK);
  struct Longer {
    tw_completion known;
    uint64_t later;
  }* done = at_page_end(sizeof *done);
  done->later = 1;
  size_t count = 0;
  REQUIRE(tw_wait(endpoint, &done->known, sizeof *done, 1, &count, TW_FOREVER) == TW_OK);
  REQUIRE(count == 1 && done->known.status == TW_OK && done->known.context == 8 && done->later == 0);

  tw_message* message = at_page_end(sizeof *message);
  REQUIRE(tw_peek(endpoint, work->peer, 0, UINT64_MAX, message) == TW_OK && message->tag == 7);
  tw_path* path = at_page_end(sizeof *path);
  REQUIRE(tw_peer_get_path(endpoint, work->peer, path) == TW_OK && path->mtu == 1234 &&
          path->size == sizeof *path);
#ifdef GROWN
  work->later = 1;
  printf("a later field gets %s\n", tw_status_name(tw_post(endpoint, work, NULL)));
#endif
  tw_endpoint_free(endpoint);
  tw_node_free(node);
  puts("passed");
  return 0;
}
