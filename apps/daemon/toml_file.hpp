// Reads a TOML file that a user has written. Each call throws `Error` for a mistake.
#pragma once

#include <toml++/toml.h>

#include <functional>
#include <span>

#include <tagwire/status.hpp>

namespace tagwire::tagwired {

struct Key {
  std::string_view name;
  std::function<void(const toml::node&)> read;
};

inline Error mistake(const std::string& text) { return {Error::Kind::configuration, text}; }
Error mistake_at(const std::string& path, const toml::node& value, std::string_view key,
                 const std::string& problem);

toml::table parse_file(const std::string& path);
void check_names(const std::string& path, const toml::table& table, std::span<const Key> keys);
// In their order. A mistake that `read` or `check` throws gets the key and its line.
void read_keys(
    const std::string& path, const toml::table& table, std::span<const Key> keys,
    const std::function<void()>& check = [] {});

std::string text_of(const toml::node& value);
std::int64_t number_of(const toml::node& value, std::int64_t lowest, std::int64_t highest);
bool flag_of(const toml::node& value);

}  // namespace tagwire::tagwired
