// The daemon's side of an endpoint's copy log.
#pragma once

#include <vector>

#include <boost/circular_buffer.hpp>

#include "engine/ipc/copy_log.hpp"
#include "engine/ipc/shared_memory.hpp"
#include "engine/ops/context.hpp"

namespace tagwire::pollers {

// It reads nothing that the client can write, except how many records the client has done.
class LogWriter {
 public:
  // With this many chunks waiting, the client is behind, and the engine accepts no more for it.
  static constexpr std::size_t kWindowChunks = 256;

  // A file with room for the window, and for what the engine may have accepted by then.
  static std::uint64_t file_size(const ops::Limits& limits);

  // In a file that has no log, the first record overflows.
  explicit LogWriter(const ipc::QueueFile& file);

  void store(std::uint64_t address, ConstBytes bytes);
  void load(std::uint64_t address, std::size_t length, std::uint64_t place);
  void request(const ipc::BounceRequest& request);

  // These count records.
  [[nodiscard]] std::uint64_t written() const { return written_; }
  [[nodiscard]] std::uint64_t done() const { return done_; }
  [[nodiscard]] bool client_moved() const {
    return done_ != published_ && shared_.log_head.value.load(std::memory_order_relaxed) > done_;
  }
  // Reads how far the client has got, and frees the chunks that it has left.
  void catch_up();
  [[nodiscard]] bool unpublished() const { return published_ != written_; }
  void publish() { shared_.log_tail.value.store(published_ = written_); }

  [[nodiscard]] std::size_t chunks() const { return used_.size(); }
  // A record has been dropped for lack of room, so nothing more may be published.
  [[nodiscard]] bool overflowed() const { return overflowed_; }

  // The client goes on reading where it is. All must have been published.
  void save(base::Archive& to) const;
  void restore(base::Archive& from);

 private:
  struct Chunk {
    std::uint64_t place;
    std::uint64_t last_record;  // the number of its jump, once it has one
  };

  bool make_room(std::size_t payload);
  void append(ipc::CopyRecord record, ConstBytes payload = {});

  std::byte* start_;
  ipc::Layout& shared_;
  std::byte* next_;
  std::size_t room_ = 0;  // from `next_` on, besides that for a jump
  std::uint64_t written_ = 0;
  std::uint64_t published_ = 0;
  std::uint64_t done_ = 0;
  boost::circular_buffer<Chunk> used_;
  std::vector<std::uint64_t> free_;
  std::uint64_t untouched_ = ipc::kLogOffset;  // the first chunk that has never been used
  bool overflowed_ = false;
};

}  // namespace tagwire::pollers
