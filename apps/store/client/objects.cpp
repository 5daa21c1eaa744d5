// Computes a put's checksum, checks a get's, and fails over from a mirror that cannot give an object.
#include "apps/store/client/objects.hpp"

namespace tagwire::store {
namespace {

// One batch of gets from one mirror.
class BatchOfGets {
 public:
  BatchOfGets(std::span<Wanted* const> objects, Destination& destination)
      : left_(objects), destination_(destination) {}

  void produce(const Mirrors::Send& send, std::uint16_t flags) {
    spoilt_ = false;
    for (const Wanted* object : left_) send({.verb = Verb::get, .flags = flags, .name = object->name});
  }

  // The answers come in the order of the questions, so a server cannot slip in a name of its own.
  void consume(Mirror& mirror, const Record& record) {
    if (stuck_) return;
    if (left_.empty() || record.verb != Verb::get || record.name != left_[0]->name)
      return mirror.channel.fail_as_nonsense();
    Wanted& object = *left_[0];
    // What a copy with no stamp should be, another mirror may have told.
    Record piece = record;
    if (!record.facts.has(Facts::kStamped) && object.copies->newest().has(Facts::kStamped))
      piece.facts = object.copies->newest();
    const Fault fault = record.fault ? record.fault : spoilt_ ? Fault{Problem::damaged} : check(piece);
    if (fault) {
      if (!std::exchange(spoilt_, true)) destination_.passed_over(object, mirror, fault);
      take_back();
      if (record.has(Record::kMore)) return;
      spoilt_ = false;
    } else {
      destination_.write(object, piece);
      if (record.has(Record::kMore)) return;
      object.served_by = &mirror;
      checksum_.reset();
      size_ = 0;
    }
    left_ = left_.subspan(1);
  }

  // Forgets an object that has come in part. False if that cannot be done.
  bool take_back() {
    checksum_.reset();
    if (std::exchange(size_, 0) > 0) stuck_ |= !destination_.take_back();
    return !stuck_;
  }

  [[nodiscard]] bool complete() const { return left_.empty() || stuck_; }

 private:
  Fault check(const Record& piece) {
    const Facts& facts = piece.facts;
    checksum_.add(piece.data);
    size_ += piece.data.size();
    const bool whole =
        size_ == facts.size && (!facts.has(Facts::kStamped) || facts.checksum == checksum_.value());
    const bool sound = facts.is_object() && (piece.has(Record::kMore) ? size_ <= facts.size : whole);
    return {sound ? Problem::none : Problem::damaged};
  }

  std::span<Wanted* const> left_;
  Destination& destination_;
  Checksum checksum_;
  std::uint64_t size_ = 0;
  bool spoilt_ = false;  // the rest of this object is passed over
  bool stuck_ = false;
};

}  // namespace

bool ObjectSender::put(const Mirrors::Send& send, Record record, const Source& source) {
  record.verb = Verb::put;
  record.facts.size = 0;
  record.facts.flags = Facts::kStamped;
  checksum_.reset();
  for (;;) {
    const std::optional<std::size_t> count = source(*buffer_);
    const bool more = count == buffer_->size();
    record.flags = more ? Record::kMore : 0;
    record.data = std::span(*buffer_).first(count.value_or(0));
    if (!count) record.fault = {Problem::withdrawn};
    checksum_.add(record.data);
    record.facts.size += record.data.size();
    if (!more) record.facts.checksum = checksum_.value();
    const bool taken = send(record);
    if (!more) return count.has_value();
    if (!taken) break;
  }
  send({.verb = Verb::put, .name = record.name, .fault = {Problem::withdrawn}});
  return true;
}

std::string passed_over_text(const Wanted& object, const Mirror& mirror, Fault fault) {
  return "passed over " + mirror.name() + " for '" + std::string(object.name) + "': " + explain(fault);
}

void fetch(Mirrors& mirrors, std::span<Wanted> objects, Destination& destination, std::uint16_t flags) {
  for (bool stuck = false; !stuck;) {
    std::map<Mirror*, std::vector<Wanted*>> by_source;
    for (Wanted& object : objects) {
      if (object.served_by != nullptr || object.sources.empty()) continue;
      by_source[object.sources.front()].push_back(&object);
      object.sources.erase(object.sources.begin());
    }
    if (by_source.empty()) return;
    for (const auto& source : by_source) {
      in_batches(
          source.second, [](const Wanted*) { return 0; },
          [&](std::span<Wanted* const> part) {
            BatchOfGets gets(part, destination);
            mirrors.run({source.first},
                        {[&](const Mirrors::Send& send) { gets.produce(send, flags); },
                         [&](Mirror& mirror, const Record& record) { gets.consume(mirror, record); },
                         [&] { return gets.take_back(); }});
            if (!gets.complete()) source.first->channel.fail_as_nonsense();
            stuck |= !gets.take_back();
          });
    }
  }
}

}  // namespace tagwire::store
