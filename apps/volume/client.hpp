// A volume's client, which carries commands through restarts of the server, the daemon and the network.
#pragma once

#include <vector>

#include <boost/container/static_vector.hpp>

#include "apps/service/caller.hpp"
#include "apps/service/waiter.hpp"
#include "apps/volume/replay_log.hpp"

namespace tagwire::volume {

struct Command {
  Verb verb{};
  std::uint8_t flags = 0;
  std::uint64_t offset = 0;
  std::uint32_t length = 0;
  // Of a read or write: up to `kMaxSegments` pieces that add up to `length`. They are exposed in place.
  std::span<const std::span<std::byte>> data;
  std::uint64_t context = 0;
};

struct Result {
  std::uint64_t context = 0;
  Fault fault;
};

// After an interruption the client asks the server for a new epoch, repeats its log of unflushed changes, and
// then repeats the open commands.
// Changes that overlap are never under way together, so the log has them in the order in which they landed.
class Client {
 public:
  // The most commands that the caller may have open.
  static constexpr std::size_t kDepth = 128;

  struct Options {
    Address server;
    service::Clock::duration timeout;  // for each command, its repeats included
    bool read_only = false;            // a reader fences nobody
  };

  // Attaches, or throws `Error`. The node must reattach.
  Client(Node& node, const Options& options, Log log);

  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] bool read_only() const { return writer_ == 0; }
  [[nodiscard]] bool fenced() const { return state_ == State::fenced; }
  [[nodiscard]] Endpoint& endpoint() { return endpoint_; }

  [[nodiscard]] std::size_t open_commands() const { return open_; }
  // Each gets exactly one result, after the last access to its data.
  void submit(const Command& command);
  // Does what can be done without waiting, and returns whether there was anything.
  bool turn();
  // Those of the last turn.
  [[nodiscard]] std::span<const Result> results() const { return results_; }

  // Lets the time of all open commands run out. One that the server has begun lands before any later command.
  void time_out_now();

  // Flushes, and waits for that. No command may be open. Throws `Error` if writes may be left unflushed.
  void detach();

 private:
  static constexpr std::size_t kOwnSlots = 32;

  enum class State : std::uint8_t {
    attaching,
    replaying,
    ready,
    fenced,  // for good
  };

  // A command: the caller's, or one of the client's own for attaching, replaying or flushing.
  struct Slot {
    Request request;
    boost::container::static_vector<std::span<std::byte>, kMaxSegments> data;
    bool own = false;
    std::uint64_t context = 0;
    std::uint64_t order = 0;
    std::uint64_t log_end = 0;  // when it was sent, which tells what a flush covers
    service::Clock::time_point deadline;
  };

  [[nodiscard]] bool is(State state) const { return state_ == state && !caller_.interrupted(); }
  Slot& take_slot(const Request& request, bool own);
  void send(Slot& slot);
  void send_waiting();
  [[nodiscard]] bool may_send(const Request& change) const;
  void replay();
  void flush_or_ping();
  void expire();

  void on_answer(const service::Caller::Answer& answer);
  void on_answer(Slot& slot, Fault fault);
  void on_attached();
  void repeat_later(Slot& slot);
  void end(Slot& slot, Fault fault);
  template <class Condition>
  void turn_until(Condition done);
  [[nodiscard]] Error failure(const std::string& problem) const;

  Options options_;
  Log log_;
  std::uint64_t writer_;
  Description description_;
  Description answer_;
  State state_ = State::attaching;
  service::Clock::time_point now_ = service::Clock::now();
  service::Clock::time_point next_expiry_check_;

  std::optional<ReplayLog> unflushed_;  // only a writer has one
  std::vector<ReplayLog::Entry> to_replay_;
  service::Clock::time_point flush_by_ = service::Clock::time_point::max();
  service::Clock::time_point ping_at_;
  bool flushing_or_pinging_ = false;
  // The writer before may have lost writes. A flush would tell the server that all is well, so this client
  // sends none of its own until its caller has decided to go on, and has given it a command.
  bool in_doubt_ = false;

  std::vector<Slot> slots_{kDepth + kOwnSlots};
  std::vector<Slot*> free_;
  std::vector<Slot*> waiting_;  // in the order of their submission
  std::vector<Slot*> sent_;
  std::vector<Result> results_;
  std::size_t open_ = 0;
  std::uint64_t last_order_ = 0;
  service::Caller caller_;
  Endpoint endpoint_;  // last, so that it lets go of the buffers first
};

}  // namespace tagwire::volume
