// The records that a batch is made of, and how they are packed into chunks.
//
// The client's records are puts, removals, gets, listings and flushes of the whole store. The server commits
// all the puts and removals, answers each with one record, and then answers the others in their order. A
// record never spans two chunks. An object that does not fit goes in several records, of which all but the
// last have `kMore`.
#pragma once

#include <sys/stat.h>

#include <functional>
#include <utility>

#include "apps/store/protocol.hpp"

namespace tagwire::store {

// The most objects, or listings, that one batch may name.
inline constexpr std::size_t kMaxBatch = 4096;

// What is known of one copy of an object, or of its removal. Times are nanoseconds since 1970.
struct Facts {
  static constexpr std::uint32_t kStamped = 1;  // `checksum` is from when it was put
  static constexpr std::uint32_t kHashed = 2;   // the server has just read it, and found `checksum`
  static constexpr std::uint32_t kDamaged =
      4;  // the server has just found it unreadable, or unlike its checksum
  static constexpr std::uint32_t kBare = 8;  // from a server of version 1, which tells at most the size

  std::uint64_t size = 0;
  std::int64_t modified = 0;
  std::int64_t version = 0;  // of two copies, the one with the higher version is the newer
  std::uint64_t checksum = 0;
  std::uint32_t mode = 0;  // as in `stat`: a file, a symbolic link or a folder; 0 for a removal
  std::uint32_t flags = 0;

  [[nodiscard]] bool has(std::uint32_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool removed() const { return mode == 0; }
  [[nodiscard]] bool is_folder() const { return S_ISDIR(mode); }
  [[nodiscard]] bool is_link() const { return S_ISLNK(mode); }
  [[nodiscard]] bool is_object() const { return S_ISREG(mode) || is_link(); }
  [[nodiscard]] bool is_object_or_folder() const { return is_object() || is_folder(); }
  [[nodiscard]] mode_t permissions() const { return mode & 0777; }
  [[nodiscard]] bool looks_like(const Facts& other) const {
    return size == other.size && modified == other.modified && mode == other.mode;
  }

  // The size, time and mode of a local file.
  static Facts of(const struct stat& file);
  // For `futimens`, which is to leave the time of access alone.
  [[nodiscard]] std::array<timespec, 2> times() const;
};

std::int64_t wall_clock();
// The version that comes next after another.
constexpr std::int64_t above(std::int64_t version) { return std::min(version, INT64_MAX - 1) + 1; }

// The permissions for a file that replaces another. They are the old ones, but the group and the others lose
// theirs if the new object gives them none.
constexpr mode_t narrowed(mode_t old, mode_t object) {
  return old & (0700 | ((object & 070) != 0 ? 070 : 0) | ((object & 07) != 0 ? 07 : 0));
}

struct Record {
  static constexpr std::uint16_t kMore = 1;
  // A put or removal that keeps its version, and is passed over if the server has something newer.
  static constexpr std::uint16_t kRepair = 2;
  // A listing or get for which the server first reads each object, and checks it.
  static constexpr std::uint16_t kCheck = 4;
  // A listing or removal of the object of this name, and not of a folder.
  static constexpr std::uint16_t kOneObject = 8;
  // A put that keeps the permissions of the object that it replaces, or else has the server's umask applied.
  static constexpr std::uint16_t kKeepMode = 16;

  Verb verb{};
  std::uint16_t flags = 0;
  std::string_view name;
  Facts facts;  // a put's size and checksum are in its last record
  Fault fault;  // in a client's put, it withdraws the object
  std::span<const std::byte> data;

  [[nodiscard]] bool has(std::uint16_t flag) const { return (flags & flag) != 0; }
};

using RecordSink = std::function<void(const Record&)>;

class RecordWriter {
 public:
  explicit RecordWriter(std::span<std::byte> chunk = {}) : chunk_(chunk) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  // Whether any record still fits, with some data.
  [[nodiscard]] bool has_room() const;
  // Where the data of the next record goes. Data that is there already is not copied.
  [[nodiscard]] std::span<std::byte> room_for_data(std::string_view name) const;
  void add(const Record& record);

 private:
  std::span<std::byte> chunk_;
  std::size_t size_ = 0;
};

// False if the chunk is not all records.
bool read_records(std::span<const std::byte> chunk, const RecordSink& sink);

}  // namespace tagwire::store
