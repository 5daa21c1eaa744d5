// What the C API stands on. Inline mode and the queued modes each implement these two classes.
#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/base/answer.hpp"
#include "engine/base/work.hpp"
#include "engine/runtime/identity.hpp"
#include "rma/persistent_mapping.hpp"

namespace tagwire::backends {

using base::Answer;
using base::Verb;
using base::Work;
using base::WorkRequest;

class EndpointBackend {
 public:
  explicit EndpointBackend(Address own) : address(own) {}
  virtual ~EndpointBackend() = default;

  // Starts an operation that has passed `ops::check`. It may change the request.
  virtual Operation post(WorkRequest& request) = 0;
  // Waits for the answer to a question, which for `close` comes once the endpoint has closed.
  virtual Status query(const WorkRequest& question, Answer& answer) = 0;
  // Without a timeout it looks once.
  virtual std::size_t poll(std::span<tw_completion> completions, std::optional<Duration> timeout) = 0;
  virtual void flush() {}
  virtual int descriptor() = 0;
  // Makes the descriptor readable at the next completion. False if one is waiting already.
  virtual bool prepare_wait() = 0;

  const Address address;
  std::size_t aliases_told = 0;  // to its engine
  bool moved_packets = false;    // a poll that did not wait has run the engine, and found it work
};

class NodeBackend {
 public:
  virtual ~NodeBackend() = default;

  // The endpoint must go before the node does.
  virtual std::unique_ptr<EndpointBackend> open_endpoint(const EndpointOptions& options,
                                                         const runtime::Identity& identity) = 0;
  // What each endpoint's identity starts from.
  [[nodiscard]] virtual runtime::Identity identity() const { return {}; }
  // Whether a call on one endpoint runs the others too.
  [[nodiscard]] virtual bool runs_in_calls() const { return false; }
  virtual NodeInfo info() = 0;
  virtual std::string metrics() = 0;
  // A line for the engine's `Inspector`, and its answer. Throws `Error`.
  virtual std::string command(const std::string& line);
  virtual Counters counters() = 0;

  virtual void add_mapping(std::shared_ptr<rma::PersistentMapping> mapping) = 0;
  virtual void remove_mapping(const rma::PersistentMapping& mapping) = 0;

  // Whole pages, zeroed. Any memory will do where the engine is in this process. Throws `Error`.
  virtual std::byte* allocate(std::size_t size);
  virtual void free(Bytes memory);
  // Lets a daemon reach memory that the program has mapped from a sealed file. The first throws `Error`.
  virtual void share(Bytes /*memory*/, int /*file*/, std::uint64_t /*offset*/) {}
  virtual void unshare(Bytes /*memory*/) {}
  // Where the rings have a buffer that this node allocated.
  virtual std::uint64_t ring_offset(ConstBytes buffer) {
    return reinterpret_cast<std::uintptr_t>(buffer.data());
  }
};

}  // namespace tagwire::backends
