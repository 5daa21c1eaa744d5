// Reads the attributes and the log of format 2.
#include "apps/store/server/migration.hpp"

#include <sys/xattr.h>

#include <fstream>
#include <sstream>

#include <fmt/format.h>

#include "apps/store/checksum.hpp"
#include "apps/store/walk.hpp"

namespace tagwire::store {
namespace {

// An entry of the log is a time and the name's length in decimal, each followed by a space, and then the name
// and a zero byte. One that a crash has cut short is passed over.
void read_removals(const Home& home, Index& index) {
  std::ifstream log(path_of(home.own.get()) + "/removed");
  check(log.is_open() || errno == ENOENT);
  for (std::string line; std::getline(log, line, '\0') && !log.eof();) {
    std::istringstream words(line);
    Entry entry;
    std::size_t length = 0;
    if (!(words >> entry.removed >> length) || words.get() != ' ') continue;
    const std::string name = line.substr(words.tellg());
    if (name.size() == length && valid_name(name)) index.write(name, entry);
  }
  check(!log.bad());
}

// The attribute is one line: the checksum in hex, the mode in octal, the file's time and the time of the put.
// That format ordered versions by those times. They get no stamp, so copies that differ are a conflict.
std::optional<Copy> read_attribute(const Walk::Item& item) {
  const std::string path = path_of(item.parent) + '/' + item.leaf;
  std::array<char, 128> text{};
  if (lgetxattr(path.c_str(), "user.tagwire", text.data(), text.size() - 1) < 0) {
    check(errno != EACCES && errno != EIO);
    return std::nullopt;
  }
  struct stat found{};
  check(lstat(path.c_str(), &found) == 0);
  Version version{.facts = Facts::of(found)};
  Facts& facts = version.facts;
  std::istringstream words(text.data());
  words >> std::hex >> facts.checksum >> std::oct >> facts.mode >> std::dec >> facts.modified >> version.time;
  if (!words || !facts.is_valid() || facts.is_folder() != item.is_folder) return std::nullopt;
  if (facts.is_folder()) facts.checksum = 0;
  version.id = hash_of(facts);
  return Copy{version, facts.is_folder() ? Copy::kNoFile : Copy::kAtName, facts.modified};
}

}  // namespace

void migrate(const Home& home, Index& index, const service::Log& log) {
  read_removals(home, index);
  Walk walk;
  check(walk.enter(home.root.get(), ".", ""));
  std::size_t count = 0;
  while (const std::optional<Walk::Item> item = walk.next()) {
    if (!valid_name(item->name)) continue;
    try {
      if (item->is_folder && !walk.enter(*item)) {
        check(item->name == "lost+found");
      } else if (const std::optional<Copy> copy = read_attribute(*item)) {
        index.write(item->name, {.copies = {*copy}});
        ++count;
      }
    } catch (const Fault& fault) {
      if (fault.error_number != EACCES) throw;
      throw Error(Error::Kind::system, fmt::format("cannot read '{}' ({}); let the server's user read it",
                                                   item->name, service::error_text(EACCES)));
    }
  }
  index.commit();
  if (count > 0) log(fmt::format("took {} names of an earlier format into the index", count));
}

}  // namespace tagwire::store
