// Makes a number of puts and removals durable together.
#pragma once

#include <deque>

#include "apps/store/flusher.hpp"
#include "apps/store/record.hpp"
#include "apps/store/server/folder.hpp"

namespace tagwire::store {

// A put is written to a draft. The drafts are flushed, the index is committed, the files take their names,
// and their folders are flushed. Any one thread at a time may call it, and every call may block.
class Commit {
 public:
  struct Change {
    Verb verb{};
    std::uint16_t flags = 0;
    std::string name;
    Record::About about;
    Fault fault;
    struct {
      std::uint64_t file = Copy::kNoFile;
      std::int64_t modified = 0;
    } draft;
    bool removed = false;   // it has taken the name's last version away
    bool confined = false;  // its id is no longer the client's own choice
  };

  explicit Commit(Folder& folder) : folder_(folder), flusher_(folder.home().own.get()) {}
  Commit(const Commit&) = delete;
  Commit& operator=(const Commit&) = delete;
  ~Commit() { delete_drafts(); }

  // Takes a record of a put or a removal. What goes wrong with it becomes its change's fault. Only records
  // that make no sense, and those with `kOneObject`, throw a `Fault`.
  void add(const Record& record);
  // Returns once each change is durable, or has a fault. With `adds_only`, nothing that is there changes.
  void publish(bool adds_only);

  [[nodiscard]] const std::deque<Change>& changes() const { return changes_; }

 private:
  // The changes of one name.
  struct Outcome {
    Folder::Found before;
    Entry after;
    std::vector<Change*> changes;
  };

  void write_draft(Change& change, const Piece& piece, bool last);
  void delete_draft(Change& change);
  void delete_drafts();
  void record(std::span<Change* const> changes);
  void record_once(std::span<Change* const> changes);
  [[nodiscard]] static bool is_new(Change& change, const Outcome& outcome);
  void apply(Change& change, Outcome& outcome);
  [[nodiscard]] Copy copy_for(const Change& change, const Outcome& outcome);
  [[nodiscard]] std::optional<Folder::Move> plan(const std::string& name, Outcome& outcome);

  Folder& folder_;
  Flusher flusher_;
  std::deque<Change> changes_;
  std::size_t weight_ = 0;
  bool adds_only_ = false;
  bool in_put_ = false;  // the last change has more records to come
  File draft_;
  std::uint64_t draft_size_ = 0;
  std::int64_t arrived_ = 0;

  std::vector<Folder::Move> moves_;
  std::vector<std::int64_t> journal_;
  std::vector<File> replaced_files_;
};

}  // namespace tagwire::store
