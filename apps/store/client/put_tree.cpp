// Walks a local tree, and puts what the mirrors do not have yet.
#include <algorithm>
#include <filesystem>
#include <set>

#include "apps/store/client/trees.hpp"
#include "apps/store/path_cursor.hpp"

namespace tagwire::store {
namespace {

namespace fs = std::filesystem;

struct LocalFile {
  std::string path;
  std::string name;
  Facts facts;
  bool failed = false;
};

class TreePut {
 public:
  TreePut(Mirrors& mirrors, const File& root, const std::string& prefix, Observer& observer)
      : mirrors_(mirrors),
        observer_(observer),
        catalog_(mirrors, prefix),
        cursor_(root),
        prefix_length_(prefix.empty() ? 0 : prefix.size() + 1) {}

  // A folder comes before what is in it.
  void walk(const std::string& path, const std::string& name, const struct stat& found) {
    if (!name.empty() && !valid_name(name))
      return observer_.error(name, nullptr, explain({Problem::bad_name}));
    const Facts facts = Facts::of(found);
    if (!facts.is_object_or_folder())
      return observer_.warning("left out " + path + ", which is not a file, a folder or a symbolic link");
    if (!name.empty()) consider({path, name, facts});
    if (!facts.is_folder()) return;
    std::set<std::string> parts;
    std::error_code error;
    for (fs::directory_iterator entry(path, error); !error && entry != fs::directory_iterator();
         entry.increment(error))
      parts.insert(entry->path().filename());
    if (error) unreadable(path, name, error.value());
    for (const std::string& part : parts) {
      const std::string inner_path = std::string(path).append("/").append(part);
      const std::string inner_name = name.empty() ? part : std::string(name).append("/").append(part);
      struct stat inner{};
      lstat(inner_path.c_str(), &inner) == 0 ? walk(inner_path, inner_name, inner)
                                             : unreadable(inner_path, inner_name);
    }
  }

  Totals send_all() {
    for (auto& needed : needed_) {
      in_batches(
          needed.second, [](const LocalFile& file) { return file.facts.size; },
          [&](std::span<LocalFile> files) { send_batch(needed.first, files); });
    }
    // What was skipped may be from a put that was cut short before its last flush.
    if (!has_skipped_) return totals_;
    mirrors_.run(mirrors_.working(), {[](const Mirrors::Send& send) { send({.verb = Verb::flush}); },
                                      [](Mirror& mirror, const Record& record) {
                                        if (record.fault)
                                          mirror.channel.fail({.problem = explain(record.fault)});
                                      }});
    return totals_;
  }

 private:
  void unreadable(const std::string& path, std::string_view name, int error = errno) {
    observer_.error(name, nullptr, "cannot read " + path + " (" + service::error_text(error) + "); check it");
  }

  // A copy is taken to be unchanged if it has the same size, time and mode.
  void consider(LocalFile file) {
    const Copies* const known = catalog_.find(file.name);
    Group group;
    for (Mirror* mirror : catalog_.mirrors()) {
      const std::optional<Facts> copy = known != nullptr ? known->on(*mirror) : std::nullopt;
      if (!copy || !copy->has(Facts::kStamped) || !copy->looks_like(file.facts)) group.push_back(mirror);
    }
    has_skipped_ |= group.size() < catalog_.mirrors().size();
    if (group.empty()) {
      totals_.unchanged += file.facts.is_folder() ? 0 : 1;
      return;
    }
    total_bytes_ += file.facts.size;
    needed_[group].push_back(std::move(file));
  }

  void send_batch(const Group& group, std::span<LocalFile> files) {
    const auto produce = [&](const Mirrors::Send& send) {
      for (LocalFile& file : files) send_file(send, file);
    };
    const auto consume = [&](Mirror& mirror, const Record& record) {
      if (!record.fault || record.fault.problem == Problem::withdrawn) return;
      if (const auto file = std::ranges::find(files, record.name, &LocalFile::name); file != files.end())
        file->failed = true;
      observer_.error(record.name, &mirror, explain(record.fault));
    };
    mirrors_.run(group, {produce, consume});
    if (std::ranges::any_of(group, &Mirror::failed)) return;
    for (const LocalFile& file : files) {
      totals_.objects += file.failed || file.facts.is_folder() ? 0 : 1;
      totals_.bytes += file.failed ? 0 : file.facts.size;
    }
  }

  // The facts that go are those from before the read, so a file that changes meanwhile is sent again the next
  // time.
  void send_file(const Mirrors::Send& send, LocalFile& file) {
    // A folder may have become a link since the walk, and the cursor does not follow that.
    const bool reached = !file.facts.is_folder() &&
                         cursor_.seek(std::string_view(file.name).substr(prefix_length_), /*create=*/false);
    File opened;
    if (S_ISREG(file.facts.mode)) {
      if (reached) opened = File(openat(cursor_.parent(), cursor_.leaf(), kFileFlags));
      struct stat now{};
      errno = opened ? ESTALE : errno;  // for something else that has taken its place
      if (!opened || fstat(opened.get(), &now) != 0 || !S_ISREG(now.st_mode)) {
        unreadable(file.path, file.name);
        file.failed = true;
        return;
      }
      file.facts = Facts::of(now);
    }
    file.facts.version = catalog_.next_version(file.name);
    file.failed |=
        !sender_.put(send, {.name = file.name, .facts = file.facts}, [&](std::span<std::byte> buffer) {
          std::optional<std::size_t> count = 0;
          if (opened) count = opened.read(buffer);
          if (file.facts.is_link()) {
            const ssize_t length = reached ? readlinkat(cursor_.parent(), cursor_.leaf(),
                                                        reinterpret_cast<char*>(buffer.data()), buffer.size())
                                           : -1;
            count = length >= 0 ? std::optional<std::size_t>(length) : std::nullopt;
          }
          if (!count) unreadable(file.path, file.name);
          observer_.progress(bytes_read_ += count.value_or(0), total_bytes_);
          return count;
        });
  }

  Mirrors& mirrors_;
  Observer& observer_;
  Catalog catalog_;
  PathCursor cursor_;
  std::size_t prefix_length_;  // with its slash
  bool has_skipped_ = false;
  std::map<Group, std::vector<LocalFile>> needed_;  // by the mirrors that need them
  ObjectSender sender_;
  Totals totals_;
  std::uint64_t total_bytes_ = 0;
  std::uint64_t bytes_read_ = 0;
};

}  // namespace

Totals put_tree(Mirrors& mirrors, const std::string& folder, const std::string& prefix, Observer& observer) {
  struct stat found{};
  const File root(open(folder.c_str(), kFolderFlags & ~O_NOFOLLOW));
  if (!root || fstat(root.get(), &found) != 0) {
    throw Error(Error::Kind::system,
                "cannot read " + folder + " (" + service::error_text() + "); give a folder, or leave out -r");
  }
  TreePut put(mirrors, root, prefix, observer);
  if (mirrors.working().empty()) return {};
  put.walk(folder, prefix, found);
  return put.send_all();
}

}  // namespace tagwire::store
