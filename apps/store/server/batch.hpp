// The disk's side of a client's batch.
#pragma once

#include "apps/service/rights.hpp"
#include "apps/store/checksum.hpp"
#include "apps/store/server/commit.hpp"
#include "apps/store/server/listing.hpp"

namespace tagwire::store {

// What batches have done, for the metrics and the log.
struct Tally {
  enum Count : std::uint8_t {
    puts,
    kept,
    gets,
    removals,
    bytes_put,
    bytes_got,
    bytes_checked,
    damaged,
    counts
  };

  std::array<std::uint64_t, counts> of{};
  std::vector<Fault> faults;
  std::vector<std::string> removed;
};

// One thread at a time calls it, with the chunks in their order. The calls may block, and throw a `Fault`.
class Batch {
 public:
  struct Answer {
    std::size_t length = 0;
    bool more = false;
  };

  explicit Batch(Folder& folder) : folder_(folder) {}

  void take(std::span<const std::byte> chunk, bool last, service::Rights rights);
  // The answers to changes are one chunk, which can be had again.
  Answer give(std::span<std::byte> chunk, service::Rights rights);
  [[nodiscard]] bool has_changes() const { return commit_.has_value(); }
  // Since the last call.
  Tally take_tally() { return std::exchange(tally_, {}); }

 private:
  struct Question {
    Verb verb{};
    std::uint16_t flags = 0;
    std::string name;
    std::uint64_t copy = 0;
    std::uint64_t offset = 0;
  };

  // A copy that is being read.
  struct Reading {
    Copy copy;
    File file;
    Fault fault;
    std::optional<PieceReader> reader;
  };

  void publish(bool adds_only);
  void step(RecordWriter& out);
  bool get(const Question& question, RecordWriter& out);
  bool list(const Question& question, RecordWriter& out);
  void begin_item(const Question& question);
  void open(std::string_view name, const Copy& copy);
  static Piece read(Reading& reading, std::span<std::byte> room, std::uint64_t start = 0);
  bool check_more(const std::string& name, std::span<std::byte> scratch);

  Folder& folder_;
  bool is_whole_ = false;
  std::optional<Commit> commit_;
  std::deque<Question> questions_;
  Tally tally_;

  // For the first question.
  std::optional<Listing> listing_;
  std::string name_;             // that is being listed or got
  std::optional<Entry> entry_;   // its entry
  std::size_t copies_sent_ = 0;  // or pieces
  std::deque<Reading> readings_;
  Checksum checksum_;
};

}  // namespace tagwire::store
