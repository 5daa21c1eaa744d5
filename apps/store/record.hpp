// The records that a batch is made of, and how they are packed into chunks.
//
// A batch has either changes, which are puts and removals, or questions, which are gets and listings. The
// server commits all the changes, and answers each with one record that has only a fault. It answers
// questions in their order. A record never spans two chunks. An object that does not fit goes in several
// records, of which all but the last have `kMore`.
#pragma once

#include "apps/store/piece.hpp"
#include "apps/store/protocol.hpp"
#include "apps/store/version.hpp"

namespace tagwire::store {

// The most changes or questions in one batch.
inline constexpr std::size_t kMaxBatch = 4096;

enum class Verb : std::uint16_t { put = 1, get, list, remove };

// A listing has a record for each version of a name, with `kMore` on all but the last. A name that has been
// removed has one, whose version has only the time.
struct Record {
  static constexpr std::uint16_t kMore = 1;
  // A change that another mirror has had already, and so gets no stamp.
  static constexpr std::uint16_t kRepair = 2;
  // A listing or get for which the server first reads each object from its disk, and checks it.
  static constexpr std::uint16_t kCheck = 4;
  // A listing of this name alone, or a put whose failure ends the batch at once.
  static constexpr std::uint16_t kOneObject = 8;
  // A put with no data, since the server has those bytes under this name.
  static constexpr std::uint16_t kKeep = 16;

  // A put has it in its last record, and the answer to a get in its first.
  struct About {
    Version version;
    History replaced;
    std::uint64_t copy = 0;    // the id of the version to get, or of the stray to keep
    std::uint64_t offset = 0;  // where a get starts, if the server still has that version

    static void fields(auto& self, auto& code) { code(self.version, self.replaced, self.copy, self.offset); }
  };

  Verb verb{};
  std::uint16_t flags = 0;
  std::string_view name;
  std::optional<About> about;
  Fault fault;  // in a client's put, it withdraws the object
  Piece piece;

  [[nodiscard]] bool has(std::uint16_t flag) const { return (flags & flag) != 0; }
  [[nodiscard]] bool is_change() const { return verb == Verb::put || verb == Verb::remove; }
  // How many bytes it takes, beside its data.
  [[nodiscard]] std::size_t weight() const;
};

using RecordSink = std::function<void(const Record&)>;

class RecordWriter {
 public:
  explicit RecordWriter(std::span<std::byte> chunk = {}) : chunk_(chunk) {}

  [[nodiscard]] std::size_t size() const { return size_; }
  // Whether any record still fits, with some data.
  [[nodiscard]] bool has_room() const;
  // Where the data of this record goes. Data that is there already is not copied.
  [[nodiscard]] std::span<std::byte> room_for_data(const Record& record) const;
  void add(const Record& record);

 private:
  std::span<std::byte> chunk_;
  std::size_t size_ = 0;
};

// False if the chunk is not all records.
bool read_records(std::span<const std::byte> chunk, const RecordSink& sink);

}  // namespace tagwire::store
