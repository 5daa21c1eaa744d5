// Parses a TOML file, and says where in it a mistake is.
#include "apps/daemon/toml_file.hpp"

#include <fstream>

#include <fmt/format.h>

#include "engine/base/text.hpp"

namespace tagwire::tagwired {

constexpr std::size_t kMaxFileSize = 1 << 20;

std::string text_of(const toml::node& value) {
  if (!value.is_string()) throw mistake("it is not a string; put it in quotes");
  std::string text = value.as_string()->get();
  if (text.empty() || text.find('\0') != std::string::npos)
    throw mistake("it is empty, or holds a zero byte; leave the key out for its default");
  return text;
}

std::int64_t number_of(const toml::node& value, std::int64_t lowest, std::int64_t highest) {
  if (value.is_integer() && value.as_integer()->get() >= lowest && value.as_integer()->get() <= highest)
    return value.as_integer()->get();
  throw mistake(fmt::format("it is {}; give a whole number from {} to {}, without quotes",
                            value.is_integer() ? "out of range" : "not a whole number", lowest, highest));
}

bool flag_of(const toml::node& value) {
  if (!value.is_boolean()) throw mistake("it is not true or false; write one of those, without quotes");
  return value.as_boolean()->get();
}

Error mistake_at(const std::string& path, const toml::node& value, std::string_view key,
                 const std::string& problem) {
  return mistake(fmt::format("{}:{}: {}: {}", path, value.source().begin.line, key, problem));
}

toml::table parse_file(const std::string& path) {
  std::string text(kMaxFileSize, '\0');
  std::ifstream file(path, std::ios::binary);
  text.resize(file.read(text.data(), kMaxFileSize).gcount());
  if (!file.eof())
    throw mistake(fmt::format("{}: {}; check the path", path,
                              text.empty() ? std::generic_category().message(errno) : "it is too long"));
  if (text.find('\0') != std::string::npos)
    throw mistake(path + ": it is binary or UTF-16; save it as UTF-8");
  try {
    return toml::parse(text);
  } catch (const toml::parse_error& error) {
    // The line's key, if it is one that can be quoted without a secret in it.
    std::istringstream lines(text);
    std::string line;
    for (auto left = error.source().begin.line; left > 0; --left) std::getline(lines, line);
    std::string key;
    std::istringstream(line.substr(0, line.find('=') < 40 ? line.find('=') : 0)) >> key;
    throw mistake(fmt::format("{}:{}: {}{}; write each line as key = value, with strings in quotes", path,
                              error.source().begin.line, key.empty() ? "" : key + ": ", error.description()));
  }
}

void check_names(const std::string& path, const toml::table& table, std::span<const Key> keys) {
  std::vector<std::string_view> names(keys.size());
  std::ranges::transform(keys, names.begin(), &Key::name);
  for (const auto& [key, value] : table) {
    if (std::ranges::find(names, key.str()) != names.end()) continue;
    throw mistake_at(
        path, value, key.str(),
        fmt::format("there is no such key{}; did you mean '{}'?",
                    value.is_table() ? ", and no table goes here" : "", base::nearest(key.str(), names)));
  }
}

void read_keys(const std::string& path, const toml::table& table, std::span<const Key> keys,
               const std::function<void()>& check) {
  for (const Key& key : keys) {
    const toml::node* value = table.get(key.name);
    if (value == nullptr) continue;
    try {
      key.read(*value);
      check();
    } catch (const Error& error) {
      throw mistake_at(path, *value, key.name, error.what());
    }
  }
}

}  // namespace tagwire::tagwired
