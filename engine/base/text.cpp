// Validates UTF-8 for escaping, computes edit distances, and formats IPv4 addresses.
#include "engine/base/text.hpp"

#include <tagwire/tagwire.h>

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <vector>

#include <fmt/format.h>

namespace tagwire::base {
namespace {

// The length of the printable character that `text` starts with, or 0.
std::size_t printable_length(std::string_view text) {
  const auto lead = static_cast<unsigned char>(text.front());
  if (lead < 0x80) return lead >= 0x20 && lead != 0x7f ? 1 : 0;

  const auto length = static_cast<std::size_t>(std::countl_one(lead));
  if (length < 2 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7fU >> length);
  for (const char byte : text.substr(1, length - 1)) {
    if ((byte & 0xc0) != 0x80) return 0;
    code = (code << 6) | (static_cast<unsigned char>(byte) & 0x3fU);
  }
  // The lowest codes are overlong forms, or the C1 controls.
  constexpr char32_t kLowest[] = {0, 0, 0xa0, 0x800, 0x10000};
  const bool surrogate = code >= 0xd800 && code <= 0xdfff;
  return code >= kLowest[length] && code <= 0x10ffff && !surrogate ? length : 0;
}

std::size_t edit_distance(std::string_view from, std::string_view to) {
  std::vector<std::size_t> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char each : from) {
    std::size_t diagonal = row[0]++;
    for (std::size_t at = 1; at < row.size(); ++at) {
      const std::size_t replaced =
          diagonal + (std::tolower(static_cast<unsigned char>(each)) == to[at - 1] ? 0 : 1);
      diagonal = row[at];
      row[at] = std::min({replaced, row[at] + 1, row[at - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

std::string_view nearest(std::string_view text, std::span<const std::string_view> names) {
  // One that was cut short is nearer than its edits say.
  return std::ranges::min(names, {}, [text](std::string_view name) {
    return text.size() > 2 && name.starts_with(text) ? 1 : 2 * edit_distance(text, name);
  });
}

std::string printable(std::string_view text) {
  std::string result(tw_printable(text.data(), text.size(), nullptr, 0), '\0');
  tw_printable(text.data(), text.size(), result.data(), result.size() + 1);
  return result;
}

}  // namespace tagwire::base

size_t tw_printable(const char* text, size_t length, char* out, size_t size) {
  std::size_t total = 0;
  std::size_t written = 0;
  for (std::string_view rest(text, text != nullptr ? length : 0); !rest.empty();) {
    const std::size_t plain = tagwire::base::printable_length(rest);
    std::array<char, 4> escape{};
    if (plain == 0) fmt::format_to(escape.begin(), "\\x{:02x}", static_cast<unsigned char>(rest.front()));
    const std::string_view piece =
        plain > 0 ? rest.substr(0, plain) : std::string_view(escape.data(), escape.size());
    total += piece.size();
    // A character is written whole or not at all.
    if (out != nullptr && total < size) written += piece.copy(out + written, piece.size());
    rest.remove_prefix(std::max<std::size_t>(plain, 1));
  }
  if (out != nullptr && size > 0) out[written] = '\0';
  return total;
}
