// A disk together with its state file, once it is known that they belong together.
#pragma once

#include "apps/volume/server/medium.hpp"

namespace tagwire::volume {

// Nothing can be stored inside a raw disk, so the state file has its identity, and two kinds of evidence for
// it: the disk's label, and its witnesses.
//
// - With the same label it is the same disk. If something else has written it, it gets a new identity but
//   keeps its serial number. So new guests may have it, and running ones may not.
// - With another label it is the same disk only if the state file has moved too, and the witnesses agree.
struct Image {
  struct Options {
    std::string path;
    std::string state_path;  // empty for the usual place
    std::string address;     // at which it is served
    bool read_only = false;
    bool init = false;              // another disk than was served here before is wanted
    bool force = false;             // it need not look like a free raw disk
    bool cached = false;            // a block device too goes through the page cache
    std::uint32_t sector_size = 0;  // 0 for what guests have seen so far, or else 512

    // Whether a volume that is open with the one can stay so.
    [[nodiscard]] bool serves_as(const Options& other) const {
      return std::tie(path, state_path, read_only, cached, sector_size) ==
             std::tie(other.path, other.state_path, other.read_only, other.cached, other.sector_size);
    }
  };

  // Throws `Error`.
  static Image open(const Options& options, const Log& warn);
  // Flushes the disk, and records that all is at rest if it is still intact. A failure leaves its cause in
  // `errno`.
  [[nodiscard]] bool close();

  Medium medium;
  State state;
  std::string state_path;
  pmd_glue::UniqueFd state_file;  // open with O_DSYNC; none if the volume is read-only
};

}  // namespace tagwire::volume
