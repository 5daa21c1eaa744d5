// What a store's client and server say to each other, and which names an object may have.
//
// After a greeting, a client runs one *batch* after another. It sends chunks of records (record.hpp), and
// then receives chunks of records in answer. Each chunk is one request, and the requests of a batch are
// numbered. After an interruption the client repeats those that got no answer. If the server no longer has
// the batch, or cannot go back that far, it says so, and the client starts the batch again.
#pragma once

#include "apps/service/fault.hpp"
#include "apps/service/protocol.hpp"

namespace tagwire::store {

inline constexpr std::size_t kChunk = 1 << 20;
// Requests of one client that may be unanswered.
inline constexpr std::size_t kWindow = 4;
// The longest path that Linux takes, with room for a prefix.
inline constexpr std::size_t kMaxName = 5120;

struct Request {
  // The immediate data of the answer to `receive` is 1 while more is to come.
  enum class Verb : std::uint8_t { greet = 1, send, send_last, receive };

  std::uint16_t version = service::kStore.version;
  Verb verb{};
  std::uint8_t goes_on = 0;  // an earlier request of this batch has been answered
  std::uint32_t length = 0;
  Tag target{};
  std::uint64_t run = 0;    // from the greeting
  std::uint64_t batch = 0;  // a random number
  std::uint32_t number = 0;
  std::uint32_t patience_seconds = 0;  // for how long to keep the batch if the client is lost
};
static_assert(sizeof(Request) == 40 && offsetof(Request, target) == offsetof(service::RequestHead, target));

struct Greeting {
  std::uint64_t store = 0;  // the identity of the folder
  std::uint64_t run = 0;    // of the server, and new at each start
  std::uint64_t in_memory = 0;
};

using service::identity_text;

enum class Problem : std::uint16_t {
  none,
  bad_request,
  bad_name,
  missing,
  symlink,
  not_a_file,
  busy,
  disk,
  flush,
  damaged,
  forgotten,  // the batch
  withdrawn,  // by the client, in the middle of a put
  changed,    // the copy that a put was to keep is no longer there
  contested,  // the name has too many versions
  forbidden,
  exists,  // and the client may only add
};
using Fault = service::Fault<Problem>;

// The cause and the cure.
std::string explain(Fault fault);

// The server's own folder inside the store, which no name may start with.
inline constexpr std::string_view kOwnFolder = ".tagwire";

// A relative path with no empty, `.` or `..` part.
bool valid_name(std::string_view name);

// Whether a name is the prefix itself, or lies in the folder of that name. Every name is within "".
bool is_within(std::string_view name, std::string_view prefix);
// What comes before the last slash, or nothing.
std::string_view parent_of(std::string_view name);

// The prefix of a `put -r` has a *flag*, which says whether the tree is finished. Its name is the prefix and
// a slash. It is put, removed and repaired as a folder is, but exists only in the index.
inline std::string flag_of(std::string_view prefix) { return std::string(prefix) + '/'; }
inline bool is_flag(std::string_view name) { return name.ends_with('/'); }
inline std::string_view prefix_of_flag(std::string_view flag) { return flag.substr(0, flag.size() - 1); }
bool valid_name_or_flag(std::string_view name);

}  // namespace tagwire::store
