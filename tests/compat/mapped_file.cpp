// Uses a mapped file as a peer does, through a region. `mapped_file FILE` prints it, and
// `mapped_file FILE SIZE` makes it from standard input with a persistent write.
#include <array>
#include <iostream>
#include <vector>

#include <tagwire/tagwire.hpp>

using namespace tagwire;

int main(int argc, char** argv) try {
  const bool writes = argc > 2;
  Node node = Node::open({.link = "udp", .address = "127.0.0.1"});
  const MappedFile file = node.map_file(argv[1], writes ? std::stoull(argv[2]) : 0);
  std::vector<char> data(file.bytes().size());
  if (writes) std::cin.read(data.data(), std::ssize(data));

  Endpoint endpoint = node.endpoint();
  const Peer self(endpoint.address());
  const Region region = endpoint.open_region(file.bytes(), {.access = Access::read_write});
  const Operation operation = writes ? endpoint.write(self, region.key(), data, {.level = Level::persistent})
                                     : endpoint.read(self, region.key(), data);
  std::array<Completion, 1> done;
  if (!operation) throw std::runtime_error(std::string(describe(operation.status())));
  if (endpoint.wait(done, std::chrono::seconds(60)) == 0) throw std::runtime_error("no completion in 60 s");
  if (done[0].status != Status::ok) throw std::runtime_error(std::string(describe(done[0].status)));
  if (!writes) std::cout.write(data.data(), std::ssize(data));
} catch (const std::exception& error) {
  std::cerr << "mapped_file: " << error.what() << '\n';
  return 1;
}
