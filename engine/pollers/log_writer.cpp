// Appends records to the copy log, and recycles its chunks.
#include "engine/pollers/log_writer.hpp"

namespace tagwire::pollers {

using ipc::CopyRecord;
using Op = CopyRecord::Op;

std::uint64_t LogWriter::file_size(const ops::Limits& limits) {
  const std::uint64_t accepted = limits.unexpected_bytes + (limits.early_bytes() / 4);
  // The extra quarter and the extra chunks are for the records' headers.
  return ipc::kLogOffset +
         ((kWindowChunks + 64 + (accepted * 5 / 4 / CopyRecord::kChunk)) * CopyRecord::kChunk);
}

LogWriter::LogWriter(const ipc::QueueFile& file)
    : start_(file.start.get()),
      shared_(file.layout()),
      next_(shared_.first_record.data()),
      used_(file.has_log() ? (file.size - ipc::kLogOffset) / CopyRecord::kChunk : 0) {
  free_.reserve(used_.capacity());
}

void LogWriter::store(std::uint64_t address, ConstBytes bytes) {
  while (!bytes.empty() && make_room(CopyRecord::kAlign)) {
    const ConstBytes part = bytes.first(std::min(bytes.size(), room_ - sizeof(CopyRecord)));
    append({Op::store, address, part.size()}, part);
    address += part.size();
    bytes = bytes.subspan(part.size());
  }
}

void LogWriter::load(std::uint64_t address, std::size_t length, std::uint64_t place) {
  if (make_room(0)) append({Op::load, address, length, place});
}

void LogWriter::request(const ipc::BounceRequest& request) {
  if (make_room(sizeof request))
    append({Op::request, 0, sizeof request}, std::as_bytes(std::span(&request, 1)));
}

void LogWriter::append(CopyRecord record, ConstBytes payload) {
  std::memcpy(next_, &record, sizeof record);
  std::ranges::copy(payload, next_ + sizeof record);
  const std::size_t size = sizeof record + CopyRecord::padded(payload.size());
  next_ += size;
  room_ -= size;
  ++written_;
}

bool LogWriter::make_room(std::size_t payload) {
  if (room_ >= sizeof(CopyRecord) + payload) return true;
  catch_up();
  overflowed_ |= used_.full();
  if (overflowed_) return false;
  if (free_.empty()) free_.push_back(std::exchange(untouched_, untouched_ + CopyRecord::kChunk));
  const std::uint64_t place = free_.back();
  free_.pop_back();
  append({Op::jump, 0, 0, place});
  if (!used_.empty()) used_.back().last_record = written_;
  used_.push_back({place, ~std::uint64_t{0}});
  next_ = start_ + place;
  room_ = CopyRecord::kChunk - sizeof(CopyRecord);
  return true;
}

void LogWriter::catch_up() {
  done_ = std::clamp(shared_.log_head.value.load(std::memory_order_acquire), done_, published_);
  for (; !used_.empty() && used_.front().last_record <= done_; used_.pop_front())
    free_.push_back(used_.front().place);
}

void LogWriter::save(base::Archive& to) const {
  to.put(next_ - start_, room_, written_, done_, untouched_, used_.size(), free_.size());
  for (const Chunk& chunk : used_) to.put(chunk);
  to.put_bytes(std::as_bytes(std::span(free_)));
}

void LogWriter::restore(base::Archive& from) {
  next_ = start_ + from.take<std::ptrdiff_t>();
  from.take(room_, written_, done_, untouched_);
  published_ = written_;
  used_.resize(from.take<std::size_t>());
  free_.resize(from.take<std::size_t>());
  for (Chunk& chunk : used_) from.take(chunk);
  for (std::uint64_t& place : free_) from.take(place);
}

}  // namespace tagwire::pollers
