// Opens and locks the file or block device that a server exports, and its state file.
#pragma once

#include "apps/volume/protocol.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::volume {

// What the state file says. It keeps a fenced writer fenced when the server restarts.
struct WriterState {
  // The file is one line, such as "00c0ffee00c0ffee attached", which is overwritten in place.
  static constexpr std::size_t kLength = 26;

  std::uint64_t writer = 0;  // 0 until the first attachment
  bool attached = false;     // it may have writes that are not flushed

  [[nodiscard]] std::array<char, kLength> text() const;
};

struct Image {
  // With no `state_path`, that is PATH.tagwire for a file, and is in the user's state folder for a device.
  // Throws `Error`.
  static Image open(const std::string& path, bool read_only, std::string state_path);

  pmd_glue::UniqueFd data;
  pmd_glue::UniqueFd state_file;  // open with O_DSYNC; none if the volume is read-only
  WriterState state;
  Description description;
  bool in_memory = false;
};

}  // namespace tagwire::volume
