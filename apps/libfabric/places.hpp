// Where on this machine an endpoint can be, and the settings that the environment gives it.
#pragma once

#include <vector>

#include "apps/libfabric/socket_address.hpp"

namespace tagwire::fabric {

// A domain.
struct Place {
  std::string name;  // the kernel's interface, where there is one
  Ip ip;             // 0.0.0.0 if only the open link knows
};

// What a program has asked for. Each part may be left out.
struct Wishes {
  int family = AF_UNSPEC;
  Ip source{};
  Ip towards{};
  const char* name = nullptr;
};

// For the link that the environment chooses, with the best first. Open MPI spreads its ranks over all that
// are listed, so one that other hosts may not reach is left out, unless it is asked for or there is no
// better. It starts no thread, and opens no link but a daemon's.
std::vector<Place> find_places(const Wishes& wishes);
NodeOptions options_for(const Ip& ip);
// With 0, on a free port of the range that the environment allows. Throws `Error`.
Endpoint open_endpoint(Node& node, std::uint16_t port);

// Makes them known to libfabric.
void define_parameters();

}  // namespace tagwire::fabric
