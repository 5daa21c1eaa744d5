// Walks a local tree, and leaves out what is excluded and what belongs to the kernel.
#include "apps/store/client/local_tree.hpp"

#include <linux/magic.h>
#include <sys/vfs.h>

#include <fmt/format.h>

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
      one_file_system_(options.one_file_system),
      exclusions_(options.exclude),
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
    if (exclusions_.match(inside(name))) continue;
    if (!valid_name(name)) {
      observer.error(name, nullptr, explain({Problem::bad_name}));
    } else if (fstatat(item->parent, item->leaf.c_str(), &found, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) !=
               0) {
      unreadable(name, errno);
    } else if (!S_ISDIR(found.st_mode) || (found.st_dev != top && stops_at(item->parent, item->leaf, name)) ||
               walk.enter(*item)) {
      add(name, found);
    } else {
      unreadable(name, errno);
    }
  }
}

void LocalTree::add(const std::string& name, const struct stat& found) {
  Item& item = items_.emplace_back(Item{name, tree_facts(found)});
  item.data_bytes = std::min<std::uint64_t>(item.facts.size, found.st_blocks * 512);
}

// The mount point itself is kept, as an empty folder.
bool LocalTree::stops_at(int parent, const std::string& leaf, const std::string& name) {
  if (!one_file_system_) {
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
  if (exclusions_.match(inside(name)) || std::ranges::any_of(not_entered_, [name](const std::string& folder) {
        return is_within(name, folder);
      }))
    return false;
  struct stat found{};
  return !(seek(name) &&
           fstatat(cursor_.parent(), cursor_.leaf(), &found, AT_SYMLINK_NOFOLLOW | AT_NO_AUTOMOUNT) == 0) &&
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
