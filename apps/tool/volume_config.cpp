// Reads the [[volume]] tables, and checks each key's value.
#include "apps/tool/volume_config.hpp"

#include <set>

#include "apps/daemon/toml_file.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {

namespace fs = std::filesystem;

std::string name_after(const std::string& file) {
  return base::printable(fs::path(file).filename().string()).substr(0, volume::Listing().name.size() - 1);
}

std::map<std::string, VolumeEntry> read_volumes(const VolumeOptions& options) {
  using namespace tagwired;
  const std::string& path = options.config;
  const toml::table file = parse_file(path);
  for (const auto& [key, value] : file) {
    if (key != "volume" || !value.is_array_of_tables())
      throw mistake_at(path, value, key.str(),
                       "it is not part of a volume; start each with a line [[volume]]");
  }
  std::map<std::string, VolumeEntry> all;
  std::set<fs::path> state_files;
  if (file.empty()) return all;
  for (const toml::node& table : *file["volume"].as_array()) {
    VolumeEntry entry{options.image};
    std::string name;
    const auto place = [&](std::string& field) {
      return [&](const toml::node& value) { field = fs::path(path).parent_path() / text_of(value); };
    };
    const auto flag = [](bool& field) {
      return [&field](const toml::node& value) { field = flag_of(value); };
    };
    const auto sector_size = [&](const toml::node& value) {
      entry.image.sector_size = static_cast<std::uint32_t>(number_of(value, 512, 4096));
      if (entry.image.sector_size != 512 && entry.image.sector_size != 4096)
        throw mistake("no disk has that; give 512 or 4096");
    };
    const std::vector<tagwired::Key> keys{
        {"file", place(entry.image.path)},
        {"name", [&](const toml::node& value) { name = base::printable(text_of(value)); }},
        {"readers", place(entry.rights.readers)},
        {"writers", place(entry.rights.writers)},
        {"state_file", place(entry.image.state_path)},
        {"read_only", flag(entry.image.read_only)},
        {"cached", flag(entry.image.cached)},
        {"sector_size", sector_size},
        {"init", flag(entry.image.init)},
        {"force", flag(entry.image.force)}};
    check_names(path, *table.as_table(), keys);
    read_keys(path, *table.as_table(), keys);
    if (entry.image.path.empty())
      throw mistake_at(path, table, "file", "it is missing; give the volume's file or device");
    if (name.empty()) name = name_after(entry.image.path);
    if (name.empty() || name.size() >= volume::Listing().name.size() || all.contains(name))
      throw mistake_at(path, table, "name", "it is empty, too long, or that of another volume; give another");
    if (const std::string& own = entry.image.state_path;
        !own.empty() && !state_files.insert(fs::absolute(own).lexically_normal()).second)
      throw mistake_at(path, table, "state_file", "it is that of another volume; give each its own");
    if (all.size() == volume::kMaxVolumes)
      throw mistake_at(path, table, "volume",
                       fmt::format("a server holds up to {}; start another", all.size()));
    if (entry.rights.readers.empty() && entry.rights.writers.empty()) entry.rights = options.rights;
    entry.image.address = options.listen;
    all[name] = entry;
  }
  return all;
}

}  // namespace tagwire::tool
