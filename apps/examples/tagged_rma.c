/* A storage put by tagged RMA, through libfabric. The client and the server are two endpoints of this one
 * process. */
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_tagwire.h>
#include <rdma/fi_rma.h>
#include <stdio.h>
#include <stdlib.h>

static void check(ssize_t result, const char* what) {
  if (result >= 0) return;
  fprintf(stderr, "tagged_rma: %s: %s\n", what, fi_strerror((int)-result));
  exit(1);
}

struct Side {
  struct fid_ep* ep;
  struct fid_cq* cq;
  fi_addr_t address;
};

static struct Side open_side(struct fid_domain* domain, struct fi_info* info, struct fid_av* av) {
  struct Side side;
  struct fi_cq_attr attributes = {.format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_UNSPEC};
  char name[64];
  size_t size = sizeof name;
  check(fi_endpoint(domain, info, &side.ep, NULL), "fi_endpoint");
  check(fi_cq_open(domain, &attributes, &side.cq, NULL), "fi_cq_open");
  check(fi_ep_bind(side.ep, &side.cq->fid, FI_TRANSMIT | FI_RECV), "fi_ep_bind");
  check(fi_ep_bind(side.ep, &av->fid, 0), "fi_ep_bind");
  check(fi_enable(side.ep), "fi_enable");
  check(fi_getname(&side.ep->fid, name, &size), "fi_getname");
  check(fi_av_insert(av, name, 1, &side.address, 0, NULL), "fi_av_insert");
  return side;
}

static struct fi_cq_tagged_entry next(struct Side side) {
  struct fi_cq_tagged_entry entry;
  check(fi_cq_sread(side.cq, &entry, 1, NULL, 30000), "fi_cq_sread");
  return entry;
}

int main(void) {
  struct fi_info* hints = fi_allocinfo();
  struct fi_info* info = NULL;
  struct fid_fabric* fabric = NULL;
  struct fid_domain* domain = NULL;
  struct fid_av* av = NULL;
  struct fi_av_attr table = {.type = FI_AV_TABLE};
  hints->caps = FI_MSG | FI_RMA | FI_TAGWIRE_TAGGED_RMA;
  check(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info), "fi_getinfo");
  check(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
  check(fi_domain(fabric, info, &domain, NULL), "fi_domain");
  check(fi_av_open(domain, &table, &av, NULL), "fi_av_open");
  const struct Side client = open_side(domain, info, av);
  const struct Side server = open_side(domain, info, av);

  /* The client opens its buffer to the server for one read, and names it in the request. */
  struct fi_tagwire_ops* tagwire = NULL;
  check(fi_open_ops(&client.ep->fid, FI_TAGWIRE_OPS, 0, (void**)&tagwire, NULL), "fi_open_ops");
  char data[] = "hello, tagged RMA";
  const struct iovec source = {data, sizeof data};
  struct fi_tagwire_target target = {
      .iov = &source, .iov_count = 1, .peer = server.address, .access = FI_REMOTE_READ, .timeout_ms = 10000};
  check(tagwire->expose(client.ep, &target, 0), "expose");
  const struct fi_rma_iov request = {.addr = 0, .len = sizeof data, .key = target.tag};
  check(fi_inject(client.ep, &request, sizeof request, server.address), "fi_inject");

  /* The server's one operation moves the data and tells the client. */
  struct fi_rma_iov asked;
  check(fi_recv(server.ep, &asked, sizeof asked, NULL, FI_ADDR_UNSPEC, NULL), "fi_recv");
  next(server);
  char got[sizeof data];
  const struct iovec sink = {got, sizeof got};
  const struct fi_msg_rma read = {
      .msg_iov = &sink, .iov_count = 1, .addr = client.address, .rma_iov = &asked, .rma_iov_count = 1};
  check(fi_readmsg(server.ep, &read, FI_TAGGED), "fi_readmsg");
  next(server);
  printf("server got: %s\n", got);
  printf("client: the server has read %zu bytes\n", next(client).len);

  struct fid* const all[] = {&client.ep->fid, &server.ep->fid, &client.cq->fid, &server.cq->fid,
                             &av->fid,        &domain->fid,    &fabric->fid};
  for (size_t index = 0; index < sizeof all / sizeof(struct fid*); ++index)
    check(fi_close(all[index]), "fi_close");
  fi_freeinfo(info);
  fi_freeinfo(hints);
  return 0;
}
