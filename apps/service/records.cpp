// Reads and writes the small files in a server's state folder.
#include "apps/service/records.hpp"

#include <fcntl.h>
#include <xxhash.h>

#include <fstream>

#include <fmt/format.h>

#include "apps/service/fault.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::service {
namespace {

namespace fs = std::filesystem;
using pmd_glue::UniqueFd;

fs::path record_of(const std::string& place) {
  return state_folder() / ("expected-" + identity_text(XXH3_64bits(place.data(), place.size())));
}

}  // namespace

fs::path state_folder() {
  const char* const state = std::getenv("XDG_STATE_HOME");
  const char* const home = std::getenv("HOME");
  const fs::path base = state != nullptr && *state != '\0' ? fs::path(state)
                        : home != nullptr                  ? fs::path(home) / ".local/state"
                                                           : "/var/lib";
  std::error_code ignored;
  fs::create_directories(base / "tagwire", ignored);
  return base / "tagwire";
}

bool write_durably(const fs::path& path, std::string_view text) {
  const fs::path next = fs::path(path) += ".new";
  const UniqueFd file(open(next.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600));
  return file && write(file.get(), text.data(), text.size()) == std::ssize(text) && fsync(file.get()) == 0 &&
         rename(next.c_str(), path.c_str()) == 0 &&
         fsync(UniqueFd(open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_CLOEXEC)).get()) == 0;
}

std::uint64_t read_identity(const fs::path& file) {
  std::uint64_t identity = 0;
  std::ifstream(file) >> std::hex >> identity;
  return identity;
}

std::uint64_t expected_at(const std::string& place) { return read_identity(record_of(place)); }

void expect_at(const std::string& place, std::uint64_t identity, const Log& warn) {
  const fs::path record = record_of(place);
  if (read_identity(record) == identity ||
      write_durably(record, fmt::format("{} {}\n", identity_text(identity), place)))
    return;
  warn(
      fmt::format("cannot write {} ({}), so the next start cannot tell whether it has the same disk; set "
                  "XDG_STATE_HOME to a folder that you can write",
                  record.string(), error_text()));
}

}  // namespace tagwire::service
