// Classifies the process's open descriptors, to tell which ones are new.
#include "pmd_glue/os/new_descriptors.hpp"

#include <sys/socket.h>

#include <algorithm>
#include <filesystem>

namespace tagwire::pmd_glue {
namespace {

namespace fs = std::filesystem;
using Kind = NewDescriptors::Kind;

Kind kind_of(const fs::path& entry, int number) {
  int family = 0;
  if (socklen_t size = sizeof family; getsockopt(number, SOL_SOCKET, SO_DOMAIN, &family, &size) == 0) {
    if (family == AF_PACKET) return Kind::packet_socket;
    return family == AF_XDP ? Kind::xdp_socket : Kind::none;
  }
  std::error_code ignored;
  const fs::path target = fs::read_symlink(entry, ignored);
  if (target == "anon_inode:bpf-map") return Kind::bpf_map;
  return target == "anon_inode:bpf-prog" ? Kind::bpf_program : Kind::none;
}

}  // namespace

std::vector<int> NewDescriptors::take() {
  if (kind_ == Kind::none) return {};
  std::vector<int> all;
  std::error_code error;
  for (fs::directory_iterator entry("/proc/self/fd", error); entry != end(entry); entry.increment(error)) {
    const int number = std::stoi(entry->path().filename());
    if (kind_of(*entry, number) == kind_) all.push_back(number);
  }
  std::ranges::sort(all);
  std::vector<int> fresh;
  std::ranges::set_difference(all, known_, std::back_inserter(fresh));
  known_ = std::move(all);
  return fresh;
}

}  // namespace tagwire::pmd_glue
