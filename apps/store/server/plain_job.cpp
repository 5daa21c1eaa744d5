// Serves a client of version 1, whose transfer is one put, get, listing or removal.
#include "apps/store/server/commit.hpp"
#include "apps/store/server/job.hpp"
#include "apps/store/server/listing.hpp"

namespace tagwire::store {
namespace {

class PlainJob : public Job {
 public:
  PlainJob(Folder& folder, Verb verb, std::string name)
      : folder_(folder), verb_(verb), name_(std::move(name)), commit_(folder) {}

  // Such a client gives no checksum, so the server computes one.
  void take(std::span<const std::byte> chunk, bool last) override {
    if (last) commit_.seal();
    checksum_.add(chunk);
    const std::int64_t now = wall_clock();
    commit_.add({.verb = verb_,
                 .flags = static_cast<std::uint16_t>(Record::kKeepMode | Record::kOneObject |
                                                     (last ? 0 : Record::kMore)),
                 .name = name_,
                 .facts = {.modified = now,
                           .version = now,
                           .checksum = checksum_.value(),
                           .mode = S_IFREG | 0666,
                           .flags = folder_.has_attributes() ? Facts::kStamped : 0},
                 .data = chunk});
    if (last) commit_.publish();
    if (const Fault fault = commit_.changes().back().fault) throw Fault(fault);
  }

  Answer give(std::span<std::byte> chunk) override { return verb_ == Verb::list ? list(chunk) : get(chunk); }

 private:
  // The server checks the checksum for such a client, and refuses the last chunk of a damaged object.
  Answer get(std::span<std::byte> chunk) {
    if (PathCursor cursor(folder_.root()); !reader_)
      reader_.emplace(folder_.find(cursor, name_), /*hashes=*/true);
    const std::size_t length = reader_->read(chunk).size();
    if (reader_->done() && reader_->damaged()) throw Fault::from_errno(Problem::disk, EBADMSG);
    return {length, reader_->facts().size, reader_->done()};
  }

  // Each entry is the size in decimal, a space, the name and a zero byte.
  Answer list(std::span<std::byte> chunk) {
    constexpr std::size_t kLongestEntry = kMaxName + 22;
    if (!listing_) listing_.emplace(folder_, "", /*one_object=*/false);
    std::size_t length = 0;
    while (chunk.size() - length >= kLongestEntry) {
      const auto item = listing_->next();
      if (!item) return {length, 0, true};
      if (!item->entry.is_object()) continue;
      const std::string line = std::to_string(item->entry.facts->size) + ' ' + item->name;
      std::memcpy(&chunk[length], line.c_str(), line.size() + 1);
      length += line.size() + 1;
    }
    return {length};
  }

  Folder& folder_;
  Verb verb_;
  std::string name_;
  Commit commit_;
  Checksum checksum_;
  std::optional<ObjectReader> reader_;
  std::optional<Listing> listing_;
};

}  // namespace

std::unique_ptr<Job> make_plain_job(Folder& folder, Verb verb, std::string name) {
  return std::make_unique<PlainJob>(folder, verb, std::move(name));
}

}  // namespace tagwire::store
