// Puts a local tree: the bytes where a mirror lacks them, and a new version of every name.
#include <set>

#include <fmt/format.h>

#include "apps/store/client/input.hpp"
#include "apps/store/client/local_tree.hpp"

namespace tagwire::store {
namespace {

// Attributes are read only as a batch is sent, so one that has gathered this many ends early.
constexpr std::size_t kMostAttributeBytes = 16 << 20;

// Passes everything on, and remembers whether there has been an error.
class Witness : public Observer {
 public:
  explicit Witness(Observer& observer) : observer_(observer) {}

  [[nodiscard]] bool saw_error() const { return saw_error_; }
  void error(std::string_view name, const Mirror* mirror, const std::string& problem) override {
    saw_error_ = true;
    observer_.error(name, mirror, problem);
  }
  void warning(const std::string& text) override { observer_.warning(text); }
  void progress(std::string_view work, std::uint64_t bytes, std::optional<std::uint64_t> total) override {
    observer_.progress(work, bytes, total);
  }

 private:
  Observer& observer_;
  bool saw_error_ = false;
};

// A file that has not changed is put again all the same, without its bytes. Otherwise a removal or an older
// put on another mirror could later win over it.
class TreePut {
 public:
  TreePut(const Catalog& catalog, const std::string& folder, const TreeOptions& options, Observer& observer)
      : catalog_(catalog),
        options_(options),
        observer_(observer),
        tree_(folder, catalog.prefix(), options, observer_),
        author_(catalog) {}

  Totals run() {
    const std::string flag = flag_of(catalog_.prefix());
    if (options_.remove_others) refuse_to_empty_the_tree();
    const Version unfinished = author_.version_of({.mode = S_IFDIR});
    History replaced = catalog_.all_seen(flag);
    set_flags({Verb::put, 0, flag, Record::About{unfinished, replaced}}, /*finished=*/true);

    clear_the_way();
    send_all();
    if (options_.remove_others) remove_others();
    if (observer_.saw_error()) return totals_;

    replaced.add_id_of(unfinished);
    const Version finished =
        author_.version_of({.mode = S_IFDIR, .origin = unfinished.id}, Version::kFinished);
    set_flags({Verb::put, 0, flag, Record::About{finished, replaced}}, /*finished=*/false);
    return totals_;
  }

 private:
  struct Task {
    const LocalTree::Item* item = nullptr;
    int readings = 0;  // that have come to nothing
    std::unique_ptr<Author::Put> put;
    enum class Result : std::uint8_t { unchanged, sent, again, put_off, failed } result{};
  };
  using Result = Task::Result;

  // As when the disk that was to be backed up has not mounted.
  void refuse_to_empty_the_tree() const {
    const auto is_inside = [this](const auto& name) { return name != catalog_.prefix() && !is_flag(name); };
    if (std::ranges::none_of(tree_.items(), is_inside, &LocalTree::Item::name) &&
        std::ranges::any_of(existing(catalog_), is_inside))
      throw Error(Error::Kind::system,
                  "the folder is empty, so --delete would remove the whole tree; check that its disk is "
                  "mounted, or use `rm -r`");
  }

  // Trees that were put by themselves become part of this one, if it has them too. Their flags go when that
  // cannot hide anything: those that are `finished` at the start, and the others at the end.
  void set_flags(const Record& own, bool finished) {
    std::vector<Record> records{own};
    for (const auto& [name, inner] : catalog_.flags()) {
      const std::string_view prefix = prefix_of_flag(name);
      if (name != own.name && catalog_.is_finished(prefix) == finished && tree_.has_folder(prefix))
        records.push_back(catalog_.removal_of(name));
    }
    in_batches(records, &Record::weight, [this](std::span<const Record> part) {
      store::run(catalog_.mirrors(), {[part](Sender& sender) {
                                        for (const Record& record : part) sender.send(record);
                                      },
                                      [](Mirror& mirror, const Record& answer) {
                                        if (answer.fault) mirror.fail(explain(answer.fault));
                                      }});
    });
  }

  // Whether the name is in, or on the way to, a tree that was put by itself and that this one lacks.
  [[nodiscard]] bool touches_another_tree(std::string_view name) const {
    return std::ranges::any_of(
        other_trees_, [name](std::string_view top) { return is_within(name, top) || is_within(top, name); });
  }

  // A file that has become a folder goes first, and so does what was in a folder that has become a file.
  void clear_the_way() {
    for (const auto& [name, flag] : catalog_.flags()) {
      const std::string top(prefix_of_flag(name));
      const Copies* const folder = catalog_.find(top);
      if (top != catalog_.prefix() && flag.chosen() != nullptr && folder != nullptr &&
          folder->chosen() != nullptr && !tree_.has_folder(top))
        other_trees_.push_back(prefix_of_flag(name));
    }
    for (const LocalTree::Item& item : tree_.items()) {
      const Copies* const old = catalog_.find(item.name);
      if (item.facts.is_folder()) {
        if (old != nullptr && old->has_any_file()) cleared_.push_back(item.name);
        continue;
      }
      const std::size_t before = cleared_.size();
      for (const auto& [name, copies] : catalog_.below(item.name)) {
        if (copies.exists_anywhere()) cleared_.push_back(name);
      }
      const bool is_own = options_.remove_others || (old != nullptr && old->exists_anywhere());
      if (cleared_.size() == before || (is_own && !touches_another_tree(item.name))) continue;
      cleared_.resize(before);
      blocked_.insert(item.name);
      observer_.error(
          item.name, nullptr,
          "the store has a folder there that is no part of this tree; check the prefix, or `rm -r` that");
    }
    std::ranges::sort(cleared_);
    remove_all(cleared_);
  }

  void remove_others() {
    std::vector<std::string_view> names = existing(catalog_);
    std::erase_if(names, [&](std::string_view name) {
      return is_flag(name) || std::ranges::binary_search(cleared_, name) || tree_.find(name) != nullptr ||
             !tree_.lacks(name) || touches_another_tree(name) ||
             std::ranges::any_of(blocked_, [name](std::string_view top) { return is_within(name, top); });
    });
    remove_all(names);
    for (const std::string_view top : other_trees_) {
      if (tree_.lacks(top))
        observer_.warning(
            fmt::format("--delete has left '{}', which is a tree of its own; `rm -r` removes it", top));
    }
  }

  void remove_all(const std::vector<std::string_view>& names) {
    remove(catalog_, names, observer_);
    totals_.removed += count_objects(catalog_, names);
  }

  // A copy is unchanged if it came from the same inode, whose change time has not moved.
  [[nodiscard]] const Version* unchanged_copy(const Task& task, const Mirror& mirror) const {
    const Copies* const copies = catalog_.find(task.item->name);
    const Facts& facts = task.item->facts;
    if (copies == nullptr || facts.origin == 0 || task.readings > 0) return nullptr;
    const auto found = std::ranges::find_if(copies->on(mirror), [&](const Version& copy) {
      return copy.is_sound() && copy.facts.origin == facts.origin && copy.facts.size == facts.size &&
             copy.facts.modified == facts.modified && copy.facts.mode == facts.mode;
    });
    return found != copies->on(mirror).end() ? &*found : nullptr;
  }

  [[nodiscard]] std::uint64_t bytes_to_send(const Task& task) const {
    const auto has_it = [&](const Mirror* mirror) { return unchanged_copy(task, *mirror) != nullptr; };
    return std::ranges::all_of(catalog_.mirrors(), has_it) ? 0 : task.item->data_bytes;
  }

  void send_all() {
    std::vector<Task> tasks;
    for (const LocalTree::Item& item : tree_.items()) {
      if (!blocked_.contains(item.name)) total_bytes_ += bytes_to_send(tasks.emplace_back(Task{&item}));
    }
    while (!tasks.empty() && !working(catalog_.mirrors()).empty()) {
      in_batches(
          tasks, [this](const Task& task) { return bytes_to_send(task); },
          [this](std::span<Task> part) { send_batch(part); });
      std::erase_if(tasks, [](const Task& task) {
        return task.result != Result::again && task.result != Result::put_off;
      });
    }
  }

  void send_batch(std::span<Task> tasks) {
    std::map<std::string_view, Task*> by_name;
    for (Task& task : tasks) {
      task.result = Result::unchanged;
      by_name[task.item->name] = &task;
    }
    const auto produce = [&](Sender& sender) {
      std::size_t attribute_bytes = 0;
      for (Task& task : tasks) {
        if (task.result == Result::unchanged && attribute_bytes > kMostAttributeBytes)
          task.result = Result::put_off;
        if (task.result != Result::unchanged && task.result != Result::sent) continue;
        send(sender, task);
        if (const std::optional<Version>& sent = task.put->sent)
          attribute_bytes += sent->facts.acl.size() + sent->facts.attributes.size();
      }
    };
    const auto consume = [&](Mirror& mirror, const Record& answer) {
      Task& task = *by_name.at(answer.name);
      if (!answer.fault || answer.fault.problem == Problem::withdrawn) return;
      if (answer.fault.problem == Problem::changed) return read_again(task);
      task.result = Result::failed;
      observer_.error(answer.name, &mirror, explain(answer.fault));
    };
    store::run(catalog_.mirrors(), {produce, consume});
    const bool everywhere = std::ranges::none_of(catalog_.mirrors(), &Mirror::failed);
    for (Task& task : tasks) {
      const bool counts = everywhere && !task.item->facts.is_folder();
      totals_.unchanged += counts && task.result == Result::unchanged ? 1 : 0;
      totals_.objects += counts && task.result == Result::sent ? 1 : 0;
      totals_.bytes += counts && task.result == Result::sent ? task.put->sent->facts.size : 0;
      if (task.result != Result::again) task.put.reset();
    }
  }

  void read_again(Task& task) {
    if (task.result == Result::again || task.result == Result::failed) return;
    task.result = ++task.readings < FileInput::kMostReadings ? Result::again : Result::failed;
    if (task.result == Result::failed) tree_.unreadable(task.item->name, kKeepsChanging);
  }

  void send(Sender& sender, Task& task) {
    const std::string& name = task.item->name;
    if (!task.put) task.put = std::make_unique<Author::Put>(Author::Put{name, catalog_.all_seen(name)});
    Group keeping;
    Group lacking;
    Facts facts;
    for (Mirror* mirror : sender.group()) {
      const Version* const copy = unchanged_copy(task, *mirror);
      (copy != nullptr ? keeping : lacking).push_back(mirror);
      if (copy != nullptr) facts = copy->facts;
    }
    facts.link = task.item->facts.link;
    if (!lacking.empty()) {
      task.result = Result::sent;
      if (!read_and_send(sender, lacking, task)) return;
      facts = task.put->sent->facts;
    }
    if (!keeping.empty()) author_.send_without_bytes(sender, keeping, *task.put, facts);
  }

  // Returns whether it has gone whole. Only a plain file or a folder is ever opened.
  bool read_and_send(Sender& sender, const Group& group, Task& task) try {
    const std::string& name = task.item->name;
    const mode_t kind = task.item->facts.mode & S_IFMT;
    const PathCursor& cursor = tree_.cursor();
    const bool opens = kind == S_IFREG || kind == S_IFDIR;
    const bool reached = tree_.seek(name);
    const File file(reached && opens ? openat(cursor.parent(), cursor.leaf(), kFileFlags | O_NOCTTY) : -1);
    struct stat found{};
    if (!reached || (opens ? !file || fstat(file.get(), &found) != 0
                           : fstatat(cursor.parent(), cursor.leaf(), &found, AT_SYMLINK_NOFOLLOW) != 0))
      return give_up(task, errno);
    if ((found.st_mode & S_IFMT) != kind) return give_up(task, ESTALE);
    const Facts facts = reader_.read(cursor.path(), file, found);
    if (kind == S_IFDIR) {
      author_.send_without_bytes(sender, group, *task.put, facts);
      return true;
    }
    if (kind != S_IFREG) {
      return author_.send(sender, group, *task.put, facts, {[this](std::span<std::byte>, bool& last) {
                            last = true;
                            return Piece{0, std::as_bytes(std::span(reader_.target()))};
                          }});
    }
    FileInput input(file, found);
    const auto count = [this](std::size_t bytes) {
      observer_.progress("sent", bytes_sent_ += bytes, total_bytes_);
    };
    if (author_.send(sender, group, *task.put, facts, input.source(count))) return true;
    if (input.error() != 0) return give_up(task, input.error());
    // If nobody took it, the others get it in the next round.
    input.changed() ? read_again(task) : void(task.result = Result::put_off);
    return false;
  } catch (const Error& error) {
    task.result = Result::failed;
    tree_.unreadable(task.item->name, std::string(error.what()) + "; check it");
    return false;
  }

  bool give_up(Task& task, int error) {
    task.result = Result::failed;
    tree_.unreadable(task.item->name, error);
    return false;
  }

  const Catalog& catalog_;
  const TreeOptions& options_;
  Witness observer_;
  LocalTree tree_;
  Author author_;
  FactReader reader_;
  std::vector<std::string_view> other_trees_;
  std::vector<std::string_view> cleared_;
  std::set<std::string_view> blocked_;
  Totals totals_;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t bytes_sent_ = 0;
};

}  // namespace

Totals put_tree(const Catalog& catalog, const std::string& folder, const TreeOptions& options,
                Observer& observer) {
  return TreePut(catalog, folder, options, observer).run();
}

}  // namespace tagwire::store
