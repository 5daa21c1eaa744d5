// Reads, appends to and compacts the log of removals.
#include "apps/store/server/removals.hpp"

#include <sys/stat.h>

#include <algorithm>
#include <charconv>

#include "apps/store/protocol.hpp"

namespace tagwire::store {
namespace {

constexpr const char* kLogName = "removed";
constexpr const char* kNextLogName = "draft-removed";

std::string entry_text(const std::string& name, std::int64_t version) {
  return std::to_string(version) + ' ' + std::to_string(name.size()) + ' ' + name + '\0';
}

void append(const File& log, const std::string& text, std::uint64_t offset) {
  if (!log || !log.write(std::as_bytes(std::span(text)), offset)) throw Fault::from_errno(Problem::disk);
  if (fsync(log.get()) != 0) throw Fault::from_errno(Problem::flush);
}

}  // namespace

// An entry that a crash has cut short is passed over, and the next one is written in its place.
bool Removals::load(const File& own_folder) {
  own_folder_ = own_folder.get();
  const File log(openat(own_folder_, kLogName, O_RDONLY | O_CLOEXEC));
  struct stat facts{};
  if (!log || fstat(log.get(), &facts) != 0) return errno == ENOENT;
  std::string text(facts.st_size, '\0');
  if (!log.read(std::as_writable_bytes(std::span(text)))) return false;
  for (std::size_t end = 0; (end = text.find('\0', log_size_)) != std::string::npos; log_size_ = end + 1) {
    const std::string_view entry = std::string_view(text).substr(log_size_, end + 1 - log_size_);
    const std::size_t start = entry.find(' ', entry.find(' ') + 1) + 1;
    const std::string name(entry.substr(start, entry.size() - 1 - start));
    std::int64_t version = 0;
    std::from_chars(entry.begin(), entry.end(), version);
    if (entry == entry_text(name, version) && valid_name(name)) versions_[name] = version;
    ++log_entries_;
  }
  return true;
}

void Removals::add(const std::vector<Entry>& entries) {
  if (entries.empty()) return;
  std::string text;
  for (const auto& [name, version] : entries) text += entry_text(name, version);
  const std::scoped_lock log_lock(log_mutex_);
  try {
    append(File(openat(own_folder_, kLogName, O_WRONLY | O_CREAT | O_CLOEXEC, 0600)), text, log_size_);
    log_size_ += text.size();
    log_entries_ += entries.size();
  } catch (const Fault& fault) {
    if (!service::is_disk_full(fault.error_number)) throw;
    log_is_behind_ = true;
  }
  {
    const std::scoped_lock lock(mutex_);
    for (const auto& [name, version] : entries) versions_[name] = version;
  }
  if (log_is_behind_ || versions_.size() > kMost || log_entries_ > (2 * versions_.size()) + 1000) rewrite();
  if (fsync(own_folder_) != 0) throw Fault::from_errno(Problem::flush);
}

void Removals::rewrite() {
  if (versions_.size() > kMost) {
    std::vector<decltype(versions_)::iterator> all;
    for (auto each = versions_.begin(); each != versions_.end(); ++each) all.push_back(each);
    const auto kept = all.end() - (kMost / 4 * 3);
    std::ranges::nth_element(all, kept, {}, [](auto each) { return each->second; });
    const std::scoped_lock lock(mutex_);
    std::for_each(all.begin(), kept, [this](auto each) { versions_.erase(each); });
  }
  std::string text;
  for (const auto& [name, version] : versions_) text += entry_text(name, version);
  try {
    append(File(openat(own_folder_, kNextLogName, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0600)), text, 0);
  } catch (const Fault&) {
    // The old log stays, and the next removal tries again.
    unlinkat(own_folder_, kNextLogName, 0);
    return;
  }

  if (renameat(own_folder_, kNextLogName, own_folder_, kLogName) != 0) return;
  log_size_ = text.size();
  log_entries_ = versions_.size();
  log_is_behind_ = false;
}

std::optional<std::int64_t> Removals::version_of(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = versions_.find(name);
  return found != versions_.end() ? std::optional(found->second) : std::nullopt;
}

std::optional<Removals::Entry> Removals::after(std::string_view name) const {
  const std::scoped_lock lock(mutex_);
  const auto found = versions_.upper_bound(name);
  return found != versions_.end() ? std::optional<Entry>(*found) : std::nullopt;
}

}  // namespace tagwire::store
