// Puts one file or stream.
#include <sys/xattr.h>

#include <fmt/format.h>

#include "apps/store/client/archive.hpp"
#include "apps/store/client/commands.hpp"
#include "apps/store/client/input.hpp"

namespace tagwire::store {

// Only the permissions go with it. A stream has none to give, and may be anything, so it is private.
std::uint64_t put_file(const Catalog& catalog, const File& file, const std::string& path,
                       Observer& observer) {
  const auto unreadable = [&](const std::string& cause) {
    return Error(Error::Kind::system, fmt::format("cannot read {}: {}", path, cause));
  };
  const auto failure = [&](int error) {
    return unreadable(service::error_text(error) +
                      (error == EISDIR ? "; add -r for a folder" : "; check it"));
  };
  Author author(catalog);
  Author::Put put{catalog.prefix(), catalog.all_seen(catalog.prefix()), std::nullopt, Record::kOneObject};
  const std::int64_t start = wall_clock();
  struct stat found{};
  const auto look = [&] {
    if (fstat(file.get(), &found) != 0) throw failure(errno);
    const bool has_acl = fgetxattr(file.get(), "system.posix_acl_access", nullptr, 0) > 0;
    const mode_t permissions = !S_ISREG(found.st_mode) ? 0600 : found.st_mode & (has_acl ? 0700 : 0777);
    const bool group_matters = for_another_group(permissions) != permissions;
    return Facts{.modified = start,
                 .mode = S_IFREG | permissions,
                 .group = group_matters ? found.st_gid : Facts::kUnknown};
  };
  Facts facts = look();
  // A file of the kernel's has no size to go by.
  const bool is_stream = !S_ISREG(found.st_mode) || found.st_size == 0 || lseek(file.get(), 0, SEEK_CUR) != 0;

  StreamInput stream(file);
  const auto read_stream = [&](std::span<std::byte> room, bool& last) {
    const std::optional<std::size_t> count = stream.read(room);
    if (!count) throw failure(errno);
    last = *count < room.size();
    observer.progress("sent", stream.position(), std::nullopt);
    return std::optional(Piece{0, room.first(*count)});
  };
  const auto produce = [&](Sender& sender) {
    if (is_stream) {
      author.send(sender, sender.group(), put, facts, {read_stream});
      return;
    }
    for (int reading = 0; reading < FileInput::kMostReadings; ++reading) {
      facts = look();
      FileInput input(file, found);
      const std::uint64_t total = std::min<std::uint64_t>(found.st_size, found.st_blocks * 512);
      std::uint64_t sent = 0;
      author.send(sender, sender.group(), put, facts,
                  input.source([&](std::size_t count) { observer.progress("sent", sent += count, total); }));
      if (input.error() != 0) throw failure(input.error());
      if (!input.changed()) return;
    }
    throw unreadable(kKeepsChanging);
  };
  const auto consume = [](Mirror& mirror, const Record& answer) {
    if (answer.fault && answer.fault.problem != Problem::withdrawn) mirror.fail(explain(answer.fault));
  };
  run(catalog.mirrors(), {produce, consume, [&] { return !is_stream || stream.rewind(); }});
  return put.sent ? put.sent->facts.size : 0;
}

}  // namespace tagwire::store
