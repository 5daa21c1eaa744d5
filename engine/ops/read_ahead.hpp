// Has the pieces of lazy sources loaded shortly before a channel sends them.
#pragma once

#include <array>

#include "engine/ops/lazy_memory.hpp"
#include "engine/wire/packet.hpp"

namespace tagwire::ops {

// Where the last few loads of one transfer are in the owner's read cache.
struct LoadedPieces {
  struct Piece {
    std::uint64_t offset;  // in the transfer
    std::uint64_t length;
    std::uint64_t position;  // in the cache

    [[nodiscard]] std::uint64_t end() const { return offset + length; }
  };

  std::uint32_t loads = 0;
  std::array<Piece, 4> pieces;
};

// A lazy transfer, as far as loading it goes.
struct LazySource {
  const Memory& memory;
  std::uint64_t base;  // where the transfer starts in the memory
  std::uint64_t end;   // of the transfer
  LoadedPieces& loaded;
};

// A piece holds no room in the cache, so a peer that is slow or dead keeps nothing from the others. A piece
// that was overwritten before it was sent, or is needed for a retransmit, is loaded again. If many channels
// send at once, each notices that loss and reads ahead less.
class ReadAhead {
 public:
  // The ticket's answer must call `on_answer`, and give the channel a turn to send.
  void start(MemoryOwner* owner, std::uint64_t ticket) {
    owner_ = owner;
    ticket_ = ticket;
  }
  void on_answer() { waiting_for_room_ = false; }

  // How many bytes from `offset` on can be sent now. If that is less than `least`, it is 0, and a load is
  // under way.
  std::uint64_t available(LazySource source, std::uint64_t offset, std::uint64_t least);
  // Copies from the range that the last call of `available` found.
  void gather(LazySource source, std::uint64_t offset, Bytes out);

  // Whether enough has been sent that it is time to call `prefetch` on the transfers next in line.
  [[nodiscard]] bool due() const { return until_due_ <= 0; }
  // Starts such a round, and returns its budget in bytes.
  std::int64_t begin_round();
  // Loads a transfer from `offset` on, as far as the budget goes.
  void prefetch(LazySource source, std::uint64_t offset, std::int64_t& budget);

  // Whether the owner had no room even to be waited for. The channel cannot go on.
  [[nodiscard]] bool failed() const { return failed_; }

 private:
  using Piece = LoadedPieces::Piece;

  // A transfer that fits in a packet must fit in a piece.
  static constexpr std::uint64_t kSmallestPiece = wire::kMaxDatagram;
  static constexpr std::uint64_t kLargestPiece = 256 << 10;
  // One of a transfer's pieces is left for retransmits.
  static constexpr std::int64_t kPiecesAhead = 3;
  // What a short transfer counts as, which bounds the length of a round.
  static constexpr std::int64_t kLeastCost = 2048;

  const Piece* find(LoadedPieces& loaded, std::uint64_t offset, std::uint64_t least);
  const Piece* load(LazySource source, std::uint64_t offset);

  MemoryOwner* owner_ = nullptr;
  std::uint64_t ticket_ = 0;
  const Piece* found_ = nullptr;
  std::uint64_t piece_size_ = kLargestPiece;
  std::int64_t until_due_ = 0;
  bool waiting_for_room_ = false;
  bool failed_ = false;
};

}  // namespace tagwire::ops
