// The file of `volume serve --config`.
#pragma once

#include <map>

#include "apps/tool/volume.hpp"

namespace tagwire::tool {

struct VolumeEntry {
  volume::Image::Options image;
  RightsFiles rights;
};

std::string name_after(const std::string& file);

// By name. What the file leaves out is as on the command line. Throws `Error`.
std::map<std::string, VolumeEntry> read_volumes(const VolumeOptions& options);

}  // namespace tagwire::tool
