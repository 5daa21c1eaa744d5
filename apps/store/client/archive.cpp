// Turns libarchive's entries into facts and back, and closes a file that could not be given its owners or
// ACL.
#include "apps/store/client/archive.hpp"

#include <archive.h>
#include <archive_entry.h>
#include <sys/xattr.h>

#include <tagwire/status.hpp>

#include "apps/service/fault.hpp"
#include "apps/store/checksum.hpp"

namespace tagwire::store {
namespace {

using ArchiveEntry = std::unique_ptr<archive_entry, void (*)(archive_entry*)>;

constexpr const char* kAcl = "system.posix_acl_access";
constexpr const char* kDefaultAcl = "system.posix_acl_default";

// `Facts::attributes` is a list of these in the order of their names, or is empty. It is a stored format.
struct Attribute {
  std::string name;
  std::string value;

  static void fields(auto& self, auto& code) { code(self.name, self.value); }
};

std::vector<Attribute> attributes_of(const Facts& facts) {
  std::vector<Attribute> attributes;
  if (!facts.attributes.empty() && !decode(facts.attributes, attributes))
    throw Error(Error::Kind::system, "the server gave attributes that make no sense");
  return attributes;
}

bool needs_care(const Facts& facts) {
  return facts.is_folder() || !facts.acl.empty() ||
         (facts.owner == Facts::kUnknown && facts.group != Facts::kUnknown);
}

ArchiveEntry entry_for(const std::string& path) {
  ArchiveEntry entry(archive_entry_new(), archive_entry_free);
  if (!entry) throw std::bad_alloc();
  archive_entry_copy_pathname(entry.get(), path.c_str());
  return entry;
}

// libarchive's own text has the path, which is one below /proc here.
Error error_of(const Archive& archive) {
  const int number = archive_errno(archive.get());
  const char* const text = archive_error_string(archive.get());
  return {Error::Kind::system, number > 0 || text == nullptr ? service::error_text(number) : text};
}

std::string acl_of(const std::string& path, const File& file, const char* name) {
  const auto get = [&](std::string& value) {
    return file ? fgetxattr(file.get(), name, value.data(), value.size())
                : lgetxattr(path.c_str(), name, value.data(), value.size());
  };
  std::string value;
  ssize_t size = get(value);
  if (size > 0) {
    value.resize(size);
    size = get(value);
  }
  if (size < 0 && errno != ENODATA && errno != ENOTSUP)
    throw Error(Error::Kind::system, service::error_text());
  return value.substr(0, std::max<ssize_t>(size, 0));
}

}  // namespace

// On a file system with whole seconds, a file that has just changed could change again and look the same.
Facts tree_facts(const struct stat& file) {
  Facts facts = Facts::of(file);
  facts.owner = file.st_uid;
  facts.group = file.st_gid;
  if (S_ISCHR(file.st_mode) || S_ISBLK(file.st_mode)) facts.device = file.st_rdev;
  if (!facts.is_folder() && file.st_nlink > 1) facts.link = hash_of(file.st_dev, file.st_ino);
  if (file.st_ctim.tv_nsec != 0 || std::abs(time(nullptr) - file.st_ctim.tv_sec) > 2)
    facts.origin = origin_of(file);
  return facts;
}

FactReader::FactReader() : reader_(archive_read_disk_new(), archive_read_free) {
  if (!reader_) throw std::bad_alloc();
  archive_read_disk_set_symlink_physical(reader_.get());
  archive_read_disk_set_behavior(
      reader_.get(), ARCHIVE_READDISK_NO_FFLAGS | ARCHIVE_READDISK_NO_SPARSE | ARCHIVE_READDISK_NO_ACL);
}

Facts FactReader::read(const std::string& path, const File& file, const struct stat& found) {
  const ArchiveEntry entry = entry_for(path);
  if (archive_read_disk_entry_from_file(reader_.get(), entry.get(), file.get(), &found) != ARCHIVE_OK)
    throw error_of(reader_);
  const char* const target = archive_entry_symlink(entry.get());
  target_ = target != nullptr ? target : "";

  Facts facts = tree_facts(found);
  facts.acl = acl_of(path, file, kAcl);
  std::vector<Attribute> attributes;
  if (std::string acl = facts.is_folder() ? acl_of(path, file, kDefaultAcl) : ""; !acl.empty())
    attributes.push_back({kDefaultAcl, std::move(acl)});
  const char* name = nullptr;
  const void* value = nullptr;
  std::size_t size = 0;
  archive_entry_xattr_reset(entry.get());
  while (archive_entry_xattr_next(entry.get(), &name, &value, &size) == ARCHIVE_OK)
    attributes.push_back({name, size > 0 ? std::string(static_cast<const char*>(value), size) : ""});
  std::ranges::sort(attributes, {}, &Attribute::name);
  if (!attributes.empty()) facts.attributes = encode(attributes);
  if (!facts.is_valid()) throw Error(Error::Kind::system, "its attributes are over 128 KiB");
  return facts;
}

FactWriter::FactWriter() : writer_(nullptr, archive_write_free) {}

void FactWriter::open() {
  if (!writer_) writer_.reset(archive_write_disk_new());
  if (!writer_) throw std::bad_alloc();
  const int owner = facts_.owner != Facts::kUnknown ? ARCHIVE_EXTRACT_OWNER : 0;
  archive_write_disk_set_options(writer_.get(), owner | ARCHIVE_EXTRACT_PERM | ARCHIVE_EXTRACT_TIME |
                                                    ARCHIVE_EXTRACT_XATTR | ARCHIVE_EXTRACT_NO_AUTODIR);
}

void FactWriter::begin(const std::string& path, const Facts& facts, const std::string& target) {
  path_ = path;
  facts_ = facts;
  const timespec time = timespec_of(facts.modified);
  // libarchive makes no sockets. `end` gives one its owners and its mode.
  if (S_ISSOCK(facts.mode)) {
    const std::array<timespec, 2> times{{{0, UTIME_OMIT}, time}};
    if (mknod(path.c_str(), S_IFSOCK, 0) != 0 ||
        utimensat(AT_FDCWD, path.c_str(), times.data(), AT_SYMLINK_NOFOLLOW) != 0)
      throw Error(Error::Kind::system, service::error_text());
    return;
  }
  open();
  const ArchiveEntry entry = entry_for(path);
  // It stays closed until `end` knows who its group is, and has set its ACL.
  archive_entry_set_mode(entry.get(), needs_care(facts) ? facts.mode & ~077 : facts.mode);
  archive_entry_set_mtime(entry.get(), time.tv_sec, time.tv_nsec);
  archive_entry_set_uid(entry.get(), facts.owner);
  archive_entry_set_gid(entry.get(), facts.group);
  archive_entry_set_rdev(entry.get(), facts.device);
  archive_entry_set_size(entry.get(), S_ISREG(facts.mode) ? static_cast<la_int64_t>(facts.size) : 0);
  if (facts.is_link()) archive_entry_copy_symlink(entry.get(), target.c_str());
  for (const auto& [name, value] : attributes_of(facts))
    archive_entry_xattr_add_entry(entry.get(), name.c_str(), value.data(), value.size());
  if (archive_write_header(writer_.get(), entry.get()) != ARCHIVE_OK) throw error_of(writer_);
}

void FactWriter::write(std::span<const std::byte> bytes, std::uint64_t offset) {
  if (archive_write_data_block(writer_.get(), bytes.data(), bytes.size(), static_cast<la_int64_t>(offset)) <
      0)
    throw error_of(writer_);
}

void FactWriter::abandon() { writer_.reset(); }

// libarchive sets a folder's mode only as it closes, and says nothing if that fails. So all that bears on
// access is looked at afterwards.
std::vector<std::string> FactWriter::end() {
  const char* const path = path_.c_str();
  const int result = S_ISSOCK(facts_.mode) ? ARCHIVE_WARN : archive_write_finish_entry(writer_.get());
  if (result < ARCHIVE_WARN) throw error_of(writer_);
  if (facts_.is_folder()) writer_.reset();
  if (result == ARCHIVE_OK && !needs_care(facts_)) return {};

  std::vector<std::string> unset;
  struct stat made{};
  if (lstat(path, &made) != 0) throw Error(Error::Kind::system, service::error_text());
  mode_t mode = facts_.mode;
  if (facts_.owner != Facts::kUnknown && made.st_uid != facts_.owner && lchown(path, facts_.owner, -1) != 0) {
    unset.emplace_back("owner");
    mode &= ~S_ISUID;
  }
  const bool has_group =
      facts_.group == Facts::kUnknown || made.st_gid == facts_.group || lchown(path, -1, facts_.group) == 0;
  if (!has_group) {
    unset.emplace_back("group");
    mode = for_another_group(mode);
  }
  if (!facts_.acl.empty() &&
      (!has_group || lsetxattr(path, kAcl, facts_.acl.data(), facts_.acl.size(), 0) != 0)) {
    unset.emplace_back("ACL");
    mode &= ~077;
  }
  if (std::ranges::count_if(attributes_of(facts_), [path](const Attribute& each) {
        return each.name == kDefaultAcl
                   ? lsetxattr(path, kDefaultAcl, each.value.data(), each.value.size(), 0) != 0
                   : lgetxattr(path, each.name.c_str(), nullptr, 0) < 0 && errno != EACCES;
      }) > 0)
    unset.emplace_back("attributes");
  if (!facts_.is_link() && made.st_mode != mode &&
      fchmodat(AT_FDCWD, path, mode & 07777, AT_SYMLINK_NOFOLLOW) != 0)
    unset.emplace_back("mode");
  if (result != ARCHIVE_OK && unset.empty() &&
      Facts::of(made).modified / 2'000'000'000 != facts_.modified / 2'000'000'000)
    unset.emplace_back("time");
  return unset;
}

}  // namespace tagwire::store
