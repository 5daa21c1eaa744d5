// Checks a get's checksum, goes on after an interruption, and fails over from a mirror that cannot give it.
#include "apps/store/client/fetch.hpp"

#include "apps/store/checksum.hpp"

namespace tagwire::store {
namespace {

struct Get {
  Wanted* object = nullptr;
  Copies::Source source;
};

// One batch of gets from one mirror. If it is repeated, it goes on where it had got to.
class BatchOfGets {
 public:
  BatchOfGets(std::span<const Get> gets, Destination& destination) : left_(gets), destination_(destination) {}

  void produce(Sender& sender, std::uint16_t flags) {
    if (state_ == State::spoilt) end_object();
    first_piece_ = true;
    for (const Get& get : left_) {
      const bool resumes = &get == left_.data() && state_ == State::arriving;
      sender.send(
          {Verb::get, flags, get.object->name,
           Record::About{.copy = resumes ? copy_ : get.source.id, .offset = resumes ? checksum_.size() : 0}});
    }
  }

  // The answers come in the order of the questions, so a server cannot slip in a name of its own.
  void consume(Mirror& mirror, const Record& record) {
    if (stuck_) return;
    if (left_.empty() || record.verb != Verb::get || record.name != left_[0].object->name ||
        (first_piece_ && !record.about && !record.fault))
      return mirror.fail_as_nonsense();
    Wanted& object = *left_[0].object;
    const bool last = !record.has(Record::kMore);
    Fault fault = record.fault;
    if (std::exchange(first_piece_, last) && !fault) fault = begin(*record.about);
    if (!fault && state_ == State::arriving) fault = check(record.piece, last);
    if (fault && state_ != State::spoilt) {
      destination_.passed_over(object, mirror, fault);
      take_back();
      state_ = State::spoilt;
    }
    if (state_ == State::arriving) destination_.write(record.piece, last);
    if (last && state_ == State::arriving) object.served_by = &mirror;
    if (last) end_object();
  }

  // Forgets an object that has come in part. False if that cannot be done.
  bool take_back() {
    if (std::exchange(state_, State::between) == State::arriving) stuck_ |= !destination_.take_back();
    return !stuck_;
  }

  [[nodiscard]] bool complete() const { return left_.empty() || stuck_; }

 private:
  enum class State : std::uint8_t { between, arriving, spoilt };

  // The copy that was asked for stands for the version that is wanted, whatever its own facts are.
  Fault begin(const Record::About& about) {
    const Get& get = left_[0];
    if (state_ == State::arriving && about.version.id == copy_ && about.offset == checksum_.size()) return {};
    if (!take_back() || about.offset != 0) return {Problem::changed};
    const Version& wanted = *get.object->version;
    const bool is_wanted = about.version.id == get.source.id ||
                           (about.version.has_checksum() && about.version.facts.has_bytes_of(wanted.facts));
    if (!is_wanted && get.object->exact) return {Problem::changed};
    version_ = is_wanted ? wanted : about.version;
    if (!version_.facts.is_valid() || version_.facts.is_folder()) return {Problem::damaged};
    copy_ = about.version.id;
    checksum_.reset();
    state_ = State::arriving;
    destination_.begin(*get.object, version_);
    return {};
  }

  Fault check(const Piece& piece, bool last) {
    const Facts& facts = version_.facts;
    checksum_.add(piece);
    const bool whole =
        checksum_.size() == facts.size && (!version_.has_checksum() || facts.checksum == checksum_.value());
    return {(last ? whole : checksum_.size() <= facts.size) ? Problem::none : Problem::damaged};
  }

  void end_object() {
    state_ = State::between;
    left_ = left_.subspan(1);
  }

  std::span<const Get> left_;
  Destination& destination_;
  State state_ = State::between;
  bool first_piece_ = true;  // of an answer
  bool stuck_ = false;
  Version version_;
  std::uint64_t copy_ = 0;
  Checksum checksum_;
};

}  // namespace

std::string passed_over_text(const Wanted& object, const Mirror& mirror, Fault fault) {
  return "passed over " + mirror.name() + " for '" + std::string(object.name) + "': " + explain(fault);
}

void fetch(std::span<Wanted> objects, Destination& destination, std::uint16_t flags) {
  for (bool stuck = false; !stuck;) {
    std::map<std::size_t, std::vector<Get>> by_mirror;
    for (Wanted& object : objects) {
      if (object.served_by != nullptr || object.sources.empty()) continue;
      by_mirror[object.sources.front().mirror->index()].push_back({&object, object.sources.front()});
      object.sources.erase(object.sources.begin());
    }
    if (by_mirror.empty()) return;
    for (const auto& [index, gets] : by_mirror) {
      Mirror* const mirror = gets.front().source.mirror;
      in_batches(
          gets, [](const Get&) { return 0; },
          [&](std::span<const Get> part) {
            BatchOfGets batch(part, destination);
            run({mirror}, {[&](Sender& sender) { batch.produce(sender, flags); },
                           [&](Mirror& from, const Record& record) { batch.consume(from, record); }});
            if (!batch.complete()) mirror->fail_as_nonsense();
            stuck |= !batch.take_back();
          });
    }
  }
}

}  // namespace tagwire::store
