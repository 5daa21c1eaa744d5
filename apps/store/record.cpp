// Writes and reads records, and converts times.
#include "apps/store/record.hpp"

#include <algorithm>

namespace tagwire::store {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;

// The name and the data follow it. Numbers are little-endian.
struct RecordHeader {
  Verb verb;
  std::uint16_t flags;
  std::uint32_t fault;
  std::uint32_t name_length;
  std::uint32_t data_length;
  Facts facts;
};
static_assert(sizeof(RecordHeader) == 56);

}  // namespace

Facts Facts::of(const struct stat& file) {
  // The years 1678 to 2261.
  constexpr std::int64_t kFarthest = (INT64_MAX / kSecond) - 1;
  return {
      .size = S_ISDIR(file.st_mode) ? 0 : static_cast<std::uint64_t>(file.st_size),
      .modified = (std::clamp(file.st_mtim.tv_sec, -kFarthest, kFarthest) * kSecond) + file.st_mtim.tv_nsec,
      .mode = file.st_mode & (S_IFMT | 0777)};
}

std::array<timespec, 2> Facts::times() const {
  const bool negative = modified % kSecond < 0;
  return {{{0, UTIME_OMIT},
           {(modified / kSecond) - (negative ? 1 : 0), (modified % kSecond) + (negative ? kSecond : 0)}}};
}

std::int64_t wall_clock() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

bool RecordWriter::has_room() const { return chunk_.size() - size_ > sizeof(RecordHeader) + kMaxName; }

std::span<std::byte> RecordWriter::room_for_data(std::string_view name) const {
  return chunk_.subspan(size_ + sizeof(RecordHeader) + name.size());
}

void RecordWriter::add(const Record& record) {
  const RecordHeader header{record.verb,
                            record.flags,
                            record.fault.code(),
                            static_cast<std::uint32_t>(record.name.size()),
                            static_cast<std::uint32_t>(record.data.size()),
                            record.facts};
  std::memcpy(&chunk_[size_], &header, sizeof header);
  record.name.copy(reinterpret_cast<char*>(&chunk_[size_ + sizeof header]), record.name.size());
  if (std::byte* const place = room_for_data(record.name).data(); place != record.data.data())
    std::copy_n(record.data.data(), record.data.size(), place);
  size_ += sizeof header + record.name.size() + record.data.size();
}

bool read_records(std::span<const std::byte> chunk, const RecordSink& sink) {
  for (RecordHeader header{}; chunk.size() >= sizeof header;) {
    std::memcpy(&header, chunk.data(), sizeof header);
    chunk = chunk.subspan(sizeof header);
    const std::size_t length = std::size_t{header.name_length} + header.data_length;
    if (header.name_length > kMaxName || length > chunk.size()) return false;
    sink({header.verb,
          header.flags,
          {reinterpret_cast<const char*>(chunk.data()), header.name_length},
          header.facts,
          Fault::from_code(header.fault),
          chunk.subspan(header.name_length, header.data_length)});
    chunk = chunk.subspan(length);
  }
  return chunk.empty();
}

}  // namespace tagwire::store
