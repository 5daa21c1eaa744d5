// Walks a local tree, and leaves out what is excluded and what belongs to the kernel.
#include "apps/store/client/local_tree.hpp"

#include <fnmatch.h>
#include <linux/magic.h>
#include <sys/vfs.h>

#include <fmt/format.h>

#include "apps/service/records.hpp"
#include "apps/store/walk.hpp"

namespace tagwire::store {
namespace {

// Their files are views of the running kernel. The last four numbers are those of configfs, fusectl, mqueue
// and rpc_pipefs, which its headers lack.
constexpr auto kKernelFileSystems = std::to_array<std::int64_t>(
    {PROC_SUPER_MAGIC, SYSFS_MAGIC, DEVPTS_SUPER_MAGIC, CGROUP_SUPER_MAGIC, CGROUP2_SUPER_MAGIC,
     DEBUGFS_MAGIC, TRACEFS_MAGIC, SECURITYFS_MAGIC, SELINUX_MAGIC, BPF_FS_MAGIC, PSTOREFS_MAGIC,
     EFIVARFS_MAGIC, BINFMTFS_MAGIC, HUGETLBFS_MAGIC, NSFS_MAGIC, 0x62656570, 0x65735543, 0x19800202,
     0x67596969});

File open_root(const std::string& folder) {
  File root(open(folder.c_str(), kFolderFlags & ~O_NOFOLLOW));
  if (!root) {
    throw Error(Error::Kind::system, fmt::format("cannot read {} ({}); give a folder, or leave out -r",
                                                 folder, service::error_text()));
  }
  return root;
}

}  // namespace

LocalTree::LocalTree(const std::string& folder, const std::string& prefix, const TreeOptions& options,
                     Observer& observer)
    : folder_(folder),
      prefix_(prefix),
      options_(options),
      matched_(options.exclude.size()),
      observer_(observer),
      root_(open_root(folder)),
      cursor_(root_) {
  Walk walk;
  struct stat found{};
  if (fstat(root_.get(), &found) != 0 || !walk.enter(root_.get(), ".", prefix))
    throw Error(Error::Kind::system,
                fmt::format("cannot read {} ({}); check it", folder, service::error_text()));
  if (!prefix.empty()) add(prefix, found);
  const dev_t top = found.st_dev;
  while (const std::optional<Walk::Item> item = walk.next()) {
    const std::string& name = item->name;
    if (is_excluded(name)) continue;
    if (!valid_name(name)) {
      observer.error(name, nullptr, explain({Problem::bad_name}));
    } else if (fstatat(item->parent, item->leaf.c_str(), &found, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) ==
                   0 &&
               (!S_ISDIR(found.st_mode) ||
                (found.st_dev != top && stops_at(item->parent, item->leaf, name)) ||
                is_a_mirror(item->parent, item->leaf, name) || walk.enter(*item))) {
      add(name, found);
    } else {
      unreadable(name, errno);
    }
  }
  std::ranges::sort(items_, {}, &Item::name);
  for (std::size_t index = 0; index < matched_.size(); ++index) {
    if (!matched_[index] && options.exclude[index].find('/') < options.exclude[index].size() - 1)
      observer.warning(
          fmt::format("--exclude {} matches nothing; a path in it starts at {}, as /inner/part does",
                      options.exclude[index], folder));
  }
}

const LocalTree::Item* LocalTree::find(std::string_view name) const {
  const auto found = std::ranges::lower_bound(items_, name, {},
                                              [](const Item& item) { return std::string_view(item.name); });
  return found != items_.end() && found->name == name ? &*found : nullptr;
}

bool LocalTree::has_folder(std::string_view name) const {
  const Item* const item = find(name);
  return item != nullptr && item->facts.is_folder() && std::ranges::count(not_entered_, name) == 0;
}

// The folders on the way count too.
bool LocalTree::is_excluded(std::string_view name) {
  for (std::size_t index = 0; index < matched_.size(); ++index) {
    std::string pattern = options_.exclude[index];
    while (pattern.ends_with('/')) pattern.pop_back();
    const bool anchored = pattern.starts_with('/') || pattern.starts_with("./");
    if (anchored) pattern.erase(0, pattern.find('/') + 1);
    const std::string path(inside(name));
    for (std::size_t start = 0; start < path.size();
         start = anchored ? path.size() : std::min(path.find('/', start), path.size()) + 1) {
      if (fnmatch(pattern.c_str(), &path[start], FNM_PATHNAME | FNM_LEADING_DIR) == 0)
        return matched_[index] = true;
    }
  }
  return false;
}

// Each put would otherwise store the one before.
bool LocalTree::is_a_mirror(int parent, const std::string& leaf, const std::string& name) {
  const std::string identity = fmt::format("{}/{}/identity", leaf, kOwnFolder);
  struct stat found{};
  if (fstatat(parent, identity.c_str(), &found, 0) != 0 || !S_ISREG(found.st_mode) ||
      std::ranges::count(options_.stores, service::read_identity(path_of(parent) + '/' + identity)) == 0)
    return false;
  observer_.warning(fmt::format("left out what is in {}, which is the store itself", path_to(name)));
  not_entered_.push_back(name);
  return true;
}

void LocalTree::add(const std::string& name, const struct stat& found) {
  Item& item = items_.emplace_back(Item{name, tree_facts(found)});
  item.data_bytes = std::min<std::uint64_t>(item.facts.size, found.st_blocks * 512);
}

// The mount point itself is kept, as an empty folder.
bool LocalTree::stops_at(int parent, const std::string& leaf, const std::string& name) {
  if (!options_.one_file_system) {
    struct statfs system{};
    if (fstatfs(File(openat(parent, leaf.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC)).get(), &system) != 0 ||
        std::ranges::count(kKernelFileSystems, system.f_type) == 0)
      return false;
    observer_.warning(
        fmt::format("left out what is in {}, which is a file system of the kernel's", path_to(name)));
  }
  not_entered_.push_back(name);
  return true;
}

std::string_view LocalTree::inside(std::string_view name) const {
  return name == prefix_ ? "." : name.substr(prefix_.empty() ? 0 : prefix_.size() + 1);
}

std::string LocalTree::path_to(std::string_view name) const {
  return name == prefix_ ? folder_
                         : fmt::format("{}{}{}", folder_, folder_.ends_with('/') ? "" : "/", inside(name));
}

bool LocalTree::seek(std::string_view name) { return cursor_.seek(inside(name), /*create=*/false); }

bool LocalTree::lacks(std::string_view name) {
  if (is_excluded(name) || std::ranges::any_of(not_entered_, [name](const std::string& folder) {
        return is_within(name, folder);
      }))
    return false;
  struct stat found{};
  return (!seek(name) ||
          fstatat(cursor_.parent(), cursor_.leaf(), &found, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) != 0) &&
         (errno == ENOENT || errno == ENOTDIR || errno == ELOOP);
}

void LocalTree::unreadable(std::string_view name, int error) {
  if (error != ENOENT) return unreadable(name, service::error_text(error) + "; check it");
  observer_.warning(fmt::format("left out {}, which has gone meanwhile", path_to(name)));
}

void LocalTree::unreadable(std::string_view name, const std::string& cause) {
  observer_.error(name, nullptr, fmt::format("cannot read {}: {}", path_to(name), cause));
}

}  // namespace tagwire::store
