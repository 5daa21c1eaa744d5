// Removes trees, and brings each mirror's copies up to the newest.
#include <algorithm>
#include <ranges>

#include "apps/store/client/trees.hpp"

namespace tagwire::store {
namespace {

// Sends records that have no data, and calls `done` with each that has succeeded.
void send_each(Mirrors& mirrors, const Group& group, const std::vector<Record>& records, Observer& observer,
               const std::function<void(std::string_view)>& done) {
  in_batches(records, [&](std::span<const Record> part) {
    mirrors.run(group, {[part](const Mirrors::Send& send) { std::ranges::for_each(part, send); },
                        [&](Mirror& mirror, const Record& record) {
                          if (!record.fault || record.fault.problem == Problem::missing)
                            return done(record.name);
                          observer.error(record.name, &mirror, explain(record.fault));
                        }});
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
    observer_.warning("passed over " + mirror.name() + " for '" + std::string(object.name) +
                      "': " + explain(fault));
  }

 private:
  const Mirrors::Send& send_;
  Observer& observer_;
  std::uint64_t& bytes_;
  std::string_view open_;  // the object that has gone in part
};

// Every record has `kRepair`, so a put or removal that a client makes meanwhile is not undone.
void repair_mirror(Mirrors& mirrors, const Catalog& catalog, Mirror& mirror,
                   const std::map<std::string_view, Finding*>& findings, Observer& observer) {
  std::vector<Record> removals;
  std::vector<Record> folders;
  std::vector<Wanted> objects;
  for (const auto& [name, copies] : catalog.names()) {
    const std::optional<Facts>& copy = copies.on(mirror);
    Facts facts = copies.newest();
    facts.version = copies.highest_version();
    // A mirror learns of removals that it has no copy of too, so that it can tell another later.
    if (facts.removed() && (!copy || !copy->removed()))
      removals.push_back({Verb::remove, Record::kRepair, name, facts});
    if (facts.removed() || !findings.contains(name)) continue;
    const Group sources = copies.sources(catalog.mirrors());
    if (sources.empty()) {
      observer.error(name, &mirror, "no mirror has a good copy of the newest version; put it again");
      continue;
    }
    if (copy && !copy->removed() && copy->is_folder() != facts.is_folder())
      removals.push_back({Verb::remove, Record::kRepair, name, {.version = copy->version}});
    facts.is_folder() ? folders.push_back({Verb::put, Record::kRepair, name, facts})
                      : objects.push_back({name, &copies, sources});
  }
  const auto repaired = [&](std::string_view name) {
    if (const auto found = findings.find(name); found != findings.end()) found->second->repaired = true;
  };
  // What is in a folder goes before the folder.
  std::ranges::reverse(removals);
  send_each(mirrors, {&mirror}, removals, observer, [&](std::string_view name) {
    if (const auto found = catalog.names().find(name);
        found != catalog.names().end() && found->second.newest().removed())
      repaired(name);
  });
  send_each(mirrors, {&mirror}, folders, observer, repaired);
  std::uint64_t bytes = 0;
  // Half a batch leaves room for objects that are withdrawn and sent again from another source.
  in_batches(
      objects,
      [&](std::span<const Wanted> part) {
        const auto produce = [&](const Mirrors::Send& send) {
          std::vector wanted(part.begin(), part.end());
          Relay relay(send, observer, bytes);
          fetch(mirrors, wanted, relay);
        };
        mirrors.run({&mirror}, {produce, [&](Mirror&, const Record& record) {
                                  if (!record.fault) return repaired(record.name);
                                  if (record.fault.problem != Problem::withdrawn)
                                    observer.error(record.name, &mirror, explain(record.fault));
                                }});
      },
      kMaxBatch / 2);
}

}  // namespace

Totals remove_tree(Mirrors& mirrors, const Catalog& catalog, Observer& observer) {
  Totals totals;
  std::vector<Record> removals;
  for (const auto& [name, copies] : std::views::reverse(catalog.names())) {
    if (!copies.exists_anywhere()) continue;
    removals.push_back({.verb = Verb::remove, .name = name, .facts = {.version = wall_clock()}});
    totals.objects += copies.newest().is_folder() ? 0 : 1;
  }
  send_each(mirrors, catalog.mirrors(), removals, observer, [](std::string_view) {});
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

void repair(Mirrors& mirrors, const Catalog& catalog, std::span<Finding> findings, Observer& observer) {
  for (Mirror* mirror : catalog.mirrors()) {
    std::map<std::string_view, Finding*> own;
    for (Finding& finding : findings) {
      if (finding.mirror != mirror) continue;
      if (finding.condition == Condition::conflict) {
        observer.error(finding.name, mirror, explain(finding.condition));
      } else {
        own[finding.name] = &finding;
      }
    }
    repair_mirror(mirrors, catalog, *mirror, own, observer);
  }
}

}  // namespace tagwire::store
