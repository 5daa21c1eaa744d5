/* Tagwire's C API: tagged messages and use-once RMA over encrypted UDP. docs/api.md is the guide.
 *
 * These rules hold for every call:
 * - It returns TW_OK or the reason for a failure, and tw_last_error() then has a message.
 * - A null handle or pointer gets TW_INVALID_ARGUMENT, unless its description allows null.
 * - Zero a struct, set its `size` to its sizeof, and then set the fields that you need. Zero is each field's
 *   default. Later releases add fields at the end only.
 * - The library keeps no pointer to a struct, a string or a list after the call. It keeps only the address of
 *   an operation's data, until the operation's last completion. */
#ifndef TAGWIRE_TAGWIRE_H
#define TAGWIRE_TAGWIRE_H

/* NOLINTBEGIN(readability-identifier-naming,modernize-use-using,performance-enum-size): this is C */
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>
#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TW_API __attribute__((visibility("default")))

/* The version of the library that is running, such as "0.2.0". */
TW_API const char* tw_version(void);

/* ---- Statuses ---- */

/* Later releases may add values, so treat one that you don't know as a failure. */
typedef int32_t tw_status;
enum tw_status_code {
  TW_OK = 0,

  /* A call was not accepted, and no completion follows. */
  TW_TRY_AGAIN = 1, /* a queue is full: poll, and then repeat the call */
  TW_INVALID_ARGUMENT = 2,
  TW_NOT_SUPPORTED = 3,
  TW_CLOSED = 4,

  /* This side ended the operation. */
  TW_CANCELLED = 5,
  TW_TRUNCATED = 6, /* the message was longer than the receive buffer, which holds its start */

  /* The peer refused the operation, and no byte moved. */
  TW_NO_TARGET = 7, /* none has that tag or key, it is used up, or it belongs to another peer */
  TW_ACCESS_DENIED = 8,
  TW_OUT_OF_BOUNDS = 9,
  TW_OVERLOADED = 10,

  /* A target or message ended early. Both sides can see these. */
  TW_REVOKED = 11,
  TW_EXPIRED = 12,
  TW_DECLINED = 13, /* the peer finished the target without success, or discarded the message */
  TW_ABORTED = 14,  /* the peer cancelled its half */

  /* The data is visible, but the disk failed to make it persistent. */
  TW_FLUSH_FAILED = 15,

  /* There is no session with the peer. */
  TW_UNREACHABLE = 16,
  TW_WRONG_KEY = 17,
  TW_WRONG_SECURITY = 18,
  TW_NOT_ALLOWED = 19,
  TW_INCOMPATIBLE = 20,
  TW_PEER_LOST = 21,
  TW_PEER_RESTARTED = 22,
  TW_PEER_CLOSED = 23,
  TW_PROTOCOL_ERROR = 24,
  TW_WRONG_PEER = 27, /* the address names a key, and the host there has another */

  /* The daemon has died, or has stayed away. Open another node, unless this one reattaches. */
  TW_DAEMON_LOST = 25,
  TW_DAEMON_STOPPING = 26, /* never reported, since a clean restart fails nothing */

  /* Only calls return these, and no completion has them. */
  TW_BAD_CONFIGURATION = 100, /* an option, address or key file is wrong as written */
  TW_SYSTEM_ERROR = 101,      /* the machine lacks something, such as an interface or a privilege */
  TW_NOT_FOUND = 102,         /* there is no such message, session or running operation */
  TW_INTERRUPTED = 103        /* a signal or tw_interrupt() has ended the wait */
};

/* A name such as "no_target", and one line for a person with the cause and the cure. Both are constants. */
TW_API const char* tw_status_name(tw_status status);
TW_API const char* tw_status_text(tw_status status);

/* One line on this thread's last failed call. It is valid until this thread's next call fails. */
TW_API const char* tw_last_error(void);
/* The errno behind that failure, such as EADDRINUSE for a port that is taken, or 0 if none is known. */
TW_API int tw_last_errno(void);

/* Makes text safe for a log or a terminal: control characters and bytes that are not UTF-8 become \xNN. Like
 * snprintf, it writes at most `size` bytes with a final zero, and returns the length of the whole result. */
TW_API size_t tw_printable(const char* text, size_t length, char* out, size_t size);

/* Frees what a call has allocated for you. Null is allowed. */
TW_API void tw_free(void* result);

/* ---- Addresses and peers ---- */

#define TW_DEFAULT_PORT 14791

/* A host and a UDP port. It is a small value that you may copy, compare and hash. An IPv4 address is held in
 * the value itself. An IPv6 address, or a host with a key, is an entry of this process's address table, so
 * send it to another process as text. The macros use host byte order. */
typedef uint64_t tw_address;
#define TW_ADDRESS_IPV4(ip, port) ((UINT64_C(0x10000) * (ip)) | TW_ADDRESS_PORT(port))
#define TW_ADDRESS_PORT(address) (0xffffU & (address))
#define TW_ANY_ADDRESS 0xffffffffffffUL /* 255.255.255.255:65535 */
#define TW_ADDRESS_TEXT_SIZE 160

/* Reads [KEY@]HOST[:PORT], such as "fd00::2" or "[fd00::2]:14791". With a KEY, as `tagwire keygen --public`
 * prints it, operations fail unless the peer proves that key. It may block to resolve a name. */
TW_API tw_status tw_address_parse(const char* text, tw_address* address);
/* Gives back the entry that one call of tw_address_parse or tw_address_from_socket holds. This is optional.
 * Operations that are under way go on. */
TW_API tw_status tw_address_release(tw_address address);
/* Writes [KEY@]IP:PORT and a final zero. TW_ADDRESS_TEXT_SIZE bytes are always enough. */
TW_API tw_status tw_address_format(tw_address address, char* out, size_t size);
/* These two convert from and to a sockaddr_in or a sockaddr_in6, which has no key. */
TW_API tw_status tw_address_from_socket(const struct sockaddr* socket_address, size_t size,
                                        tw_address* address);
TW_API tw_status tw_address_to_socket(tw_address address, struct sockaddr_storage* socket_address);

/* The same host, with its key if it has one, and another port. It shares the first address's entry. */
TW_API tw_address tw_address_with_port(tw_address address, uint16_t port);

#define TW_PUBLIC_KEY_SIZE 32
#define TW_KEY_TEXT_SIZE 86

/* These two convert a public key from and to the text that `tagwire keygen --public` prints. Blanks and line
 * ends around it are skipped. TW_KEY_TEXT_SIZE bytes hold the text and its final zero. */
TW_API tw_status tw_key_parse(const char* text, uint8_t key[TW_PUBLIC_KEY_SIZE]);
TW_API tw_status tw_key_format(const uint8_t key[TW_PUBLIC_KEY_SIZE], char* out, size_t size);

/* The other side of an operation. With an identity of 0 it means whoever is at the address. The peer in a
 * completion has an identity, and means that one run of that endpoint. */
typedef struct tw_peer {
  tw_address address; /* TW_ANY_ADDRESS opens a receive, a target or a region to every peer */
  uint64_t identity;
} tw_peer;

/* ---- Nodes ---- */

/* The owner of a link. */
typedef struct tw_node tw_node;

enum tw_security {
  TW_SECURITY_DEFAULT = 0, /* $TAGWIRE_SECURITY, or else GCM */
  TW_SECURITY_GCM = 1,
  TW_SECURITY_NONE = 2 /* for trusted fabrics: a checksum, and no cluster key. Both sides must choose it. */
};

enum tw_node_flag {
  /* If the link is a daemon and it is lost, the node attaches to the next one, with its endpoints, ports,
   * descriptors and memory. Each endpoint reports this with completions of TW_KIND_DAEMON. */
  TW_NODE_REATTACH = 1,
  /* In every mode, any thread may make any call on the node, its endpoints and its memory at any time. Only a
   * call that frees a handle must be the last on it. */
  TW_NODE_THREAD_SAFE = 2,
  /* tw_wait() returns TW_INTERRUPTED when a signal's handler runs in its thread, or at tw_interrupt(). */
  TW_NODE_INTERRUPTIBLE = 4
};

typedef struct tw_node_options {
  uint32_t size;
  uint32_t mtu;         /* 576 to 9000; by default the link's own */
  const char* link;     /* such as "af_packet:eth1"; by default $TAGWIRE_LINK, the host's daemon, or "udp" */
  const char* address;  /* IP[/PREFIX]; by default the link's own */
  const char* gateway;  /* on DPDK links, the router for other networks; by default the kernel's */
  const char* key_file; /* by default $TAGWIRE_KEY_FILE, or else the user's key, made on first use */
  const char* node_key_file;   /* by default the daemon's key, or a new one for each run */
  const char* allow_list_file; /* the only public keys to connect with; by default any */
  const char* metrics;         /* serve Prometheus at [HOST]:PORT, where the host is 127.0.0.1 by default */
  const int* cores; /* a polling core on each of these CPUs, or on any for -1; by default inline mode */
  size_t core_count;
  uint32_t spin;     /* 1 if the polling cores are never to sleep */
  uint32_t security; /* enum tw_security */
  uint32_t dscp;     /* 0 to 63 */
  uint32_t vlan;     /* on DPDK links, 1 to 4094; by default frames are untagged */
  uint64_t flags;    /* enum tw_node_flag */
} tw_node_options;

/* `options` may be null. */
TW_API tw_status tw_node_open(const tw_node_options* options, tw_node** node);
/* The link stays open until the node's endpoints and memory are freed too. Null is allowed. */
TW_API void tw_node_free(tw_node* node);

typedef struct tw_node_info {
  uint32_t size; /* as the library knows it; fields past that are not there */
  uint32_t mtu;
  tw_address address; /* with port 0 */
  const char* link;
  const char* daemon_link; /* the daemon's own link, if `link` is a daemon, and else "" */
  const char* cipher;
  const char* steering; /* how packets reach their core: "rte_flow", "software", "kernel" or "none" */
  const char* steering_reason;
  uint8_t public_key[TW_PUBLIC_KEY_SIZE];
  uint32_t cores;
  uint16_t up;          /* 1 if the link is up, and the daemon is there if it has one */
  uint16_t interrupts;  /* 1 if an arrival wakes a core that sleeps */
  const char* key_file; /* of the cluster key, or "" with no security */
} tw_node_info;

/* A total since the start. An array of these ends with a null name. */
typedef struct tw_counter {
  const char* name;
  uint64_t value;
} tw_counter;

/* Each of these three allocates its result. One tw_free() frees it with its strings. */
TW_API tw_status tw_node_get_info(tw_node* node, tw_node_info** info);
TW_API tw_status tw_node_get_counters(tw_node* node, tw_counter** counters);
/* Prometheus text, for a program with its own exporter. It is empty with a daemon, which serves its own. */
TW_API tw_status tw_node_get_metrics(tw_node* node, char** text);

/* ---- Special memory ---- */

/* Operations take any memory. These calls give memory that needs no copy, or that can be persistent. */
typedef struct tw_memory tw_memory;

/* Zeroed, page-aligned memory that a daemon can reach without a copy. */
TW_API tw_status tw_memory_allocate(tw_node* node, size_t length, tw_memory** memory);
/* The same in huge pages, of which the machine must have enough free (vm.nr_hugepages). */
TW_API tw_status tw_memory_allocate_huge(tw_node* node, size_t length, tw_memory** memory);
/* Lets a daemon reach a pool of your own without a copy. You have mapped `data` with MAP_SHARED from `offset`
 * in `memfd`, and keep it mapped. The memfd has F_SEAL_SHRINK, and may be of huge pages. You may close it. */
TW_API tw_status tw_memory_share(tw_node* node, void* data, size_t length, int memfd, uint64_t offset,
                                 tw_memory** memory);
/* Maps the first `length` bytes of a file, creating it or growing it to whole pages. With 0 it maps all of a
 * file that exists. Buffers inside it can reach TW_LEVEL_PERSISTENT. */
TW_API tw_status tw_memory_map_file(tw_node* node, const char* path, uint64_t length, tw_memory** memory);
/* Gives the same ability to part of a file that you have mapped with MAP_SHARED, and keep mapped. */
TW_API tw_status tw_memory_adopt(tw_node* node, void* data, size_t length, tw_memory** memory);
/* These two return null and 0 for a null handle. */
TW_API void* tw_memory_data(const tw_memory* memory);
TW_API size_t tw_memory_length(const tw_memory* memory);
/* No operation may be using the memory. Null is allowed. */
TW_API void tw_memory_free(tw_memory* memory);

/* ---- Endpoints ---- */

/* One UDP port of a node, for one thread at a time. In inline mode that is one thread at a time for the node
 * and all its endpoints. TW_NODE_THREAD_SAFE lifts both rules. */
typedef struct tw_endpoint tw_endpoint;

/* In an int64_t field of tw_endpoint_options, 0 asks for the default, and this asks for the number zero. */
#define TW_ZERO (-0x7fffffffffffffffL - 1)

typedef struct tw_endpoint_options {
  uint32_t size;
  uint32_t port;            /* by default a free one */
  int64_t max_operations;   /* accepted and not yet polled, targets and receives included; 262,144 */
  int64_t max_peers;        /* 16,384 */
  int64_t unexpected_bytes; /* for messages that arrive before their receive; 64 MiB */
  int64_t peer_timeout_ns;  /* how long a peer may be silent while work is outstanding; 10 s */
  int64_t idle_timeout_ns;  /* how long a session lasts with no work; 2 minutes */
  int64_t wait_timeout_ns;  /* how long a peer's operation with TW_WAIT may wait for a target; 10 s */
  int64_t linger_ns;        /* how long tw_endpoint_close() lets transfers finish; 1 s */
  int64_t core; /* a polling core: TW_ZERO, 1, 2 and so on; by default the one with the fewest endpoints */
  /* Takes the place of `peer_timeout_ns` once the peer's host has said, by ICMP, that the port is closed or
   * the host is gone. So a long peer timeout can wait for a stopped process, and not for a dead one. */
  int64_t dead_timeout_ns;
  int64_t max_window;          /* the most bytes in flight to one peer, from 64 KiB to 256 MiB; 32 MiB */
  const char* node_key_file;   /* the key that this endpoint proves; by default its node's */
  const char* allow_list_file; /* a peer must be on this list, as well as on the node's and the daemon's */
  /* With `members` from 2 to 64, that many endpoints share the port, and each serves some of the peers.
   * `member` is this one's number, from 0. */
  uint32_t member;
  uint32_t members;
} tw_endpoint_options;

/* `options` may be null. */
TW_API tw_status tw_endpoint_open(tw_node* node, const tw_endpoint_options* options, tw_endpoint** endpoint);
/* Lets transfers finish for up to `linger_ns`, cancels the rest and tells the peers. The completions can
 * still be polled, and the handle must still be freed. */
TW_API tw_status tw_endpoint_close(tw_endpoint* endpoint);
/* Cancels every operation, so that no buffer is touched again, and then closes. Null is allowed. */
TW_API void tw_endpoint_free(tw_endpoint* endpoint);

TW_API tw_status tw_endpoint_get_address(const tw_endpoint* endpoint, tw_address* address);
/* The key that it proves to its peers. */
TW_API tw_status tw_endpoint_get_key(tw_endpoint* endpoint, uint8_t key[TW_PUBLIC_KEY_SIZE]);
/* Free the result with tw_free(). */
TW_API tw_status tw_endpoint_get_counters(tw_endpoint* endpoint, tw_counter** counters);

/* What the engine has measured on the way to a peer. */
typedef struct tw_path {
  uint32_t size;
  uint32_t mtu;          /* the smaller of the two routes', or less if the path drops large packets */
  int64_t round_trip_ns; /* 1 ms until it has been measured */
  uint64_t window;       /* bytes that may be in flight */
} tw_path;

/* The path to a peer. It returns TW_NOT_FOUND while there is no session. */
TW_API tw_status tw_peer_get_path(tw_endpoint* endpoint, tw_peer peer, tw_path* path);
/* The key that a peer has proved. For the peer of a completion it outlasts the session. */
TW_API tw_status tw_peer_get_key(tw_endpoint* endpoint, tw_peer peer, uint8_t key[TW_PUBLIC_KEY_SIZE]);

/* ---- Posting work ---- */

enum tw_verb {
  TW_SEND = 1,
  TW_RECEIVE = 2,
  TW_RECEIVE_MANY = 3,    /* packs one message after another into the buffer */
  TW_RECEIVE_CLAIMED = 4, /* takes the message that tw_claim() has reserved */
  TW_EXPOSE = 5,          /* opens the buffer to one operation of a peer, as a target */
  TW_OPEN_REGION = 6,     /* opens the buffer to peers that have its key, until it is cancelled */
  TW_WRITE = 7,           /* these three use a peer's target, or with TW_REGION its region */
  TW_READ = 8,
  TW_ATOMIC = 9,
  TW_COMMIT = 10, /* makes ranges of a peer's region persistent */
  TW_FINISH = 11  /* ends a peer's target with a code */
};

/* docs/api.md says which verbs take each flag. A flag on any other verb is refused. */
enum tw_flag {
  TW_FENCE = 0x1,       /* hold this and later operations until the earlier ones to the peer have ended */
  TW_MORE = 0x2,        /* keep the target claimed, up to an operation without this flag or a TW_FINISH */
  TW_WAIT = 0x4,        /* if no target has the tag yet, wait for one */
  TW_NOTICE = 0x8,      /* for a persistent write: one more completion, as soon as the data is visible */
  TW_IMMEDIATE = 0x10,  /* deliver `immediate` in the peer's completion */
  TW_UNTAGGED = 0x20,   /* the message has no tag, and matches untagged receives only */
  TW_SINGLE_USE = 0x40, /* the region ends with its first operation */
  TW_PATIENT = 0x400,   /* the send's acknowledgement may wait up to 100 us to share a packet */
  TW_REPORT = 0x800,    /* the region reports every operation, and not only those with immediate data */
  TW_REGION = 0x2000,   /* `tag` is the key of a region */
  TW_OWN_TAG = 0x10000  /* use `tag` for the new target or region; a target's must be below 2^63 */
};

/* What a successful completion promises. Each level includes those before it. */
enum tw_level {
  TW_LEVEL_DEFAULT = 0,   /* received for a send, and visible for the rest */
  TW_LEVEL_REUSABLE = 1,  /* the source buffer will not be read again */
  TW_LEVEL_RECEIVED = 2,  /* the peer's engine has all of it */
  TW_LEVEL_VISIBLE = 3,   /* it is in the destination buffer; for a send, a receive has matched it */
  TW_LEVEL_PERSISTENT = 4 /* it survives a power cut; the destination must be in a mapped file */
};

/* What a peer may do to a target or region. Combine them with |. */
enum tw_access {
  TW_ACCESS_READ = 1,
  TW_ACCESS_WRITE = 2,
  TW_ACCESS_ATOMIC = 4,
  TW_ACCESS_FINISH = 8 /* targets only: TW_FINISH with code 0 is a success even if no data has moved */
};

/* Bitwise and masked ones are for integers only. Integer sums wrap, and compare-and-swap compares bits. */
enum tw_atomic_op {
  TW_ATOMIC_ADD = 0,
  TW_ATOMIC_SWAP = 1,
  TW_ATOMIC_COMPARE_SWAP = 2,
  TW_ATOMIC_MIN = 3,
  TW_ATOMIC_MAX = 4,
  TW_ATOMIC_AND = 5,
  TW_ATOMIC_OR = 6,
  TW_ATOMIC_XOR = 7,
  /* These five swap if the number in `compare` is !=, <=, <, >= or > the old value. */
  TW_ATOMIC_SWAP_IF_NE = 8,
  TW_ATOMIC_SWAP_IF_LE = 9,
  TW_ATOMIC_SWAP_IF_LT = 10,
  TW_ATOMIC_SWAP_IF_GE = 11,
  TW_ATOMIC_SWAP_IF_GT = 12,
  TW_ATOMIC_MASKED_SWAP = 13 /* replaces the bits that are set in `compare` */
};
enum tw_number_type {
  TW_I8 = 0,
  TW_U8 = 1,
  TW_I16 = 2,
  TW_U16 = 3,
  TW_I32 = 4,
  TW_U32 = 5,
  TW_I64 = 6,
  TW_U64 = 7,
  TW_F32 = 8,
  TW_F64 = 9
};

#define TW_MAX_SEGMENTS 64
#define TW_MAX_ATOMIC_BYTES 128
#define TW_MAX_COMMIT_RANGES 16

typedef struct tw_range {
  uint64_t offset;
  uint64_t length;
} tw_range;

/* One operation. A field that its verb and flags do not use must be zero. */
typedef struct tw_work {
  uint32_t size;
  uint32_t verb;    /* enum tw_verb */
  uint32_t flags;   /* enum tw_flag */
  uint32_t level;   /* enum tw_level */
  uint64_t context; /* yours; it comes back in the completions */
  tw_peer peer;     /* required, except for TW_RECEIVE_CLAIMED */
  uint64_t tag;     /* of the message or target, or the key of the region */

  /* The data: one buffer, or a scatter/gather list if `list_count` is not 0. The library writes to it for
   * verbs that bring data in. For an atomic it is empty, or gets the old values. */
  const void* buffer;
  size_t length;
  const struct iovec* list;
  size_t list_count;

  uint64_t offset;    /* write, read, atomic: where in the target or region; TW_OPEN_REGION: its start */
  uint64_t immediate; /* with TW_IMMEDIATE */
  uint64_t ignore;    /* receives: the tag bits that need not match */
  uint64_t min_free;  /* TW_RECEIVE_MANY: release the buffer as soon as less than this is left */
  uint64_t message;   /* TW_RECEIVE_CLAIMED: the `id` from tw_claim() */
  int64_t timeout_ns; /* TW_EXPOSE and verbs sent to a peer: it expires after this long; by default never */
  uint32_t access;    /* TW_EXPOSE, TW_OPEN_REGION: enum tw_access; required */
  uint32_t code;      /* TW_FINISH: 0 for success, or a number of yours */

  /* TW_ATOMIC: one operation on each of some consecutive numbers. The call copies both arrays. */
  uint32_t atomic_op;   /* enum tw_atomic_op */
  uint32_t atomic_type; /* enum tw_number_type */
  const void* operands;
  const void* compare;    /* as long as the operands, for the operations that compare or mask */
  size_t operands_length; /* in bytes */

  /* TW_COMMIT: offsets and lengths in the region. */
  const tw_range* ranges;
  size_t range_count;

  uint64_t target; /* TW_SEND: the `id` of a target, which ends with the send's status if the send fails */
} tw_work;

typedef struct tw_operation {
  uint64_t id;  /* for tw_cancel() */
  uint64_t tag; /* of a new target, or the key of a new region: what the peer must name to use it */
} tw_operation;

/* Starts an operation. After TW_OK exactly one last completion follows, and after anything else none does.
 * `operation` may be null. */
TW_API tw_status tw_post(tw_endpoint* endpoint, const tw_work* work, tw_operation* operation);

/* Cancels an operation, or revokes a target or region. After TW_OK its buffer is never touched again.
 * TW_NOT_FOUND means that it is too late, as it may be for a receive that has matched a message of up to
 * 64 KiB. Either way its own completion reports the outcome. */
TW_API tw_status tw_cancel(tw_endpoint* endpoint, uint64_t id);

/* Sends at once what is waiting for the next poll in order to share a packet. */
TW_API tw_status tw_flush(tw_endpoint* endpoint);

/* ---- Messages that no receive has matched ---- */

typedef struct tw_message {
  uint32_t size;
  uint32_t has_immediate;
  tw_peer peer;
  uint64_t tag;
  uint64_t length;
  uint64_t immediate;
  uint64_t id; /* set by tw_claim() */
} tw_message;

/* Describes the tagged message that a receive would take now, or returns TW_NOT_FOUND. tw_claim() also
 * reserves it, for TW_RECEIVE_CLAIMED or tw_discard(). */
TW_API tw_status tw_peek(tw_endpoint* endpoint, tw_peer peer, uint64_t tag, uint64_t ignore,
                         tw_message* message);
TW_API tw_status tw_claim(tw_endpoint* endpoint, tw_peer peer, uint64_t tag, uint64_t ignore,
                          tw_message* message);
TW_API tw_status tw_discard(tw_endpoint* endpoint, uint64_t id);

/* ---- Completions ---- */

enum tw_kind {
  TW_KIND_SEND = 0,
  TW_KIND_RECEIVE = 1,
  TW_KIND_RELEASE = 2, /* the last of a TW_RECEIVE_MANY, after a TW_KIND_RECEIVE for each of its messages */
  TW_KIND_WRITE = 3,
  TW_KIND_READ = 4,
  TW_KIND_ATOMIC = 5,
  TW_KIND_COMMIT = 6,
  TW_KIND_FINISH = 7,
  TW_KIND_NOTICE = 8, /* a write with TW_NOTICE is visible, and its own completion is still to come */
  TW_KIND_TARGET = 9,
  TW_KIND_REGION = 10, /* the region has ended */
  TW_KIND_ACCESS = 11, /* a peer has used a region, which stays open */
  /* Only with TW_NODE_REATTACH, and for no operation. The status is TW_DAEMON_LOST once every operation has
   * ended, or TW_OK when the endpoint works again. */
  TW_KIND_DAEMON = 12
};

/* How much of an operation took place. */
enum tw_effect {
  TW_EFFECT_NONE = 0,     /* surely nothing */
  TW_EFFECT_POSSIBLE = 1, /* none, some or all of it */
  TW_EFFECT_COMPLETE = 2
};

enum tw_completion_flag {
  TW_LAST = 1 /* the operation has ended: no more completions follow, and its buffer is yours again */
};

typedef struct tw_completion {
  uint64_t context;
  tw_status status;
  uint8_t kind;   /* enum tw_kind */
  uint8_t effect; /* enum tw_effect */
  uint8_t access; /* of a target, a single-use region or TW_KIND_ACCESS: what the peer did */
  uint8_t has_immediate;
  tw_peer peer;
  uint64_t tag;    /* or a region's key */
  uint64_t length; /* bytes moved; for TW_TRUNCATED, the length of the whole message */
  uint64_t offset; /* in a target or region, the lowest that was used; in a TW_RECEIVE_MANY, the message's */
  uint64_t immediate;
  uint32_t code;  /* of a target: what the peer gave to TW_FINISH */
  uint32_t flags; /* enum tw_completion_flag */
} tw_completion;

#define TW_FOREVER 0x7fffffffffffffffL

/* Stores up to `capacity` completions, and their number in `*count`. `size` is sizeof(tw_completion).
 * tw_poll() runs the engine once and never waits. tw_wait() sleeps until there is a completion or the time is
 * up, and then returns TW_OK with a count of 0. A signal ends the wait only with TW_NODE_INTERRUPTIBLE. */
TW_API tw_status tw_poll(tw_endpoint* endpoint, tw_completion* completions, size_t size, size_t capacity,
                         size_t* count);
TW_API tw_status tw_wait(tw_endpoint* endpoint, tw_completion* completions, size_t size, size_t capacity,
                         size_t* count, int64_t timeout_ns);

/* Ends one wait on the endpoint with TW_INTERRUPTED, or the next if none is under way. Any thread and any
 * signal handler may call it. It needs TW_NODE_INTERRUPTIBLE, and leaves no message if it fails. */
TW_API tw_status tw_interrupt(tw_endpoint* endpoint);

/* A descriptor for epoll. Once tw_poll() has given a count of 0, it becomes readable when there is a
 * completion. It belongs to the endpoint, so don't read or close it. */
TW_API tw_status tw_endpoint_get_descriptor(tw_endpoint* endpoint, int* descriptor);
/* For a program that polls often and sleeps seldom. From the first call on, tw_poll() no longer prepares the
 * descriptor, which takes time, and this call does. Sleep only after TW_OK. TW_TRY_AGAIN means that a
 * completion is waiting. */
TW_API tw_status tw_prepare_wait(tw_endpoint* endpoint);

#ifdef __cplusplus
}
#endif
/* NOLINTEND(readability-identifier-naming,modernize-use-using,performance-enum-size) */

#endif
