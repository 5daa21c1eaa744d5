// Serves a batch: commits its puts and removals, and answers its gets and listings.
#include "apps/store/server/commit.hpp"
#include "apps/store/server/job.hpp"
#include "apps/store/server/listing.hpp"

namespace tagwire::store {
namespace {

class BatchJob : public Job {
 public:
  explicit BatchJob(Folder& folder) : folder_(folder), cursor_(folder.root()), commit_(folder) {}

  void take(std::span<const std::byte> chunk, bool last) override {
    if (last) commit_.seal();
    const bool whole = read_records(chunk, [this](const Record& record) {
      if (record.verb == Verb::put || record.verb == Verb::remove) {
        commit_.add(record);
      } else if (record.verb == Verb::get || record.verb == Verb::list || record.verb == Verb::flush) {
        queries_.push_back({record.verb, record.flags, std::string(record.name)});
      } else {
        throw Fault{Problem::bad_request};
      }
      if (commit_.changes().size() + queries_.size() > kMaxBatch) throw Fault{Problem::bad_request};
    });
    if (!whole) throw Fault{Problem::bad_request};
    if (last) commit_.publish();
  }

  // A chunk goes out after a while even if it is empty, so that the client sees a long check make progress.
  Answer give(std::span<std::byte> chunk) override {
    RecordWriter out(chunk);
    const auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(50);
    for (; out.has_room() && answered_ < commit_.changes().size(); ++answered_) {
      const Commit::Change& change = commit_.changes()[answered_];
      out.add({.verb = change.verb, .name = change.name, .fault = change.fault});
    }
    while (out.has_room() && !queries_.empty() && std::chrono::steady_clock::now() < end) step(out);
    return {out.size(), answered_ == commit_.changes().size() && queries_.empty() ? 0 : kSizeUnknown};
  }

 private:
  struct Query {
    Verb verb{};
    std::uint16_t flags = 0;
    std::string name;
  };

  // Each step writes at most one record.
  void step(RecordWriter& out) {
    const Query& query = queries_.front();
    try {
      if (query.verb == Verb::flush) {
        check(syncfs(folder_.root().get()) == 0, Problem::flush);
      } else if (!(query.verb == Verb::get ? get(query, out) : list(query, out))) {
        return;
      }
    } catch (const Fault& fault) {
      out.add({.verb = query.verb, .name = query.name, .fault = fault});
    }
    reader_.reset();
    listing_.reset();
    queries_.pop_front();
  }

  // This and `list` return whether the query is done.
  bool get(const Query& query, RecordWriter& out) {
    if (!reader_) {
      Folder::Entry entry = folder_.find(cursor_, query.name);
      const bool checks =
          (query.flags & Record::kCheck) != 0 && entry.facts && entry.facts->has(Facts::kStamped);
      reader_.emplace(std::move(entry), checks);
    }
    const std::span<std::byte> data = reader_->read(out.room_for_data(query.name));
    if (!reader_->hashes()) {
      out.add({.verb = Verb::get,
               .flags = reader_->done() ? std::uint16_t{0} : Record::kMore,
               .name = query.name,
               .facts = reader_->facts(),
               .data = data});
      return reader_->done();
    }
    if (reader_->done() && reader_->damaged()) throw Fault{Problem::damaged};
    if (reader_->done()) reader_->start_again_without_hashing();
    return false;
  }

  bool list(const Query& query, RecordWriter& out) {
    if (!listing_) listing_.emplace(folder_, query.name, (query.flags & Record::kOneObject) != 0);
    if (!reader_) {
      item_ = listing_->next();
      if (!item_) return true;
      if (S_ISDIR(item_->entry.mode_on_disk) && item_->entry.unreadable) {
        out.add({.verb = Verb::list, .name = item_->name, .fault = item_->entry.unreadable});
        return true;
      }
      facts_ = *item_->entry.facts;
    }
    if ((query.flags & Record::kCheck) == 0 || !facts_.is_object() || check_item(out.room_for_data("")))
      out.add({.verb = Verb::list, .name = item_->name, .facts = facts_});
    return false;
  }

  // Reads the next part of the listed object, and returns whether its facts are complete.
  bool check_item(std::span<std::byte> scratch) {
    try {
      if (!reader_) reader_.emplace(std::move(item_->entry), /*hashes=*/true);
      reader_->read(scratch);
      if (!reader_->done()) return false;
      if (reader_->damaged()) throw Fault{Problem::damaged};
      facts_.checksum = reader_->checksum();
      facts_.flags |= Facts::kHashed;
    } catch (const Fault&) {
      facts_.flags |= Facts::kDamaged;
    }
    reader_.reset();
    return true;
  }

  Folder& folder_;
  PathCursor cursor_;
  Commit commit_;
  std::size_t answered_ = 0;
  std::deque<Query> queries_;
  std::optional<ObjectReader> reader_;
  std::optional<Listing> listing_;
  std::optional<Listing::Item> item_;
  Facts facts_;  // of that item
};

}  // namespace

std::unique_ptr<Job> make_batch_job(Folder& folder) { return std::make_unique<BatchJob>(folder); }

}  // namespace tagwire::store
