// The object store's client, whose calls block.
#pragma once

#include <functional>
#include <map>
#include <vector>

#include "apps/store/protocol.hpp"

namespace tagwire::store {

// How a call went on one server.
struct Outcome {
  std::string problem;       // the cause and the cure of a failure, or nothing
  bool interrupted = false;  // either side's daemon or endpoint went away, so it is worth trying again
  bool missing = false;      // there is no such object
};

// A source or sink may throw, after which the client must not be used again. If the node reattaches, a call
// first waits for a daemon that is restarting.
class Client {
 public:
  // Fills the buffer, except at the end, and returns how far.
  using Source = std::function<std::size_t(std::span<std::byte>)>;
  // Gets the bytes in order, with the whole size. At least one call is made.
  using Sink = std::function<void(std::span<const std::byte>, std::uint64_t size)>;

  explicit Client(Node& node) : endpoint_(node.endpoint({.max_operations = 4096, .max_peers = 256})) {}

  // To all servers in parallel. One that fails is left behind, and the others go on.
  std::vector<Outcome> put(const std::vector<Address>& servers, const std::string& name,
                           const Source& source);
  std::vector<Outcome> remove(const std::vector<Address>& servers, const std::string& name);

  Outcome get(Address server, const std::string& name, const Sink& sink) {
    return fetch(server, Verb::get, name, sink);
  }
  // Sizes by name.
  Outcome list(Address server, std::map<std::string, std::uint64_t>& objects);

 private:
  using Buffer = std::array<std::byte, kChunk>;

  // One server's part in a transfer.
  struct Party {
    Peer peer;
    std::uint64_t transfer = 0;
    Outcome outcome;
    std::uint64_t greeting = 0;  // the context of its first request, until the server has taken that
    std::array<std::optional<Target>, kWindow> targets;  // by slot, while unanswered
    std::array<Completion, kWindow> answers;
  };

  void begin(const std::vector<Address>& servers);
  void request(std::size_t party, std::size_t slot, Request request, const std::string& name);
  std::size_t take_completions();
  void await(std::size_t slot);
  void on_completion(const Completion& done);
  void fail(Party& party, Status status);
  void fail(Party& party, const Outcome& outcome);
  [[nodiscard]] bool any_left() const;
  std::vector<Outcome> end();
  Outcome fetch(Address server, Verb verb, const std::string& name, const Sink& sink);

  std::unique_ptr<Buffer[]> buffers_ = std::make_unique_for_overwrite<Buffer[]>(kWindow);
  std::vector<Party> parties_;
  std::map<std::uint64_t, std::vector<std::byte>> messages_;  // being sent, by context
  std::uint64_t last_number_ = 0;
  bool daemon_away_ = false;
  bool daemon_stayed_away_ = false;  // for all of the wait before this call
  std::chrono::steady_clock::time_point greeted_;
  Endpoint endpoint_;  // last, so that it lets go of the buffers first
};

}  // namespace tagwire::store
