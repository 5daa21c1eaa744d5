// A disk together with its state file, once it is known that they belong together.
#pragma once

#include "apps/volume/medium.hpp"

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
    bool init = false;   // another disk than was served here before is wanted
    bool force = false;  // it need not look like a free raw disk
  };

  // Throws `Error`.
  static Image open(const Options& options, const Log& warn);
  // Flushes the disk, and records that all is at rest. A failure leaves its cause in `errno`.
  [[nodiscard]] bool close();

  Medium medium;
  State state;
  std::string state_path;
  pmd_glue::UniqueFd state_file;  // open with O_DSYNC; none if the volume is read-only
};

}  // namespace tagwire::volume
