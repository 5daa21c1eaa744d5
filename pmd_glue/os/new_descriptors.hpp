// Finds the descriptors of one kind that a DPDK driver has opened.
#pragma once

#include <vector>

namespace tagwire::pmd_glue {

// The drivers give none out, and a core needs their sockets in order to sleep until a packet comes.
class NewDescriptors {
 public:
  enum class Kind : unsigned char { none, packet_socket, xdp_socket, bpf_map, bpf_program };

  explicit NewDescriptors(Kind kind) : kind_(kind) { take(); }

  // Those that have appeared since the last call, ascending.
  std::vector<int> take();

 private:
  Kind kind_;
  std::vector<int> known_;
};

}  // namespace tagwire::pmd_glue
