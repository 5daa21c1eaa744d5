// The `tagwire volume` commands. Each returns the exit status, or throws `Error`.
#pragma once

#include <vector>

#include "apps/tool/calls.hpp"
#include "apps/tool/rights_lists.hpp"
#include "apps/volume/server/image.hpp"

namespace tagwire::tool {

struct VolumeOptions {
  NodeOptions node;
  std::vector<std::string> files;
  std::string config;
  volume::Image::Options image;  // without its path and address
  std::string listen;
  std::uint32_t threads = 1;
  std::string connect;
  std::string name;
  std::optional<std::string> vhost_socket;
  std::optional<std::string> nbd_socket;
  bool ublk = false;
  std::string symlink;
  bool incoming = false;
  RightsFiles rights;
  bool read_only = false;
  bool force = false;
  bool destroy_data = false;
  double timeout = 300;
  std::string pattern = "randread";
  std::uint32_t size = 4096;
  std::uint32_t depth = 32;
  double seconds = 2;
  bool json = false;
};

inline const std::vector<std::string> kPatternNames{"randread", "randwrite", "read", "write"};

int run_volume_serve(const VolumeOptions& options);
int run_volume_list(const VolumeOptions& options);
int run_volume_attach(const VolumeOptions& options);
int run_volume_bench(const VolumeOptions& options);

}  // namespace tagwire::tool
