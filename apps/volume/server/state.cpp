// Writes and reads a state file.
#include "apps/volume/server/state.hpp"

#include <xxhash.h>

#include <sstream>

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

constexpr std::string_view kFormat = "tagwire-volume-2";

// Such as "00c0ffee00c0ffee attached".
std::optional<State> parse_format_1(const std::string& text) {
  State state;
  std::istringstream(text) >> std::hex >> state.writer;
  state.attached = state.dirty = text.ends_with("attached\n");
  const bool whole =
      text == fmt::format("{:016x} {}\n", state.writer, state.attached ? "attached" : "detached");
  return whole ? std::optional(state) : std::nullopt;
}

}  // namespace

Witness Witness::of(std::uint64_t offset, std::span<const std::byte> bytes) {
  return {offset, static_cast<std::uint32_t>(XXH3_64bits(bytes.data(), kBytes)) | 1};
}

// The numbers are in hex, in the order of the fields. The serial number is five of 32 bits, and the usual
// size of a sector is left out.
std::string State::text() const {
  std::string line = fmt::format("{} {:x}", kFormat, identity);
  for (const std::uint32_t part : std::bit_cast<std::array<std::uint32_t, 5>>(serial))
    line += fmt::format(" {:x}", part);
  line += fmt::format(" {:x} {:x} {:x} {:x} {:x} {:x} {:x} {:d} {:d}", disk, self, size, modified, writer,
                      author, progress, attached, dirty);
  for (const Witness& witness : witnesses) line += fmt::format(" {:x} {:x}", witness.offset, witness.hash);
  if (sector_size != State().sector_size) line += fmt::format(" {:x}", sector_size);
  return fmt::format("{:<{}}\n", line, kLength - 1);
}

std::optional<State> State::parse(const std::string& text) {
  if (!text.starts_with(kFormat)) return parse_format_1(text);
  State state;
  std::istringstream words(text.substr(kFormat.size()));
  words >> std::hex >> state.identity;
  std::array<std::uint32_t, 5> serial{};
  for (std::uint32_t& part : serial) words >> part;
  state.serial = std::bit_cast<Serial>(serial);
  words >> state.disk >> state.self >> state.size >> state.modified >> state.writer >> state.author >>
      state.progress >> state.attached >> state.dirty;
  for (Witness& witness : state.witnesses) words >> witness.offset >> witness.hash;
  if (std::uint32_t size = 0; words >> size && std::has_single_bit(size) && size > state.sector_size)
    state.sector_size = size;
  return state.identity != 0 && state.text() == text ? std::optional(state) : std::nullopt;
}

}  // namespace tagwire::volume
