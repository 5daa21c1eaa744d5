// Random commands on any subsets of three mirrors, against a ledger of who has been told and has seen what.
#include <sys/fsuid.h>

#include <bitset>
#include <fstream>
#include <set>

#include <fmt/format.h>
#include <gtest/gtest.h>

#include "apps/store/client/fetch.hpp"
#include "tests/scratch_folder.hpp"
#include "tests/seeds.hpp"
#include "tests/store/cluster.hpp"

namespace tagwire::store::model {
namespace {

using namespace std::chrono_literals;

constexpr std::size_t kMirrors = 3;
constexpr int kTrees = 5;
constexpr int kFiles = 12;
const std::vector<std::string> kNames{"t/a", "t/b", "t/d/c", "t/d"};

// In the last tree, `d` is a file.
std::map<std::string, std::string> files_of_tree(int tree) {
  std::map<std::string, std::string> files;
  for (const char* name : {"t/a", tree % 2 == 0 ? "t/b" : "t/a", tree == kTrees - 1 ? "t/d" : "t/d/c"})
    files[name] = fmt::format("{} of tree {}", name, tree);
  return files;
}

std::string contents_of_file(int file) { return fmt::format("file {}", file); }

class Errors : public Observer {
 public:
  void error(std::string_view name, const Mirror*, const std::string& problem) override {
    of[std::string(name)] = problem;
  }
  void warning(const std::string&) override {}
  void progress(std::string_view, std::uint64_t, std::optional<std::uint64_t>) override {}

  std::map<std::string, std::string> of;
};

class Texts : public Destination {
 public:
  void begin(const Wanted&, const Version&) override { text_.clear(); }
  void write(const Piece& piece, bool last) override {
    text_.append(reinterpret_cast<const char*>(piece.data.data()), piece.data.size());
    if (last) all.insert(text_);
  }
  bool take_back() override { return true; }
  void passed_over(const Wanted&, const Mirror&, Fault) override {}

  std::set<std::string> all;

 private:
  std::string text_;
};

// The ledger knows nothing of versions. It notes which puts each mirror has heard of. A command has seen all
// those of the mirrors that it has listed, and knowingly replaces them when it sends a change of their name.
class Episode {
 public:
  Episode(const fs::path& sources, const fs::path& place, std::uint64_t seed)
      : sources_(sources), random_(seed), calm_(seed % 4 == 0) {
    for (std::size_t index = 0; index < kMirrors; ++index)
      sites_.emplace_back(place / std::to_string(index), wrong_time());
  }

  // Returns how many puts had to be there.
  std::size_t run() {
    for (int commands = 4 + pick(10); commands > 0 || scheduler_.size() > 0;) {
      if (commands > 0 && (scheduler_.size() == 0 || (!calm_ && scheduler_.size() < 3 && pick(12) == 0))) {
        start_command();
        --commands;
      }
      if (!calm_ && pick(25) == 0) cause_trouble();
      scheduler_.step(random_());
    }
    for (Site& site : sites_) {
      site.kill_after(-1);
      for (const std::string& name : kNames) set_readable(site, name, true);
    }
    const std::size_t owed = check(kAll, "at the end");
    check_repair();
    return owed;
  }

  std::string story;

 private:
  using Subset = std::bitset<kMirrors>;
  using Knowledge = std::map<std::string, std::set<std::size_t>, std::less<>>;  // puts, by name
  static constexpr Subset kAll{7};

  struct Put {
    std::string name;
    std::string contents;
    Subset holders;  // that have acknowledged it, and have not been emptied since
    bool replaced = false;
  };

  struct Command {
    std::deque<LocalMirror> mirrors;
    Group group;
    Knowledge seen;
    std::map<std::string, std::size_t, std::less<>> puts;
    int calls_to_live = INT_MAX;
    Errors errors;
  };

  int pick(int count) { return static_cast<int>(random_() % count); }
  std::chrono::nanoseconds wrong_time() {
    return std::chrono::hours(pick(2) == 0 ? 1 + pick(100) : -1 - pick(100));
  }

  void connect(Command& command, Subset subset) {
    for (std::size_t index = 0; index < kMirrors; ++index) {
      if (!subset[index]) continue;
      const auto on_change = [this, &command, index](const Record& record) {
        const std::string name(record.name);
        for (const std::size_t put : command.seen[name]) {
          heard_[index][name].insert(put);
          puts_[put].replaced |= !record.has(Record::kRepair);
        }
        if (command.puts.contains(name) && record.verb == Verb::put)
          heard_[index][name].insert(command.puts[name]);
      };
      const auto on_listed = [this, &command, index] {
        for (const auto& [name, puts] : heard_[index]) command.seen[name].insert(puts.begin(), puts.end());
      };
      const auto is_killed = [&command] { return --command.calls_to_live < 0; };
      command.group.push_back(&command.mirrors.emplace_back(
          sites_[index], index, LocalMirror::Hooks{on_change, on_listed, is_killed}));
    }
  }

  void start_command() {
    const Subset subset(1 + pick(7));
    const int kind = pick(10);
    const int choice = pick(1000);
    const int calls_to_live = !calm_ && pick(6) == 0 ? pick(40) : INT_MAX;
    scheduler_.start([this, subset, kind, choice, calls_to_live, error = wrong_time(), number = ++commands_] {
      set_clock_error(error);
      Command command{.calls_to_live = calls_to_live};
      connect(command, subset);
      story += fmt::format("{} on {}: ", number, subset.to_string());
      const std::string& name = kNames[choice % (choice < 950 ? 3 : 4)];
      if (kind < 2) {
        put_one(command, name, choice / 4 % kFiles);
      } else if (kind < 6) {
        // Mostly the same tree again, which is then unchanged.
        if (choice % 3 == 0) tree_ = choice / 3 % kTrees;
        put_all(command, tree_, choice % 5 == 0);
      } else if (kind < 8) {
        remove_all(command, choice % 2 == 0 ? "t" : name);
      } else {
        repair_all(command);
      }
      story += fmt::format("{} has ended, with {} errors\n", number, command.errors.of.size());
    });
  }

  void announce(Command& command, const std::map<std::string, std::string>& files) {
    for (const auto& [name, contents] : files) {
      command.puts[name] = puts_.size();
      puts_.push_back({name, contents});
    }
  }

  // A put counts on each mirror that the command would name as having succeeded.
  void acknowledge(Command& command) {
    refused_ |= !command.errors.of.empty() || working(command.group) != command.group;
    for (const auto& [name, put] : command.puts) {
      for (const LocalMirror& mirror : command.mirrors) {
        if (mirror.failed() || command.calls_to_live < 0 || command.errors.of.contains(name) ||
            !mirror.has_same_store())
          continue;
        puts_[put].holders.set(mirror.index());
        heard_[mirror.index()][name].insert(put);
      }
    }
  }

  void put_one(Command& command, const std::string& name, int file) {
    story += fmt::format("put file {} as {}\n", file, name);
    announce(command, {{name, contents_of_file(file)}});
    const fs::path path = sources_ / std::to_string(file);
    put_file(Catalog(command.group, name, command.errors, Record::kOneObject),
             File(open(path.c_str(), O_RDONLY)), path, command.errors);
    acknowledge(command);
  }

  void put_all(Command& command, int tree, bool remove_others) {
    story += fmt::format("put -r tree {}{}\n", tree, remove_others ? " --delete" : "");
    announce(command, files_of_tree(tree));
    put_tree(Catalog(command.group, "t", command.errors), sources_ / fmt::format("tree{}/t", tree),
             {.remove_others = remove_others}, command.errors);
    acknowledge(command);
  }

  void remove_all(Command& command, const std::string& prefix) {
    story += fmt::format("rm -r {}\n", prefix);
    const Catalog catalog(command.group, prefix, command.errors);
    remove(catalog, existing(catalog), command.errors);
  }

  // A repair that reports no problem but conflicts of versions has given each of its mirrors every put.
  void repair_all(Command& command) {
    story += "repair\n";
    const std::vector<Put> before = puts_;
    const Catalog catalog(command.group, "", command.errors, Record::kCheck);
    std::vector<Finding> findings = compare(catalog);
    repair(catalog, findings, command.errors);
    Subset done;
    for (const LocalMirror& mirror : command.mirrors)
      done[mirror.index()] = !mirror.failed() && mirror.has_same_store();
    if (done.count() < command.mirrors.size()) return;
    for (std::size_t put = 0; put < before.size(); ++put) {
      const std::string& name = before[put].name;
      const Copies* const copies = catalog.find(name);
      const auto is_left = [&](const Finding& each) {
        return each.name == name && !each.repaired && each.condition != Condition::conflict;
      };
      if ((before[put].holders & done).any() && !command.errors.of.contains(name) &&
          (copies == nullptr || copies->conflict() <= Copies::Conflict::versions) &&
          std::ranges::none_of(findings, is_left) && troubles_ == 0)
        puts_[put].holders |= done;
    }
  }

  static void set_readable(const Site& site, const std::string& name, bool readable) {
    if (fs::is_regular_file(site.path() / name))
      fs::permissions(site.path() / name, fs::perms(readable ? 0644 : 0));
  }

  void cause_trouble() {
    const std::size_t index = pick(kMirrors);
    Site& site = sites_[index];
    const int kind = pick(10);
    story += fmt::format("trouble {} on mirror {}\n", kind, index);
    if (kind < 3) return site.kill_after(pick(12));
    if (kind < 5) return site.kill(/*like_cp=*/kind == 4);
    if (kind < 9) {
      ++troubles_;
      return set_readable(site, kNames[pick(3)], kind == 8);
    }
    site.empty();
    heard_[index].clear();
    for (Put& put : puts_) put.holders.reset(index);
  }

  std::set<std::string> fetch_all(const Catalog& catalog, const std::string& name) {
    const Copies* const copies = catalog.find(name);
    std::vector<Wanted> wanted;
    for (const Copies::Side& side : copies != nullptr ? copies->sides() : std::vector<Copies::Side>()) {
      if (!side[0]->facts.is_folder())
        wanted.push_back({name, side[0], copies->sources(*side[0], catalog.mirrors()), true});
    }
    Texts texts;
    fetch(wanted, texts);
    return texts.all;
  }

  // Where nothing has gone wrong or overlapped, the ledger is exact, so nothing else may be there.
  std::size_t check(Subset subset, const std::string& when) {
    Command command;
    connect(command, subset);
    const Catalog catalog(command.group, "", command.errors);
    std::size_t owed = 0;
    for (const std::string& name : kNames) {
      const std::set<std::string> found = fetch_all(catalog, name);
      std::set<std::string> possible;
      for (const Put& put : puts_) {
        if (put.name != name || put.replaced) continue;
        possible.insert(put.contents);
        if ((put.holders & subset).none()) continue;
        ++owed;
        EXPECT_TRUE(found.contains(put.contents))
            << "'" << put.contents << "' is lost from " << name << ' ' << when;
      }
      if (calm_ && !refused_ && subset == kAll) {
        EXPECT_TRUE(std::ranges::includes(possible, found))
            << "what was replaced is back in " << name << ' ' << when;
      }
    }
    return owed;
  }

  void check_repair() {
    troubles_ = 0;
    Command repair;
    connect(repair, kAll);
    repair_all(repair);
    EXPECT_EQ(repair.errors.of, decltype(repair.errors.of)());
    for (const Subset subset : {kAll, Subset(1), Subset(2), Subset(4)})
      check(subset, "after a repair, on " + subset.to_string());

    Command command;
    connect(command, kAll);
    const Catalog repaired(command.group, "", command.errors, Record::kCheck);
    for (const Finding& finding : compare(repaired))
      EXPECT_EQ(name_of(finding.condition), "conflict") << finding.name;
    put_all(command, pick(kTrees), /*remove_others=*/true);
    const Catalog catalog(command.group, "", command.errors, Record::kCheck);
    EXPECT_EQ(command.errors.of, decltype(command.errors.of)());
    EXPECT_EQ(compare(catalog).size(), 0) << "a put has not ended every conflict";
    EXPECT_FALSE(catalog.unfinished_tree());
  }

  fs::path sources_;
  std::mt19937_64 random_;
  bool calm_;
  bool refused_ = false;  // a put has been, somewhere
  std::deque<Site> sites_;
  std::vector<Put> puts_;
  std::array<Knowledge, kMirrors> heard_;
  int tree_ = 0;
  int commands_ = 0;
  int troubles_ = 0;  // with unreadable files
  Scheduler scheduler_;
};

// Root could read a file that nobody may.
TEST(StoreModel, EveryAcknowledgedPutThatWasNotKnowinglyReplacedCanBeFetched) {
  const uid_t user = setfsuid(geteuid() == 0 ? 65534 : geteuid());
  const ScratchFolder top("/dev/shm");
  const fs::path sources = top / "sources";
  const auto write = [](const fs::path& path, const std::string& contents) {
    fs::create_directories(path.parent_path());
    std::ofstream(path) << contents;
  };
  for (int file = 0; file < kFiles; ++file) write(sources / std::to_string(file), contents_of_file(file));
  for (int tree = 0; tree < kTrees; ++tree) {
    for (const auto& [name, contents] : files_of_tree(tree))
      write(sources / fmt::format("tree{}", tree) / name, contents);
  }
  const fs::path place = top / "episode";
  setenv("XDG_STATE_HOME", place.c_str(), 1);

  std::size_t owed = 0;
  std::size_t episodes = 0;
  const std::uint64_t first = setting("TAGWIRE_SEED", 1);
  const std::uint64_t count = std::getenv("TAGWIRE_SEED") != nullptr ? 1 : setting("TAGWIRE_SEEDS", 1000);
  for (std::uint64_t seed = first; seed < first + count; ++seed) {
    fs::create_directory(place);
    {
      Episode episode(sources, place, seed);
      owed += episode.run();
      ++episodes;
      EXPECT_FALSE(HasFailure()) << "TAGWIRE_SEED=" << seed
                                 << " replays this, where mirror 0 is the last bit:\n"
                                 << episode.story;
    }
    fs::remove_all(place);
    if (HasFailure()) break;
  }
  std::cout << episodes << " episodes, which owed " << owed << " puts\n";
  EXPECT_GE(owed + 1, episodes);
  unsetenv("XDG_STATE_HOME");
  setfsuid(user);
}

}  // namespace
}  // namespace tagwire::store::model
