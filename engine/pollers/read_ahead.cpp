// Finds a range of a transfer in the read cache, or asks for it and for what follows.
#include "engine/pollers/read_ahead.hpp"

#include "engine/pollers/bounce_server.hpp"

namespace tagwire::pollers {
namespace {

// A transfer that fits in a packet must fit in a piece.
constexpr std::uint64_t kSmallestPiece = wire::kMaxDatagram;
constexpr std::uint64_t kLargestPiece = 256 << 10;
// Of one transfer. `find` looks at one more piece, which may be a retransmit's.
constexpr int kPiecesAhead = 3;
// What a short transfer counts as, which bounds the length of a round.
constexpr std::int64_t kLeastCost = 2048;

}  // namespace

ReadAhead::ReadAhead(BounceServer& server, std::size_t channels)
    : server_(server),
      pieces_(std::make_unique_for_overwrite<Piece[]>(ipc::kReadCache.length / kAlign)),
      readers_(static_cast<Reader*>(std::calloc(channels, sizeof(Reader)))) {
  if (!readers_) throw std::bad_alloc();
}

ReadAhead::Reader& ReadAhead::reader_of(std::uint64_t ticket) { return readers_[ops::slot_of(ticket) >> 32]; }

void ReadAhead::on_answer(std::uint64_t ticket) { reader_of(ticket).waits_for_room = false; }

const ReadAhead::Piece* ReadAhead::find(ops::Outbound& transfer, std::uint64_t offset, std::uint64_t least) {
  bool any_before = false;
  std::uint64_t* bookmark = &transfer.bookmark;
  for (int left = kPiecesAhead + 1; left > 0 && *bookmark != 0; --left) {
    if (server_.overwritten(*bookmark - 1)) {
      if (!any_before) reader_->piece_size = std::max(reader_->piece_size / 2, kSmallestPiece);
      *bookmark = 0;
      break;
    }
    Piece& piece = piece_at(*bookmark - 1);
    if (offset >= piece.offset && offset + least <= piece.end) return &piece;
    any_before |= piece.end <= offset;
    bookmark = &piece.earlier;
  }
  return nullptr;
}

const ReadAhead::Piece* ReadAhead::load(ops::Outbound& transfer, std::uint64_t offset, std::uint64_t end) {
  if (reader_->waits_for_room) return nullptr;
  end = std::min(end, offset + reader_->piece_size);
  const auto position =
      server_.load(*transfer.source, {transfer.source_offset + offset, end - offset}, reader_->ticket);
  reader_->waits_for_room = !position;
  if (!position) return nullptr;
  return &(piece_at(*position) = {offset, end, *position, std::exchange(transfer.bookmark, *position + 1)});
}

std::uint64_t ReadAhead::readable(ops::Outbox& outbox, ops::Outbound& transfer, std::uint64_t offset,
                                  std::uint64_t least) {
  reader_ = &reader_of(outbox.ticket);
  if (reader_->ticket != outbox.ticket) *reader_ = {outbox.ticket, kLargestPiece, 0, false};
  found_ = find(transfer, offset, least);
  // A pull may have shortened the transfer since a lost piece was sent.
  if (found_ == nullptr) load(transfer, offset, std::max(transfer.end, offset + least));
  if (found_ == nullptr || reader_->until_due <= 0) {
    load_round(outbox);
    found_ = find(transfer, offset, least);
    // Nothing else may be under way to wake the channel.
    if (found_ == nullptr) load(transfer, offset, std::max(transfer.end, offset + least));
  }
  return found_ != nullptr && server_.loaded(found_->position) != nullptr ? found_->end - offset : 0;
}

ConstBytes ReadAhead::view(ConstBytes run, std::uint64_t offset) {
  reader_->until_due -= found_->end < kLeastCost ? kLeastCost : static_cast<std::int64_t>(run.size());
  if (!ipc::is_lazy(run)) return run;
  return {server_.loaded(found_->position) + (offset - found_->offset), run.size()};
}

void ReadAhead::load_round(ops::Outbox& outbox) {
  const std::uint64_t size = std::min(reader_->piece_size + (reader_->piece_size / 16), kLargestPiece);
  reader_->piece_size = size;
  reader_->until_due = static_cast<std::int64_t>(size / 2);
  // Each queue has a budget of its own, or a stream of short transfers would leave the long ones no share.
  for (ops::Outbox::Queue& queue : outbox.queues()) {
    std::int64_t budget = kPiecesAhead * static_cast<std::int64_t>(size);
    for (auto next = queue.begin(); next != queue.end() && budget > 0; ++next) load_ahead(*next, budget);
  }
}

void ReadAhead::load_ahead(ops::Outbound& transfer, std::int64_t& budget) {
  // A long message sends its head alone, and its data only when the peer asks.
  const bool head_alone = transfer.head.type == wire::FrameType::send && !transfer.head_written() &&
                          transfer.end > ops::Limits::kMaxEager;
  std::uint64_t offset = transfer.source->backed() && !head_alone ? transfer.sent : transfer.end;
  for (int left = kPiecesAhead; left > 0 && budget > 0 && offset < transfer.end; --left) {
    const Piece* piece = find(transfer, offset, 1);
    if (piece == nullptr) piece = load(transfer, offset, transfer.end);
    budget = piece != nullptr ? budget - static_cast<std::int64_t>(piece->end - offset) : 0;
    if (piece != nullptr) offset = piece->end;
  }
  budget -= kLeastCost;
}

}  // namespace tagwire::pollers
