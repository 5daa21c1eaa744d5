// Writes and reads the file in which an identity goes to the daemon.
#include "engine/daemon/passed_identity.hpp"

#include "engine/ipc/shared_memory.hpp"

namespace tagwire::daemon {
namespace {

// The daemon serves no other client while it parses one.
constexpr std::uint64_t kLongestList = 1 << 20;
// The node's and the endpoint's.
constexpr std::size_t kMostLists = 2;

std::uint64_t length_of(const ipc::Request& request) {
  std::uint64_t length = request.has_key ? sizeof(crypto::Secret::bytes) : 0;
  for (const std::uint64_t each : request.list_lengths) {
    if (each > kLongestList || request.list_lengths.size() > kMostLists)
      throw Error(Error::Kind::configuration,
                  "an allow-list that goes through the daemon may have 1 MiB; shorten it, or give it to the "
                  "daemon");
    length += each;
  }
  return length;
}

// Calls `move(data, size, offset)` for each part, which returns how many bytes it has moved.
template <class Identity, class Move>
void for_each_part(Identity& identity, Move move) {
  off_t offset = 0;
  const auto next = [&](auto& part) {
    if (!part.empty() && move(part.data(), part.size(), offset) != std::ssize(part))
      throw Error(Error::Kind::system, "cannot pass the endpoint's key or allow-list; free some memory");
    offset += std::ssize(part);
  };
  if (identity.key) next(identity.key->bytes);
  for (auto& list : identity.lists) next(list);
}

}  // namespace

pmd_glue::UniqueFd pass_identity(const runtime::Identity& identity, ipc::Request& request) {
  request.has_key = identity.key.has_value();
  for (const std::string& list : identity.lists) request.list_lengths.push_back(list.size());
  const std::uint64_t length = length_of(request);
  if (length == 0) return {};
  pmd_glue::UniqueFd file = ipc::make_sealed_file("tagwire-identity", length);
  for_each_part(identity, std::bind_front(pwrite, file.get()));
  return file;
}

runtime::Identity take_identity(int file, const ipc::Request& request) {
  if (const std::uint64_t length = length_of(request); length > 0) ipc::check_sealed_file(file, {0, length});
  runtime::Identity identity;
  if (request.has_key) identity.key.emplace();
  for (const std::uint64_t length : request.list_lengths) identity.lists.emplace_back(length, ' ');
  for_each_part(identity, std::bind_front(pread, file));
  return identity;
}

}  // namespace tagwire::daemon
