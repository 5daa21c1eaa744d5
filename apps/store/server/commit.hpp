// Makes a number of puts and removals durable together.
#pragma once

#include <deque>
#include <unordered_set>

#include "apps/store/server/folder.hpp"

namespace tagwire::store {

// A put is written to a draft in the store's own folder. The drafts are flushed, they take their names, and
// their folders are flushed. A large commit flushes the whole file system twice, which is far quicker than
// flushing each file. Any one thread at a time may call it, and every call may block.
class Commit {
 public:
  struct Change {
    Verb verb{};  // `put` or `remove`
    std::uint16_t flags = 0;
    std::string name;
    Facts facts;
    Fault fault;
    std::string draft;  // its name in the own folder, if there is one
    mode_t mode_on_disk = 0;
    enum class Undo : std::uint8_t { nothing, unlink, exchange } undo = Undo::nothing;
  };

  explicit Commit(Folder& folder) : folder_(folder), cursor_(folder.root()) {}
  Commit(const Commit&) = delete;
  Commit& operator=(const Commit&) = delete;
  // Deletes the drafts, and the objects that were replaced.
  ~Commit();

  // Takes a record of a put or a removal. What goes wrong with it becomes its change's fault. Only a full
  // disk, and records that make no sense, throw a `Fault`.
  void add(const Record& record);
  // Says that the client has sent its last chunk. From now on, a commit that is sealed later and ends sooner
  // supersedes this one. So a slow put, whose client may have been killed, cannot undo an acknowledged one.
  void seal();
  // Returns once each change is durable, or has a fault. A put with a fault leaves the old object.
  void publish();

  [[nodiscard]] const std::deque<Change>& changes() const { return changes_; }

 private:
  void begin_put(Change& change);
  void end_put(Change& change, const Facts& last);
  void flush_drafts();
  void claim_names(std::unique_lock<std::mutex>& lock);
  void apply(Change& change, PathCursor& cursor);
  void raise_version(Change& change, std::int64_t version);
  void put_object(Change& change, PathCursor& cursor, const Folder::Entry& old);
  void put_folder(Change& change, PathCursor& cursor, const Folder::Entry& old);
  void remove(Change& change, PathCursor& cursor, Folder::Entry& old);
  void keep_for_flush(const PathCursor& cursor);
  void undo(Fault fault);
  void leave();
  [[nodiscard]] bool is_large() const { return changes_.size() > 4; }

  Folder& folder_;
  PathCursor cursor_;
  std::deque<Change> changes_;
  bool in_put_ = false;  // the last change has more records to come
  File draft_;
  std::uint64_t draft_size_ = 0;

  std::vector<File> to_flush_;
  std::vector<File> removed_files_;
  std::vector<Removals::Entry> removals_;

  // Other commits look at these, with the folder's lock.
  std::unordered_set<std::string_view> names_;  // empty until it is published
  std::unordered_set<std::string> superseded_;
  bool claims_names_ = false;
};

}  // namespace tagwire::store
