// Compares facts and histories, and converts times.
#include "apps/store/version.hpp"

#include <algorithm>
#include <chrono>

#include "apps/store/checksum.hpp"

namespace tagwire::store {
namespace {

constexpr std::int64_t kSecond = 1'000'000'000;

}  // namespace

std::int64_t wall_clock() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
}

std::int64_t nanoseconds_of(timespec time) {
  // The years 1678 to 2261.
  constexpr std::int64_t kFarthest = (INT64_MAX / kSecond) - 1;
  return (std::clamp(time.tv_sec, -kFarthest, kFarthest) * kSecond) + time.tv_nsec;
}

timespec timespec_of(std::int64_t nanoseconds) {
  const bool negative = nanoseconds % kSecond < 0;
  return {(nanoseconds / kSecond) - (negative ? 1 : 0), (nanoseconds % kSecond) + (negative ? kSecond : 0)};
}

std::uint64_t origin_of(const struct stat& file) {
  return hash_of(file.st_ino, nanoseconds_of(file.st_ctim));
}

Facts Facts::of(const struct stat& file) {
  const bool has_bytes = S_ISREG(file.st_mode) || S_ISLNK(file.st_mode);
  return {.size = has_bytes ? static_cast<std::uint64_t>(file.st_size) : 0,
          .modified = nanoseconds_of(file.st_mtim),
          .mode = file.st_mode};
}

bool Facts::is_valid() const {
  const bool empty = is_folder() || S_ISFIFO(mode) || S_ISSOCK(mode) || S_ISCHR(mode) || S_ISBLK(mode);
  return (empty ? size == 0 : S_ISREG(mode) || is_link()) && size <= INT64_MAX && mode <= 0xffff &&
         acl.size() + attributes.size() <= kMaxAttributes;
}

bool Facts::is_like(const Facts& other) const {
  return has_bytes_of(other) && mode == other.mode && owner == other.owner && group == other.group &&
         device == other.device && acl == other.acl && attributes == other.attributes;
}

bool History::includes(Mark mark) const {
  return std::ranges::any_of(
      marks_, [mark](Mark own) { return own.writer == mark.writer && own.count >= mark.count; });
}

bool History::includes(const History& other) const {
  return std::ranges::all_of(other.marks_, [this](Mark mark) { return includes(mark); });
}

bool History::covers(const Version& version) const {
  return includes(Mark{version.id, INT64_MIN}) || (version.stamp.writer != 0 && includes(version.stamp));
}

bool History::may_have_forgotten(const Version& version) const {
  return includes(Mark{kForgotten, std::min(version.stamp.count, version.time)});
}

void History::add(Mark mark) {
  const auto found = std::ranges::find(marks_, mark.writer, &Mark::writer);
  if (found == marks_.end()) return marks_.push_back(mark);
  found->count = std::max(found->count, mark.count);
}

void History::add(const History& other) {
  for (const Mark mark : other.marks_) add(mark);
}

// A run's counts start at its clock's time, so both kinds of mark tell their age.
void History::trim(std::size_t most) {
  if (marks_.size() <= most) return;
  std::ranges::sort(marks_, std::greater(), &Mark::count);
  const Mark forgotten{kForgotten, marks_[most - 1].count};
  marks_.resize(most - 1);
  add(forgotten);
}

}  // namespace tagwire::store
