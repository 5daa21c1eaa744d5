// Packs records into chunks for a server of version 2, and turns each into a transfer for one of version 1.
#include "apps/store/client/exchange.hpp"

#include <charconv>

namespace tagwire::store {
namespace {

class BatchExchange : public Exchange {
 public:
  explicit BatchExchange(Channel& channel) : channel_(channel) {
    channel.begin(kBatchVersion);
    out_ = RecordWriter(channel.buffer());
  }

  void send(const Record& record) override {
    for (std::span rest = record.data; !channel_.failed();) {
      if (!out_.has_room()) {
        channel_.request(Verb::put, out_.size());
        out_ = RecordWriter(channel_.buffer());
      }
      Record piece = record;
      piece.data = rest.first(std::min(rest.size(), out_.room_for_data(record.name).size()));
      rest = rest.subspan(piece.data.size());
      if (!rest.empty()) piece.flags |= Record::kMore;
      out_.add(piece);
      if (rest.empty()) return;
    }
  }

  void end_sending() override { channel_.request(Verb::put, out_.size(), /*last=*/true); }

  // Most answers are one chunk, so requests run ahead only after that.
  bool receive(const RecordSink& sink) override {
    if (ahead_ == 0) channel_.settle();
    const auto chunk = channel_.get(Verb::get, std::exchange(ahead_, kWindow));
    if (chunk && !read_records(chunk->bytes, sink)) channel_.fail_as_nonsense();
    if (!channel_.failed() && chunk->immediate != 0) return true;
    channel_.settle();
    channel_.abandon();
    return false;
  }

 private:
  Channel& channel_;
  RecordWriter out_;
  std::size_t ahead_ = 0;
};

// Such a server keeps only the bytes of files, so its answers are `kBare`.
class PlainExchange : public Exchange {
 public:
  explicit PlainExchange(Channel& channel) : channel_(channel) {}

  void send(const Record& record) override {
    if (!in_put_) {
      settle();
      if (channel_.failed()) return;
      items_.push_back({record.verb, record.flags, std::string(record.name)});
      Item& item = items_.back();
      if (record.facts.is_link()) item.fault = {Problem::plain_server};
      unsettled_ = record.verb == Verb::remove || (record.verb == Verb::put && S_ISREG(record.facts.mode));
      if (unsettled_) channel_.begin(kPlainVersion, record.name);
      if (record.verb == Verb::remove) channel_.request(Verb::remove);
      filled_ = 0;
    }
    in_put_ = record.has(Record::kMore);
    if (record.verb == Verb::put && unsettled_) put(record);
  }

  void end_sending() override {}

  bool receive(const RecordSink& sink) override {
    settle();
    for (const Item& item : items_) {
      if (channel_.failed()) break;
      Fault fault = item.fault;
      if (item.verb == Verb::get || item.verb == Verb::list) {
        item.verb == Verb::get ? get(item.name, sink) : list(item, sink);
        fault = take_fault();
        if (!fault) continue;
      }
      sink({.verb = item.verb, .name = item.name, .fault = fault});
    }
    return false;
  }

 private:
  struct Item {
    Verb verb{};
    std::uint16_t flags = 0;
    std::string name;
    Fault fault;
  };

  static Facts bare(std::uint64_t size) {
    return {.size = size, .version = INT64_MIN, .mode = S_IFREG | 0666, .flags = Facts::kBare};
  }

  // What the server has refused is one object's fault, and the channel is good for the next.
  Fault take_fault() {
    channel_.settle();
    const Fault fault = channel_.outcome().fault;
    if (fault) channel_.begin(kPlainVersion);
    return fault;
  }

  void settle() {
    if (std::exchange(unsettled_, false)) items_.back().fault = take_fault();
  }

  void put(const Record& record) {
    if (record.fault) return channel_.fail({.problem = explain(record.fault), .fault = record.fault});
    for (std::span rest = record.data; !rest.empty() && !channel_.failed();) {
      const std::size_t count = std::min(rest.size(), kChunk - filled_);
      std::memcpy(&channel_.buffer()[filled_], rest.data(), count);
      rest = rest.subspan(count);
      filled_ += count;
      if (filled_ == kChunk) channel_.request(Verb::put, std::exchange(filled_, 0));
    }
    if (in_put_) return;
    channel_.buffer();
    channel_.request(Verb::put, filled_, /*last=*/true);
  }

  // Requests run ahead only once an answer has given the size.
  void get(const std::string& name, const RecordSink& sink) {
    channel_.begin(kPlainVersion, name);
    std::uint64_t size = 0;
    for (std::uint64_t offset = 0; offset == 0 || offset < size; offset += kChunk) {
      const auto chunk = channel_.get(Verb::get, offset == 0 ? 0 : (size - offset - 1) / kChunk);
      if (!chunk) return;
      if (offset == 0) size = chunk->immediate;
      if (chunk->bytes.size() != std::min<std::uint64_t>(kChunk, size - offset))
        return channel_.fail_as_nonsense();
      sink({.verb = Verb::get,
            .flags = size - offset > kChunk ? Record::kMore : std::uint16_t{0},
            .name = name,
            .facts = bare(size),
            .data = chunk->bytes});
    }
  }

  // It can only list everything. So for one object this says that it may be there, and the get will tell.
  void list(const Item& item, const RecordSink& sink) {
    if ((item.flags & Record::kOneObject) != 0)
      return sink({.verb = Verb::list, .name = item.name, .facts = bare(kSizeUnknown)});
    channel_.begin(kPlainVersion);
    while (const auto chunk = channel_.get(Verb::list, 0)) {
      std::string_view text(reinterpret_cast<const char*>(chunk->bytes.data()), chunk->bytes.size());
      for (std::size_t end = 0; (end = text.find('\0')) != std::string_view::npos;
           text.remove_prefix(end + 1)) {
        std::uint64_t size = 0;
        const char* const space = std::from_chars(&text.front(), &text[end], size).ptr;
        if (*space == ' ' && is_within(space + 1, item.name))
          sink({.verb = Verb::list, .name = space + 1, .facts = bare(size)});
      }
      if (chunk->immediate != kSizeUnknown) return;
    }
  }

  Channel& channel_;
  std::vector<Item> items_;
  bool in_put_ = false;
  bool unsettled_ = false;  // the last item has a transfer under way
  std::size_t filled_ = 0;  // of the channel's buffer
};

}  // namespace

std::unique_ptr<Exchange> Exchange::start(Channel& channel, std::uint16_t version) {
  if (version == kBatchVersion) return std::make_unique<BatchExchange>(channel);
  return std::make_unique<PlainExchange>(channel);
}

}  // namespace tagwire::store
