// The extended attribute that holds an object's checksum, mode and version.
#pragma once

#include <sys/xattr.h>

#include <cinttypes>

#include "apps/store/file.hpp"
#include "apps/store/record.hpp"

namespace tagwire::store {

// Its value is one line: the checksum in hex, the mode in octal, the time of modification and the version.
// That is short enough for ext4 to keep it in the inode, where it costs no block.
inline constexpr const char* kStampName = "user.tagwire";

inline std::optional<Facts> read_stamp(const File& file) {
  std::array<char, 128> text{};
  Facts facts{.flags = Facts::kStamped};
  if (fgetxattr(file.get(), kStampName, text.data(), text.size() - 1) <= 0 ||
      std::sscanf(text.data(), "%" SCNx64 " %" SCNo32 " %" SCNd64 " %" SCNd64, &facts.checksum, &facts.mode,
                  &facts.modified, &facts.version) != 4)
    return std::nullopt;
  return facts;
}

// A failure leaves its cause in `errno`.
inline bool write_stamp(const File& file, const Facts& facts) {
  std::array<char, 128> text{};
  const int length =
      std::snprintf(text.data(), text.size(), "%016" PRIx64 " %" PRIo32 " %" PRId64 " %" PRId64,
                    facts.checksum, facts.mode, facts.modified, facts.version);
  return fsetxattr(file.get(), kStampName, text.data(), length, 0) == 0;
}

}  // namespace tagwire::store
