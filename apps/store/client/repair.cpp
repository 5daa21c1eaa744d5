// Gives each mirror every version that nothing has replaced, and the history that goes with them.
#include <set>

#include "apps/store/client/commands.hpp"
#include "apps/store/client/fetch.hpp"

namespace tagwire::store {
namespace {

// Passes objects on from their sources into a batch of puts.
class Relay : public Destination {
 public:
  Relay(Sender& sender, std::span<const Wanted> objects, std::span<const Record> puts, Observer& observer,
        const std::function<void(std::uint64_t)>& count)
      : sender_(sender), objects_(objects), puts_(puts), observer_(observer), count_(count) {}

  void begin(const Wanted& object, const Version& /*version*/) override {
    put_ = &puts_[&object - objects_.data()];
  }

  void write(const Piece& piece, bool last) override {
    Record record = last ? *put_ : Record{Verb::put, Record::kRepair | Record::kMore, put_->name};
    record.piece = piece;
    sender_.send(record);
    count_(piece.size());
  }

  bool take_back() override {
    sender_.send({.verb = Verb::put, .name = put_->name, .fault = {Problem::withdrawn}});
    return true;
  }

  void passed_over(const Wanted& object, const Mirror& mirror, Fault fault) override {
    observer_.warning(passed_over_text(object, mirror, fault));
  }

 private:
  Sender& sender_;
  std::span<const Wanted> objects_;
  std::span<const Record> puts_;
  Observer& observer_;
  const std::function<void(std::uint64_t)>& count_;
  const Record* put_ = nullptr;
};

// What one mirror is to get. A mirror drops only what a history covers, so a repair cannot undo what a client
// does meanwhile.
class Mending {
 public:
  Mending(const Catalog& catalog, Mirror& mirror) : catalog_(catalog), mirror_(mirror) {}

  [[nodiscard]] std::uint64_t bytes() const { return bytes_; }

  void plan(std::string_view name, const Copies& copies, const std::vector<Copies::Side>& sides) {
    const std::size_t before = planned();
    for (const Copies::Side& side : sides) plan_side(name, copies, side);
    const auto is_replaced = [&](const Version& copy) { return copies.replaced().covers(copy); };
    if (planned() > before ||
        (copies.is_informed(mirror_) && std::ranges::none_of(copies.on(mirror_), is_replaced)))
      return;
    removals_.push_back({Verb::remove, Record::kRepair, name,
                         Record::About{{.time = copies.removed_at()}, copies.replaced()}});
  }

  // Until it has all of a tree, the mirror gets the flag that the tree had while it was being put. The
  // others' histories cover that one, so it counts only if this mirror is asked alone.
  void plan_flag(std::string_view name, const Copies& copies) {
    const std::vector<Copies::Side> sides = copies.sides();
    for (const Version* version : sides.empty() ? Copies::Side() : sides[0]) {
      if (std::ranges::count(copies.on(mirror_), version->id, &Version::id) > 0) continue;
      const Version before{.id = version->facts.origin, .time = version->time, .facts = {.mode = S_IFDIR}};
      first_flags_.push_back({Verb::put, Record::kRepair, name,
                              Record::About{version->has(Version::kFinished) ? before : *version}});
    }
  }

  // Returns the names that have not been mended.
  std::set<std::string, std::less<>> carry_out(Observer& observer,
                                               const std::function<void(std::uint64_t)>& count) {
    const auto change = [&](const std::vector<Record>& records) {
      for (std::string& name : change_all({&mirror_}, records, observer)) failed_.insert(std::move(name));
    };
    change(first_flags_);
    // What is in a folder goes before the folder.
    std::ranges::reverse(removals_);
    change(removals_);
    change(without_bytes_);
    // A quarter of a batch leaves room for objects that are withdrawn and sent again from another source.
    in_batches(
        with_bytes_, [](const Record& put) { return put.weight() + put.about->version.facts.size; },
        [&](std::span<const Record> puts) { relay(puts, observer, count); }, kMaxBatch / 4);
    std::erase_if(after_bytes_, [this](const Record& put) { return failed_.contains(put.name); });
    change(after_bytes_);
    return std::move(failed_);
  }

 private:
  [[nodiscard]] std::size_t planned() const { return without_bytes_.size() + with_bytes_.size(); }

  // A stray becomes a version with the checksum that it has now, and with the facts of its side.
  void plan_side(std::string_view name, const Copies& copies, const Copies::Side& side) {
    const Version* const bytes = copies.bytes_on(mirror_, *side[0]);
    const bool has_bytes = side[0]->facts.is_folder() || (bytes != nullptr && bytes->is_sound());
    for (const Version* version : side) {
      const auto is_it = [&](const Version& copy) {
        return copy.id == version->id && copy.is_sound() && !copy.has(Version::kStray);
      };
      if (std::ranges::any_of(copies.on(mirror_), is_it)) continue;
      Record put{Verb::put, Record::kRepair, name,
                 Record::About{*version, copies.replaced(), bytes != nullptr ? bytes->id : 0}};
      if (version->has(Version::kStray)) put.about->version.facts = side[0]->facts;
      const bool needs_bytes = !has_bytes && version == side[0];
      if (!needs_bytes) put.flags |= Record::kKeep;
      if (needs_bytes) bytes_ += version->facts.size;
      (needs_bytes ? with_bytes_ : has_bytes ? without_bytes_ : after_bytes_).push_back(std::move(put));
    }
  }

  void relay(std::span<const Record> puts, Observer& observer,
             const std::function<void(std::uint64_t)>& count) {
    Group others = catalog_.mirrors();
    std::erase(others, &mirror_);
    std::vector<Wanted> objects;
    const auto produce = [&](Sender& sender) {
      objects.clear();
      for (const Record& put : puts) {
        const Version& version = put.about->version;
        objects.push_back(
            {put.name, &version, catalog_.find(put.name)->sources(version, others), /*exact=*/true});
      }
      Relay destination(sender, objects, puts, observer, count);
      fetch(objects, destination);
    };
    const auto consume = [&](Mirror& mirror, const Record& answer) {
      if (!answer.fault || answer.fault.problem == Problem::withdrawn) return;
      observer.error(answer.name, &mirror, explain(answer.fault));
      failed_.emplace(answer.name);
    };
    run({&mirror_}, {produce, consume});
    for (const Wanted& object : objects) {
      if (object.served_by == nullptr) failed_.emplace(object.name);
    }
  }

  const Catalog& catalog_;
  Mirror& mirror_;
  std::vector<Record> first_flags_;
  std::vector<Record> removals_;
  std::vector<Record> without_bytes_;
  std::vector<Record> with_bytes_;
  std::vector<Record> after_bytes_;
  std::uint64_t bytes_ = 0;
  std::set<std::string, std::less<>> failed_;
};

bool has_good_copy(const Catalog& catalog, const Copies& copies, const Copies::Side& side) {
  return std::ranges::any_of(catalog.mirrors(), [&](const Mirror* mirror) {
    const Version* const copy = copies.bytes_on(*mirror, *side[0]);
    return copy != nullptr && copy->is_sound() && std::ranges::all_of(side, &Version::has_checksum);
  });
}

}  // namespace

std::vector<Finding> compare(const Catalog& catalog) {
  std::vector<Finding> findings;
  for (const auto& [name, copies] : catalog.names()) {
    for (Mirror* mirror : catalog.mirrors()) {
      if (const Condition condition = copies.condition(*mirror); condition != Condition::good)
        findings.push_back({name, mirror, condition});
    }
  }
  return findings;
}

// A name is left alone on every mirror unless each of its sides can be read somewhere. An older copy may be
// all that is left of it.
void repair(const Catalog& catalog, std::span<Finding> findings, Observer& observer) {
  std::vector<Mending> mendings;
  for (Mirror* mirror : catalog.mirrors()) mendings.emplace_back(catalog, *mirror);
  std::set<std::string_view> left_alone;
  for (const auto& [name, copies] : catalog.names()) {
    const std::vector<Copies::Side> sides = copies.sides();
    const auto is_readable = [&](const Copies::Side& side) { return has_good_copy(catalog, copies, side); };
    if (copies.conflict() == Copies::Conflict::shape || copies.conflict() == Copies::Conflict::removal) {
      left_alone.insert(name);
    } else if (!std::ranges::all_of(sides, is_readable)) {
      left_alone.insert(name);
      observer.error(
          name, nullptr,
          "no mirror has a good copy of what was put last, so it is left alone; check them, or put it again");
    } else {
      for (Mending& mending : mendings) mending.plan(name, copies, sides);
    }
  }
  for (Mending& mending : mendings) {
    for (const auto& [name, flag] : catalog.flags()) mending.plan_flag(name, flag);
  }

  std::uint64_t total = 0;
  std::uint64_t copied = 0;
  for (const Mending& mending : mendings) total += mending.bytes();
  const auto count = [&](std::uint64_t bytes) { observer.progress("repaired", copied += bytes, total); };
  for (std::size_t index = 0; index < mendings.size(); ++index) {
    Mirror* const mirror = catalog.mirrors()[index];
    auto failed = mendings[index].carry_out(observer, count);
    failed.insert(left_alone.begin(), left_alone.end());
    Mending flags(catalog, *mirror);
    for (const auto& [name, flag] : catalog.flags()) {
      const auto is_inside = [prefix = prefix_of_flag(name)](std::string_view each) {
        return is_within(each, prefix);
      };
      if (is_within(name, catalog.prefix()) && std::ranges::none_of(failed, is_inside))
        flags.plan(name, flag, flag.sides());
    }
    flags.carry_out(observer, count);
    for (Finding& finding : findings) {
      if (finding.mirror != mirror) continue;
      const bool disputed = finding.condition != Condition::missing &&
                            catalog.find(finding.name)->conflict() != Copies::Conflict::none;
      finding.repaired = !mirror->failed() && !disputed && !failed.contains(finding.name);
    }
  }
}

}  // namespace tagwire::store
