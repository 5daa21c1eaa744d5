// Socket addresses, and where on this machine an endpoint can be.
#pragma once

#include <netinet/in.h>

#include <vector>

#include <tagwire/tagwire.hpp>

namespace tagwire::fabric {

// Nothing unless it is a whole `sockaddr_in`.
std::optional<Address> read_address(const void* address, std::size_t size);
sockaddr_in write_address(Address address);
// Either may be null, which leaves that part 0.
std::optional<Address> resolve(const char* node, const char* service, bool numeric);

// A domain.
struct Place {
  std::string name;      // the kernel's interface, where there is one
  std::uint32_t ip = 0;  // 0 if only the open link knows
};

// For the link that the environment chooses, with the best first. It starts no thread, and opens no link but
// a daemon's. `source` and `towards` narrow them unless they are 0.
std::vector<Place> find_places(std::uint32_t source, std::uint32_t towards);
NodeOptions options_for(std::uint32_t ip);

// Makes them known to libfabric.
void define_parameters();

}  // namespace tagwire::fabric
