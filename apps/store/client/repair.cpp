// Removes trees, and brings each mirror's copies up to the newest.
#include <algorithm>
#include <ranges>
#include <set>

#include "apps/store/client/trees.hpp"

namespace tagwire::store {
namespace {

// Reports the answers that are errors, and gives `done` those that have succeeded.
auto reporting(Observer& observer, const RecordSink& done) {
  return [&observer, done](Mirror& mirror, const Record& record) {
    const Problem problem = record.fault.problem;
    if (problem == Problem::none || (problem == Problem::missing && record.verb == Verb::remove))
      return done(record);
    if (problem != Problem::withdrawn) observer.error(record.name, &mirror, explain(record.fault));
  };
}

// For records that have no data.
void send_each(Mirrors& mirrors, const Group& group, const std::vector<Record>& records, Observer& observer,
               const RecordSink& done) {
  in_batches(
      records, [](const Record&) { return 0; },
      [&](std::span<const Record> part) {
        mirrors.run(group, {[part](const Mirrors::Send& send) { std::ranges::for_each(part, send); },
                            reporting(observer, done)});
      });
}

// Passes objects on from their sources into a batch of puts. One without a stamp stays without.
class Relay : public Destination {
 public:
  Relay(const Mirrors::Send& send, Observer& observer, std::uint64_t& bytes)
      : send_(send), observer_(observer), bytes_(bytes) {}

  void write(const Wanted& object, const Record& piece) override {
    Record put = piece;
    put.verb = Verb::put;
    put.flags = (piece.flags & Record::kMore) | Record::kRepair;
    put.facts.version = std::max(put.facts.version, object.copies->highest_version());
    open_ = piece.has(Record::kMore) ? object.name : "";
    send_(put);
    observer_.progress(bytes_ += piece.data.size(), std::nullopt);
  }

  bool take_back() override {
    if (!open_.empty())
      send_({.verb = Verb::put, .name = std::exchange(open_, {}), .fault = {Problem::withdrawn}});
    return true;
  }

  void passed_over(const Wanted& object, const Mirror& mirror, Fault fault) override {
    observer_.warning(passed_over_text(object, mirror, fault));
  }

 private:
  const Mirrors::Send& send_;
  Observer& observer_;
  std::uint64_t& bytes_;
  std::string_view open_;  // the object that has gone in part
};

// A bad copy, and the other mirrors that can give the newest version.
struct Mend {
  Finding* finding = nullptr;
  Group sources;
};

// Every record has `kRepair`, so a put or removal that a client makes meanwhile is not undone.
Record repair_record(Verb verb, std::string_view name, const Copies& copies) {
  Record record{verb, Record::kRepair, name, copies.newest()};
  record.facts.version = copies.highest_version();
  return record;
}

void mend(Mirrors& mirrors, Mirror& mirror, const std::map<std::string_view, Mend>& mends,
          Observer& observer) {
  std::vector<Record> removals;
  std::vector<Record> folders;
  std::vector<Wanted> objects;
  for (const auto& [name, mend] : mends) {
    const Copies& copies = *mend.finding->copies;
    const std::optional<Facts>& copy = copies.on(mirror);
    if (copies.newest().removed()) {
      removals.push_back(repair_record(Verb::remove, name, copies));
    } else if (copies.newest().is_folder()) {
      folders.push_back(repair_record(Verb::put, name, copies));
    } else {
      if (copy && copy->is_folder())
        removals.push_back({Verb::remove, Record::kRepair, name, {.version = copy->version}});
      objects.push_back({name, &copies, mend.sources});
    }
  }
  const auto answered = [&](const Record& record) {
    const auto found = mends.find(record.name);
    if (found != mends.end() &&
        (record.verb == Verb::remove) == found->second.finding->copies->newest().removed())
      found->second.finding->repaired = true;
  };
  // What is in a folder goes before the folder.
  std::ranges::reverse(removals);
  send_each(mirrors, {&mirror}, removals, observer, answered);
  send_each(mirrors, {&mirror}, folders, observer, answered);

  std::uint64_t bytes = 0;
  const auto relay = [&](std::span<const Wanted> part) {
    const auto produce = [&](const Mirrors::Send& send) {
      std::vector wanted(part.begin(), part.end());
      Relay destination(send, observer, bytes);
      fetch(mirrors, wanted, destination);
    };
    mirrors.run({&mirror}, {produce, reporting(observer, answered)});
  };
  // Half a batch leaves room for objects that are withdrawn and sent again from another source.
  in_batches(
      objects, [](const Wanted& object) { return object.copies->newest().size; }, relay, kMaxBatch / 2);
}

// A mirror learns of removals that it has no copy of too, so that it can tell another later.
void spread_removals(Mirrors& mirrors, const Catalog& catalog, Mirror& mirror, Observer& observer) {
  std::vector<Record> removals;
  for (const auto& [name, copies] : catalog.names()) {
    if (copies.newest().removed() && !copies.on(mirror))
      removals.push_back(repair_record(Verb::remove, name, copies));
  }
  send_each(mirrors, {&mirror}, removals, observer, [](const Record&) {});
}

}  // namespace

Totals remove_tree(Mirrors& mirrors, const Catalog& catalog, Observer& observer) {
  Totals totals;
  std::vector<Record> removals;
  for (const auto& [name, copies] : std::views::reverse(catalog.names())) {
    if (!copies.exists_anywhere()) continue;
    removals.push_back(
        {.verb = Verb::remove, .name = name, .facts = {.version = catalog.next_version(name)}});
    totals.objects += copies.newest().is_folder() ? 0 : 1;
  }
  send_each(mirrors, catalog.mirrors(), removals, observer, [](const Record&) {});
  return totals;
}

std::vector<Finding> compare(const Catalog& catalog) {
  std::vector<Finding> findings;
  for (const auto& [name, copies] : catalog.names()) {
    for (Mirror* mirror : catalog.mirrors()) {
      if (const Condition condition = copies.condition(*mirror); condition != Condition::good)
        findings.push_back({name, &copies, mirror, condition});
    }
  }
  return findings;
}

// A name with a conflict is left as it is on every mirror. A copy that lacks only its stamp may be the one
// source for the others, and cannot be its own. So what has no source waits for a second round.
void repair(Mirrors& mirrors, const Catalog& catalog, std::span<Finding> findings, Observer& observer) {
  std::set<std::string_view> conflicts;
  for (const Finding& finding : findings) {
    if (finding.condition != Condition::conflict) continue;
    observer.error(finding.name, finding.mirror, explain(finding.condition));
    conflicts.insert(finding.name);
  }
  std::map<Mirror*, std::map<std::string_view, Mend>> first_round;
  std::vector<Finding*> waiting;
  for (Finding& finding : findings) {
    if (conflicts.contains(finding.name)) continue;
    Group sources = finding.copies->sources(catalog.mirrors());
    std::erase(sources, finding.mirror);
    if (sources.empty() && !finding.copies->newest().removed()) {
      waiting.push_back(&finding);
    } else {
      first_round[finding.mirror][finding.name] = {&finding, sources};
    }
  }
  for (const auto& [mirror, mends] : first_round) mend(mirrors, *mirror, mends, observer);

  std::map<Mirror*, std::map<std::string_view, Mend>> second_round;
  for (Finding* finding : waiting) {
    const auto same_name = std::ranges::equal_range(findings, finding->name, {}, &Finding::name);
    if (const auto mended = std::ranges::find(same_name, true, &Finding::repaired);
        mended != same_name.end()) {
      second_round[finding->mirror][finding->name] = {finding, {mended->mirror}};
    } else {
      observer.error(finding->name, finding->mirror,
                     "no mirror has a good copy of the newest version; remove it, and put it again");
    }
  }
  for (const auto& [mirror, mends] : second_round) mend(mirrors, *mirror, mends, observer);
  for (Mirror* mirror : catalog.mirrors()) spread_removals(mirrors, catalog, *mirror, observer);
}

}  // namespace tagwire::store
