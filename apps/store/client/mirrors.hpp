// The servers of one command, and batches that go to several of them at once.
#pragma once

#include <map>

#include "apps/store/record.hpp"

namespace tagwire::store {

// One server. Its calls block, but the other mirrors' chunks go on meanwhile. After a failure they do
// nothing.
class Mirror {
 public:
  struct Chunk {
    std::span<const std::byte> bytes;  // valid until the next call
    bool more = false;
  };

  Mirror(std::string name, std::size_t index) : name_(std::move(name)), index_(index) {}
  virtual ~Mirror() = default;

  [[nodiscard]] const std::string& name() const { return name_; }
  // In the order in which the user gave them.
  [[nodiscard]] std::size_t index() const { return index_; }

  // One that has failed takes no further part in the command, unless it has only lost its batch.
  [[nodiscard]] bool failed() const { return !problem_.empty(); }
  [[nodiscard]] const std::string& problem() const { return problem_; }
  [[nodiscard]] bool lost_batch() const { return lost_batch_; }
  void fail(const std::string& problem);
  void fail(Fault fault);
  void fail_as_nonsense();
  // For one that has lost its batch.
  void recover();

  virtual void begin_batch() = 0;
  // The place for the next chunk to send, once that is free.
  virtual std::span<std::byte> buffer() = 0;
  virtual void send(std::size_t length, bool last) = 0;
  // The next chunk of the answers, or nothing after a failure.
  virtual std::optional<Chunk> receive() = 0;

 private:
  std::string name_;
  std::size_t index_;
  std::string problem_;
  bool lost_batch_ = false;
};
using Group = std::vector<Mirror*>;

// Those that have not failed.
Group working(Group group);

// Hears how a command on many objects goes.
class Observer {
 public:
  virtual ~Observer() = default;
  // Something went wrong with one object, on that mirror or else on this host. The command goes on, and
  // fails.
  virtual void error(std::string_view name, const Mirror* mirror, const std::string& problem) = 0;
  virtual void warning(const std::string& text) = 0;
  // `work` is a word such as "checked".
  virtual void progress(std::string_view work, std::uint64_t bytes, std::optional<std::uint64_t> total) = 0;
};

// Packs the records of one attempt at a batch into chunks.
class Sender {
 public:
  explicit Sender(Group group) : group_(std::move(group)) {}

  [[nodiscard]] const Group& group() const { return group_; }
  // The record's data may have any length. False says that nobody takes the rest of this object.
  bool send(const Record& record) { return send(record, group_); }
  bool send(const Record& record, const Group& part);

  // Ends the batch, and hands over the answers. One to a change gets that change's name.
  void finish(const std::function<void(Mirror&, const Record&)>& consume);

 private:
  struct Open {
    RecordWriter out;
    std::vector<std::string> changed;
    std::size_t answered = 0;
  };

  Group group_;
  std::map<Mirror*, Open> open_;
};

// It has either changes or questions. It runs again for mirrors that lose it, as when they restart. Any part
// may throw, after which the mirrors must not be used again.
struct Job {
  std::function<void(Sender&)> produce;
  std::function<void(Mirror&, const Record&)> consume;
  std::function<bool()> may_repeat = [] { return true; };
};
void run(Group group, const Job& job);

// Calls `run` with one part of `items` after another, each small enough for a batch. A server holds a batch's
// drafts beside the objects that they replace, and a lost batch starts again, so its bytes are limited too.
template <class Items, class BytesOf, class Run>
void in_batches(Items& items, BytesOf bytes_of, Run run, std::size_t most = kMaxBatch) {
  constexpr std::uint64_t kBytes = 64 << 20;
  for (std::span rest(items); !rest.empty();) {
    std::size_t count = 0;
    for (std::uint64_t bytes = 0; count < std::min(rest.size(), most) && bytes < kBytes; ++count)
      bytes += std::invoke(bytes_of, rest[count]);
    run(rest.first(count));
    rest = rest.subspan(count);
  }
}

// Makes changes that have no data, and reports those that fail. Returns their names.
std::vector<std::string> change_all(const Group& group, const std::vector<Record>& records,
                                    Observer& observer);

}  // namespace tagwire::store
