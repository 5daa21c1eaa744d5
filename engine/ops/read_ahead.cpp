// Finds a range of a lazy source in the owner's read cache, or asks for it.
#include "engine/ops/read_ahead.hpp"

namespace tagwire::ops {

const ReadAhead::Piece* ReadAhead::find(LoadedPieces& loaded, std::uint64_t offset, std::uint64_t least) {
  for (Piece& piece :
       std::span(loaded.pieces).first(std::min<std::size_t>(loaded.loads, loaded.pieces.size()))) {
    if (offset < piece.offset || offset + least > piece.end()) continue;
    if (!owner_->overwritten(piece.position)) return &piece;
    piece.length = 0;
    piece_size_ = std::max(piece_size_ / 2, kSmallestPiece);
  }
  return nullptr;
}

const ReadAhead::Piece* ReadAhead::load(LazySource source, std::uint64_t offset) {
  if (waiting_for_room_) return nullptr;
  const std::uint64_t length = std::min(piece_size_, source.end - offset);
  if (const auto position = owner_->load(source.memory, {source.base + offset, length}, ticket_)) {
    LoadedPieces& loaded = source.loaded;
    return &(loaded.pieces[loaded.loads++ % loaded.pieces.size()] = {offset, length, *position});
  }
  waiting_for_room_ = true;
  failed_ = !owner_->sync(ticket_);
  return nullptr;
}

std::uint64_t ReadAhead::available(LazySource source, std::uint64_t offset, std::uint64_t least) {
  found_ = find(source.loaded, offset, least);
  if (found_ == nullptr) {
    load(source, offset);
    until_due_ = 0;
    return 0;
  }
  return owner_->loaded(found_->position) != nullptr ? found_->end() - offset : 0;
}

void ReadAhead::gather(LazySource source, std::uint64_t offset, Bytes out) {
  if (out.empty()) return;
  const std::byte* const cached = owner_->loaded(found_->position) + (offset - found_->offset);
  std::size_t done = 0;
  source.memory.for_each_run(source.base + offset, out.size(), [&](ConstBytes run) {
    std::memcpy(&out[done], is_lazy(run.data()) ? cached + done : run.data(), run.size());
    done += run.size();
  });
  until_due_ -= source.end < kLeastCost ? kLeastCost : static_cast<std::int64_t>(out.size());
}

std::int64_t ReadAhead::begin_round() {
  piece_size_ = std::min(piece_size_ + (piece_size_ / 16), kLargestPiece);
  until_due_ = static_cast<std::int64_t>(piece_size_ / 2);
  return kPiecesAhead * static_cast<std::int64_t>(piece_size_);
}

void ReadAhead::prefetch(LazySource source, std::uint64_t offset, std::int64_t& budget) {
  for (std::int64_t left = kPiecesAhead; left > 0 && budget > 0 && offset < source.end; --left) {
    const Piece* piece = find(source.loaded, offset, 1);
    if (piece == nullptr) piece = load(source, offset);
    if (piece == nullptr) {
      budget = 0;
      return;
    }
    budget -= static_cast<std::int64_t>(piece->end() - offset);
    offset = piece->end();
  }
  budget -= kLeastCost;
}

}  // namespace tagwire::ops
