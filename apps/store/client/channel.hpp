// Moves the chunks of one transfer after another between a client and each of its servers.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "apps/service/waiter.hpp"
#include "apps/store/protocol.hpp"

namespace tagwire::store {

// How a transfer went.
struct Outcome {
  std::string problem;       // the cause and the cure of a failure, or nothing
  bool interrupted = false;  // either side's daemon or endpoint went away, so it is worth trying again
  Fault fault;               // if the server has said why
};

class Client;

// The way to one server. Its calls block, but the other channels' transfers go on meanwhile. After a failure
// they do nothing until the next `begin`.
class Channel {
 public:
  Channel(Client& client, std::size_t index, Address address)
      : client_(client), index_(index), address_(address) {}

  [[nodiscard]] Address address() const { return address_; }
  [[nodiscard]] const Outcome& outcome() const { return outcome_; }
  [[nodiscard]] bool failed() const { return !outcome_.problem.empty(); }
  void fail(const Outcome& outcome);
  void fail_as_nonsense();
  // Fails it for being silent.
  void give_up();

  // The last transfer must have been settled. A daemon that is restarting is waited for.
  void begin(std::uint16_t version, std::string_view name = {});
  // The place for the next chunk to put, once that is free.
  std::span<std::byte> buffer();
  // Starts a request: a put of the start of `buffer()`, a removal or a hello.
  void request(Verb verb, std::size_t length = 0, bool last = false);
  // Whether any request is unanswered.
  [[nodiscard]] bool busy() const;
  // Waits for all answers.
  void settle();

  struct Chunk {
    std::span<const std::byte> bytes;  // valid until the next call
    std::uint64_t immediate = 0;
  };
  // Gets the next chunk, and asks for up to `ahead` more meanwhile. Nothing after a failure.
  std::optional<Chunk> get(Verb verb, std::size_t ahead);
  // Tells the server to forget the transfer.
  void abandon();

 private:
  friend class Client;
  using Buffer = std::array<std::byte, kChunk>;

  void await(std::size_t slot);
  void on_answer(std::size_t slot, const Completion& done);
  void fail(Status status);
  void check_time();

  Client& client_;
  std::size_t index_;
  Address address_;
  Peer peer_;
  Outcome outcome_;
  Request next_;  // its version, transfer and offset
  std::string name_;
  std::size_t requested_ = 0;
  std::size_t unread_ = 0;      // of those, the gets that the caller has not taken yet
  std::uint64_t greeting_ = 0;  // the context of a hello, until the server has taken it
  service::Clock::time_point last_sign_;
  std::array<std::optional<Target>, kWindow> targets_;  // by slot, while unanswered
  std::array<Completion, kWindow> answers_;
  std::unique_ptr<Buffer[]> buffers_ = std::make_unique_for_overwrite<Buffer[]>(kWindow);
};

// The endpoint that the channels share.
class Client {
 public:
  // A server that owes an answer and gives none for `timeout` is given up. The node must reattach.
  Client(Node& node, const std::vector<Address>& servers, service::Clock::duration timeout);

  [[nodiscard]] std::deque<Channel>& channels() { return channels_; }
  // Waits a moment for completions, and hands them to their channels.
  void turn();

 private:
  friend class Channel;

  void await_daemon();

  service::Clock::duration timeout_;
  std::deque<Channel> channels_;
  std::map<std::uint64_t, std::vector<std::byte>> messages_;  // being sent, by context
  std::uint64_t last_number_ = 0;
  bool daemon_away_ = false;
  bool daemon_stayed_away_ = false;  // for all of the last wait
  Endpoint endpoint_;                // last, so that it lets go of the buffers first
};

}  // namespace tagwire::store
