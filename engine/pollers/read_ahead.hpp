// Has the pieces of a client's ordinary memory loaded shortly before a channel sends them.
#pragma once

#include "engine/ipc/layout.hpp"
#include "engine/ops/outbox.hpp"

namespace tagwire::pollers {

class BounceServer;

// Nothing is ever freed in the read cache: later loads overwrite the oldest. So a peer that is slow or dead
// keeps nothing from the others. A piece that was overwritten before it was sent, or is needed for a
// retransmit, is loaded again. If many channels send at once, each notices that loss and reads ahead less.
class ReadAhead {
 public:
  // A piece starts at a multiple of this in the cache, which is also how its record is found.
  static constexpr std::uint64_t kAlign = 256;

  ReadAhead(BounceServer& server, std::size_t channels);

  // These two are those of `ops::Backing`.
  std::uint64_t readable(ops::Outbox& outbox, ops::Outbound& transfer, std::uint64_t offset,
                         std::uint64_t least);
  ConstBytes view(ConstBytes run, std::uint64_t offset);
  void on_answer(std::uint64_t ticket);

 private:
  // A transfer's bookmark leads to its newest. Bookmarks are one more than a position in the cache.
  struct Piece {
    std::uint64_t offset;  // in the transfer
    std::uint64_t end;
    std::uint64_t position;
    std::uint64_t earlier;  // the bookmark before
  };
  // What is known of one channel.
  struct Reader {
    std::uint64_t ticket;
    std::uint64_t piece_size;
    std::int64_t until_due;  // bytes to send before the next round of loads
    bool waits_for_room;
  };
  struct Free {
    void operator()(Reader* readers) const { std::free(readers); }
  };

  Reader& reader_of(std::uint64_t ticket);
  Piece& piece_at(std::uint64_t position) { return pieces_[position % ipc::kReadCache.length / kAlign]; }
  const Piece* find(ops::Outbound& transfer, std::uint64_t offset, std::uint64_t least);
  const Piece* load(ops::Outbound& transfer, std::uint64_t offset, std::uint64_t end);
  void load_round(ops::Outbox& outbox);
  void load_ahead(ops::Outbound& transfer, std::int64_t& budget);

  BounceServer& server_;
  std::unique_ptr<Piece[]> pieces_;
  std::unique_ptr<Reader[], Free> readers_;
  Reader* reader_ = nullptr;  // these two are from the last call of `readable`
  const Piece* found_ = nullptr;
};

}  // namespace tagwire::pollers
