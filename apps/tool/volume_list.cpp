// Prints a server's volumes.
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "apps/tool/nodes.hpp"
#include "apps/tool/volume.hpp"
#include "apps/volume/client/list.hpp"
#include "engine/base/text.hpp"

namespace tagwire::tool {

int run_volume_list(const VolumeOptions& options) {
  const Address server = Address::parse(options.connect);
  Node node = open_node(options.node);
  const auto text = [](std::span<const char> field) { return base::printable(volume::text_of(field)); };
  nlohmann::ordered_json all = nlohmann::ordered_json::array();
  std::vector<std::array<std::string, 4>> rows{{"NAME", "BYTES", "WRITER", "READERS"}};
  for (const volume::Listing& each : volume::list_volumes(node, server)) {
    std::vector<std::string> readers;
    for (const volume::AddressText& reader : each.readers) {
      if (reader[0] != '\0') readers.push_back(text(reader));
    }
    const std::string writer = text(each.writer);
    all.push_back({{"name", text(each.name)},
                   {"size", each.size},
                   {"read_only", each.read_only != 0},
                   {"writer", writer.empty() ? nlohmann::json() : nlohmann::json(writer)},
                   {"readers", readers},
                   {"reader_count", each.reader_count}});
    if (each.reader_count > readers.size())
      readers.push_back(fmt::format("and {} more", each.reader_count - readers.size()));
    rows.push_back({text(each.name), std::to_string(each.size),
                    each.read_only != 0 ? "read-only"
                    : writer.empty()    ? "-"
                                        : writer,
                    readers.empty() ? "-" : fmt::format("{}", fmt::join(readers, " "))});
  }
  if (options.json) {
    fmt::print("{}\n", nlohmann::ordered_json{{"volumes", all}}.dump(
                           -1, ' ', false, nlohmann::json::error_handler_t::replace));
    return 0;
  }
  std::array<std::size_t, 3> widths{};
  for (const auto& row : rows) {
    for (std::size_t column = 0; column < widths.size(); ++column)
      widths[column] = std::max(widths[column], row[column].size());
  }
  for (const auto& row : rows)
    fmt::print("{:<{}}  {:>{}}  {:<{}}  {}\n", row[0], widths[0], row[1], widths[1], row[2], widths[2],
               row[3]);
  return 0;
}

}  // namespace tagwire::tool
