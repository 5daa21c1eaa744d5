// Adds rows to a table while they fit, and writes it as JSON.
#include "engine/monitor/table.hpp"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

namespace tagwire::monitor {

void Table::add(std::initializer_list<Cell> cells) {
  // The message escapes this text again, which at worst doubles it.
  constexpr std::size_t kMostBytes = 90 << 10;
  if (rows_.size() > kMostBytes) return omit(1);
  std::string row;
  for (const auto& [name, value] : cells) {
    const auto* text = std::get_if<std::string>(&value);
    row += fmt::format(
        R"({}"{}":{})", row.empty() ? "" : ",", name,
        text != nullptr ? nlohmann::json(base::printable(*text)).dump() : std::to_string(std::get<0>(value)));
  }
  rows_ += (rows_.empty() ? "{" : ",{") + row + "}";
}

std::string Table::json() const { return fmt::format(R"({{"rows":[{}],"omitted":{}}})", rows_, omitted_); }

}  // namespace tagwire::monitor
