// Reads an endpoint's key and allow-list, and lays them over its node's credentials.
#include "engine/runtime/identity.hpp"

#include <fmt/format.h>

#include "engine/runtime/key_file.hpp"

namespace tagwire::runtime {
namespace {

// A polling core looks at them one by one, and may have other programs' endpoints to run.
constexpr std::size_t kMostNetworks = 256;

}  // namespace

void Identity::read(const std::string& node_key_file, const std::string& allow_list_file) {
  if (!node_key_file.empty()) key = read_key_file(node_key_file, kNodeKey).front();
  if (!allow_list_file.empty()) lists.push_back(read_allow_list_text(allow_list_file));
}

transport::Credentials Identity::applied_to(transport::Credentials node) const {
  if (key) node.node_key = std::exchange(node.identity, crypto::KeyPair::from(*key)).public_key;
  for (const std::string& text : lists) {
    auto list = std::make_shared<const transport::AllowList>(parse_allow_list(text, "of the endpoint"));
    if (list->most_networks() > kMostNetworks)
      throw Error(Error::Kind::configuration,
                  fmt::format("the endpoint's allow-list gives one key over {} addresses; use a prefix",
                              kMostNetworks));
    node.also_allowed.push_back(std::move(list));
  }
  return node;
}

}  // namespace tagwire::runtime
