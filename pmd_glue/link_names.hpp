// Several links for one node, written as `udp:eth0+udp:eth1`.
#pragma once

#include <algorithm>
#include <array>
#include <string>
#include <vector>

namespace tagwire::pmd_glue {

// A plus parts two links only before the name of a kind, so a path may have one.
inline std::vector<std::string> split_links(std::string_view text) {
  constexpr std::array<std::string_view, 7> kKinds{"udp",   "pci",  "af_xdp", "af_packet",
                                                   "memif", "vdev", "daemon"};
  std::vector<std::string> names(1);
  for (std::size_t at = 0; at < text.size(); ++at) {
    const std::string_view rest = text.substr(at + 1);
    const bool has_path = names.back().starts_with("memif:") || names.back().starts_with("vdev:") ||
                          names.back().starts_with("daemon:");
    if (text[at] == '+' &&
        (!has_path || std::ranges::count(kKinds, rest.substr(0, rest.find_first_of(":+"))) > 0)) {
      names.emplace_back();
    } else {
      names.back() += text[at];
    }
  }
  return names;
}

}  // namespace tagwire::pmd_glue
