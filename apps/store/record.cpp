// Writes and reads records.
#include "apps/store/record.hpp"

#include "apps/store/codec.hpp"

namespace tagwire::store {
namespace {

// The name, the `About` and the data follow it.
struct RecordHeader {
  Verb verb;
  std::uint16_t flags;
  std::uint32_t fault;
  std::uint32_t name_length;
  std::uint32_t about_length;
  std::uint32_t hole;
  std::uint32_t data_length;
};

constexpr std::size_t kMaxWeight =
    sizeof(RecordHeader) + kMaxName + Facts::kMaxAttributes + (History::kMostSent * sizeof(Mark)) + 1024;

std::string_view text_of(std::span<const std::byte> bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

std::size_t Record::weight() const {
  static const std::size_t least = encode(About{}).size();
  const std::size_t head = sizeof(RecordHeader) + name.size();
  if (!about) return head;
  const Facts& facts = about->version.facts;
  return head + least + facts.acl.size() + facts.attributes.size() + (about->replaced.size() * sizeof(Mark));
}

bool RecordWriter::has_room() const { return chunk_.size() - size_ > kMaxWeight; }

std::span<std::byte> RecordWriter::room_for_data(const Record& record) const {
  return chunk_.subspan(size_ + record.weight());
}

void RecordWriter::add(const Record& record) {
  const std::string about = record.about ? encode(*record.about) : "";
  const std::span<const std::byte> data = record.piece.data;
  const RecordHeader header{record.verb,
                            record.flags,
                            record.fault.code(),
                            static_cast<std::uint32_t>(record.name.size()),
                            static_cast<std::uint32_t>(about.size()),
                            static_cast<std::uint32_t>(record.piece.hole),
                            static_cast<std::uint32_t>(data.size())};
  for (const std::string_view part :
       {text_of(std::as_bytes(std::span(&header, 1))), record.name, std::string_view(about)})
    size_ += part.copy(reinterpret_cast<char*>(chunk_.data() + size_), part.size());
  // The two may overlap.
  if (!data.empty() && chunk_.data() + size_ != data.data())
    std::memmove(chunk_.data() + size_, data.data(), data.size());
  size_ += data.size();
}

bool read_records(std::span<const std::byte> chunk, const RecordSink& sink) {
  const auto take = [&chunk](std::size_t size) {
    return std::exchange(chunk, chunk.subspan(size)).first(size);
  };
  for (RecordHeader header{}; chunk.size() >= sizeof header;) {
    std::memcpy(&header, take(sizeof header).data(), sizeof header);
    if (header.name_length > kMaxName + 1 || header.hole > Piece::kMaxHole ||
        std::size_t{header.name_length} + header.about_length + header.data_length > chunk.size())
      return false;
    Record record{header.verb, header.flags, text_of(take(header.name_length))};
    if (header.about_length > 0 &&
        (!decode(text_of(take(header.about_length)), record.about.emplace(Record::About{})) ||
         record.about->replaced.size() > History::kMostSent))
      return false;
    record.fault = Fault::from_code(header.fault);
    record.piece = {header.hole, take(header.data_length)};
    sink(record);
  }
  return chunk.empty();
}

}  // namespace tagwire::store
