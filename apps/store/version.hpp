// The versions of a name, and how a change records which of them it replaces.
//
// Clocks order nothing. A client first lists what its mirrors have under a name. Its put or removal then
// carries a `History`, which covers exactly the versions that it saw and those that they had replaced. A
// mirror drops what is covered, and keeps the rest. More than one version that is left is a conflict.
//
// A history is a version vector, so it stays short. A server stamps each put with its run and a rising
// count, and a client that sees such a stamp on that very server has seen all that the run stamped before.
// One put has a different stamp on each mirror. If a client has not seen them all, it names the version's id.
//
// The fields of these structs are a stored format: the index holds them, as codec.hpp writes them.
#pragma once

#include <sys/stat.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace tagwire::store {

// Times are nanoseconds since 1970.
std::int64_t wall_clock();
std::int64_t nanoseconds_of(timespec time);
timespec timespec_of(std::int64_t nanoseconds);

// Stands for a file's inode and its change time.
std::uint64_t origin_of(const struct stat& file);

// What a put says about a file, beside its bytes. The bytes of a symbolic link are its target.
struct Facts {
  static constexpr std::uint32_t kUnknown = ~std::uint32_t{0};
  static constexpr std::size_t kMaxAttributes = 128 << 10;

  std::uint64_t size = 0;
  std::uint64_t checksum = 0;
  std::int64_t modified = 0;
  std::uint32_t mode = 0;  // as in `stat`
  std::uint32_t owner = kUnknown;
  std::uint32_t group = kUnknown;
  std::uint64_t device = 0;
  std::uint64_t link = 0;    // the same for the names of one file with several, and otherwise 0
  std::uint64_t origin = 0;  // stands for the inode and change time of the file in a tree, or is 0
  std::string acl;           // as Linux stores it; with one, the group's bits in `mode` are only a mask
  std::string attributes;    // the extended ones, with a folder's default ACL

  static void fields(auto& self, auto& code) {
    code(self.size, self.checksum, self.modified, self.mode, self.owner, self.group, self.device, self.link,
         self.origin, self.acl, self.attributes);
  }

  // The size, time and mode alone.
  static Facts of(const struct stat& file);

  [[nodiscard]] bool is_folder() const { return S_ISDIR(mode); }
  [[nodiscard]] bool is_link() const { return S_ISLNK(mode); }
  [[nodiscard]] bool is_valid() const;
  [[nodiscard]] bool has_bytes_of(const Facts& other) const {
    return is_folder() == other.is_folder() && size == other.size && checksum == other.checksum;
  }
  // All but the time, and where it came from.
  [[nodiscard]] bool is_like(const Facts& other) const;
  // For a plain file that stands for it, and has no ACL.
  [[nodiscard]] mode_t permissions() const { return is_link() ? 0666 : mode & (acl.empty() ? 0777 : 0700); }
};

// Either a server's run and a count, or a version's id and its time.
struct Mark {
  std::uint64_t writer = 0;  // 0 for none
  std::int64_t count = 0;

  static void fields(auto& self, auto& code) { code(self.writer, self.count); }
};

struct Version {
  // These are stored.
  static constexpr std::uint16_t kOwnStamp = 1;  // the store that holds this copy has stamped it
  static constexpr std::uint16_t kFinished =
      2;  // of a tree's flag, whose `origin` is the id that it had until then
  static constexpr std::uint16_t kDamaged = 4;  // its bytes have been found unlike the checksum
  static constexpr std::uint16_t kStoredFlags = 7;
  // These are what the server has just found.
  static constexpr std::uint16_t kUnreadable = 8;  // or of the wrong size
  static constexpr std::uint16_t kLost = 16;       // its file has been deleted or overwritten
  static constexpr std::uint16_t kStray = 32;      // a file that no put has written, so it has no checksum
  static constexpr std::uint16_t kHashed = 64;     // it has been read; a stray has a checksum now

  std::uint64_t id = 0;  // the same on every mirror
  Mark stamp;
  std::int64_t time = 0;     // of the put, by its client's clock
  std::uint16_t copies = 0;  // to how many mirrors it was sent
  std::uint16_t flags = 0;
  Facts facts;

  static void fields(auto& self, auto& code) {
    code(self.id, self.stamp, self.time, self.copies, self.flags, self.facts);
  }

  [[nodiscard]] bool has(std::uint16_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool is_sound() const { return !has(kDamaged | kUnreadable | kLost); }
  [[nodiscard]] bool has_checksum() const { return !has(kStray) || has(kHashed); }
};

// The versions of one name that have been replaced or removed.
class History {
 public:
  // Past this many marks the oldest are forgotten. That can only turn a stale copy into a conflict.
  static constexpr std::size_t kMostStored = 64;
  // What a client may have gathered from its mirrors.
  static constexpr std::size_t kMostSent = 4096;

  static void fields(auto& self, auto& code) { code(self.marks_); }

  [[nodiscard]] std::size_t size() const { return marks_.size(); }
  [[nodiscard]] bool covers(const Version& version) const;
  [[nodiscard]] bool includes(const History& other) const;
  // Whether it may once have covered it.
  [[nodiscard]] bool may_have_forgotten(const Version& version) const;

  void add(Mark mark);
  void add(const History& other);
  void add_id_of(const Version& version) { add(Mark{version.id, version.time}); }
  void trim(std::size_t most);

 private:
  // The writer of a mark that has the highest count that has been forgotten.
  static constexpr std::uint64_t kForgotten = 1;

  [[nodiscard]] bool includes(Mark mark) const;

  std::vector<Mark> marks_;
};

}  // namespace tagwire::store
