// The extended attribute that holds an object's checksum, mode and version.
#pragma once

#include <sys/xattr.h>

#include <charconv>

#include <fmt/format.h>

#include "apps/store/file.hpp"
#include "apps/store/record.hpp"

namespace tagwire::store {

// Its value is one line: the checksum in hex, the mode in octal, the time of modification and the version.
// That is short enough for ext4 to keep it in the inode, where it costs no block.
inline constexpr const char* kStampName = "user.tagwire";

inline std::optional<Facts> read_stamp(const File& file) {
  std::array<char, 128> text{};
  const ssize_t length = fgetxattr(file.get(), kStampName, text.data(), text.size() - 1);
  const char* next = text.data();
  const auto take = [&](auto& number, int base) {
    const auto [end, error] = std::from_chars(next, &text.back(), number, base);
    next = end + 1;
    return error == std::errc() && end < &text.back();
  };
  Facts facts{.flags = Facts::kStamped};
  const bool whole = length > 0 && take(facts.checksum, 16) && take(facts.mode, 8) &&
                     take(facts.modified, 10) && take(facts.version, 10);
  return whole && facts.is_object_or_folder() ? std::optional(facts) : std::nullopt;
}

// A failure leaves its cause in `errno`.
inline bool write_stamp(const File& file, const Facts& facts) {
  const std::string text =
      fmt::format("{:016x} {:o} {} {}", facts.checksum, facts.mode, facts.modified, facts.version);
  return fsetxattr(file.get(), kStampName, text.data(), text.size(), 0) == 0;
}

}  // namespace tagwire::store
