// The disk's side of a transfer, for each version of the protocol.
#pragma once

#include "apps/store/checksum.hpp"
#include "apps/store/server/folder.hpp"

namespace tagwire::store {

// One disk thread at a time calls it, with the transfer's chunks in their order, and one destroys it. The
// calls throw a `Fault`.
class Job {
 public:
  struct Answer {
    std::size_t length = 0;
    std::uint64_t immediate = kSizeUnknown;
    bool ends_transfer = false;
  };

  virtual ~Job() = default;
  // A chunk of the client's. A removal is an empty one.
  virtual void take(std::span<const std::byte> chunk, bool last) = 0;
  // Fills a chunk for the client.
  virtual Answer give(std::span<std::byte> chunk) = 0;
};

std::unique_ptr<Job> make_plain_job(Folder& folder, Verb verb, std::string name);
std::unique_ptr<Job> make_batch_job(Folder& folder);

// Reads one version of an object from start to end.
class ObjectReader {
 public:
  // With `hashes`, it computes the checksum on the way.
  ObjectReader(Folder::Entry entry, bool hashes) : entry_(std::move(entry)) {
    if (S_ISLNK(entry_.mode_on_disk)) throw Fault{Problem::symlink};
    if (!entry_.is_object()) throw Fault{Problem::missing};
    if (entry_.unreadable) throw Fault(entry_.unreadable);
    if (hashes) checksum_.emplace();
  }

  [[nodiscard]] const Facts& facts() const { return *entry_.facts; }
  [[nodiscard]] bool done() const { return offset_ == facts().size; }
  [[nodiscard]] bool hashes() const { return checksum_.has_value(); }

  std::span<std::byte> read(std::span<std::byte> room) {
    room = room.first(std::min(room.size(), facts().size - offset_));
    errno = EIO;  // for a file that somebody has cut short
    if (entry_.file.read(room, offset_) != room.size()) throw Fault::from_errno(Problem::disk);
    offset_ += room.size();
    if (checksum_) checksum_->add(room);
    return room;
  }

  // These are for a reader that hashes, once it is done.
  [[nodiscard]] std::uint64_t checksum() const { return checksum_->value(); }
  [[nodiscard]] bool damaged() const {
    return facts().has(Facts::kStamped) && checksum() != facts().checksum;
  }
  void start_again_without_hashing() {
    offset_ = 0;
    checksum_.reset();
  }

 private:
  Folder::Entry entry_;
  std::uint64_t offset_ = 0;
  std::optional<Checksum> checksum_;
};

}  // namespace tagwire::store
