/* Tagged RMA through libfabric: a buffer is opened to one peer for one operation, and nothing is registered.
 * The peer gives FI_TAGGED to fi_readmsg, fi_writemsg or an fi_*atomicmsg, with the tag as the key and an
 * offset as the address. */
#ifndef FI_EXT_TAGWIRE_H
#define FI_EXT_TAGWIRE_H

#include <rdma/fi_endpoint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The capability to ask for. */
#define FI_TAGWIRE_TAGGED_RMA (1ULL << 60)

/* Beside FI_TAGGED: keep the claim for further operations, up to one without this flag or a `finish`. */
#define FI_TAGWIRE_KEEP (1ULL << 61)
/* Beside FI_TAGGED: if no target has the tag yet, wait for one. */
#define FI_TAGWIRE_WAIT (1ULL << 62)
/* For `expose`: the tag is the caller's, and below 2^63. By default it is one that is never given out again.
 */
#define FI_TAGWIRE_OWN_TAG (1ULL << 63)

/* NOLINTBEGIN(readability-identifier-naming): libfabric's style */
struct fi_tagwire_target {
  const struct iovec* iov;
  size_t iov_count;
  fi_addr_t peer;  /* FI_ADDR_UNSPEC opens it to every peer */
  uint64_t access; /* FI_REMOTE_READ, FI_REMOTE_WRITE, FI_ATOMIC */
  uint64_t tag;    /* set by `expose`, unless it is the caller's */
  int timeout_ms;  /* 0 for none */
  void* context;
};

/* For fi_open_ops on an endpoint. */
#define FI_TAGWIRE_OPS "tagwire_ops_v1"

struct fi_tagwire_ops {
  size_t size;
  /* The target completes on the receive queue, with FI_TAGGED, FI_RMA and what the peer did. fi_cancel
   * revokes it. With FI_COMMIT_COMPLETE it completes only once the data is persistent at its destination. */
  ssize_t (*expose)(struct fid_ep* ep, struct fi_tagwire_target* target, uint64_t flags);
  /* Ends a claim, or declines a target unused. Unless it was used and the code is 0, the target fails with
   * FI_EREMOTEIO and the code in `data`. This call completes on the transmit queue. */
  ssize_t (*finish)(struct fid_ep* ep, fi_addr_t peer, uint64_t tag, uint32_t code, uint64_t flags,
                    void* context);
};
/* NOLINTEND(readability-identifier-naming) */

#ifdef __cplusplus
}
#endif

#endif
