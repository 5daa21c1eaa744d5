// Works out which parts of the logged changes are still the newest.
#include "apps/volume/client/replay_log.hpp"

#include <ranges>

#include <boost/icl/interval_set.hpp>

namespace tagwire::volume {

std::vector<ReplayLog::Entry> ReplayLog::newest_parts() const {
  using Ranges = boost::icl::interval_set<std::uint64_t>;
  std::vector<Entry> parts;
  Ranges covered;
  for (const Entry& entry : std::views::reverse(entries_)) {
    const std::uint64_t start = entry.request.offset;
    const auto whole = Ranges::interval_type::right_open(start, start + entry.request.length);
    for (const auto& range : Ranges(whole) - (covered & whole)) {
      Entry& part = parts.emplace_back(entry);
      part.request.offset = boost::icl::first(range);
      part.request.length = static_cast<std::uint32_t>(boost::icl::length(range));
      part.position += part.request.offset - start;
    }
    covered += whole;
  }
  std::ranges::partition(parts, [](const Entry& part) { return part.request.verb == Verb::write; });
  return parts;
}

}  // namespace tagwire::volume
