// Reaches a command's servers over the network, through restarts and outages.
#pragma once

#include <deque>

#include "apps/service/caller.hpp"
#include "apps/store/client/mirrors.hpp"

namespace tagwire::store {

class Connections;

class Connection : public Mirror {
 public:
  Connection(Connections& all, Node& node, std::size_t index, Address address);

  // All zeros if the server has not answered.
  [[nodiscard]] const Greeting& greeting() const { return greeting_; }

  void begin_batch() override;
  std::span<std::byte> buffer() override;
  void send(std::size_t length, bool last) override;
  std::optional<Chunk> receive() override;

 private:
  friend class Connections;
  static constexpr std::size_t kGreetingSlot = kWindow;

  struct Slot {
    enum class State : std::uint8_t { answered, waiting, sent } state{};
    Request request;
    service::Caller::Answer answer;
  };

  [[nodiscard]] std::span<std::byte> buffer_of(std::size_t slot) const {
    return buffers_.bytes().subspan(slot * kChunk, kChunk);
  }
  void request(Request::Verb verb, std::size_t length);
  void await(std::size_t slot);
  void advance();
  void on_answer(const service::Caller::Answer& answer);
  void on_greeting(const service::Caller::Answer& answer);
  void give_up(service::Clock::duration silence);

  Connections& all_;
  service::Caller caller_;
  Greeting greeting_;
  Greeting next_greeting_;
  bool greeted_ = false;      // since the last interruption
  Request next_;              // of the batch
  std::uint32_t unread_ = 0;  // of its requests, those for answers that the owner has not taken yet
  bool answers_flow_ = false;
  std::array<Slot, kWindow> slots_;
  SharedBuffer buffers_;
};

class Connections {
 public:
  struct Options {
    std::vector<Address> servers;
    // For any one answer. If it is given, it holds for the first greeting too.
    std::optional<service::Clock::duration> timeout;
    bool one_is_enough = false;  // then, by default, no server is waited for long while another answers
  };

  // Greets the servers. Throws `Error` if two addresses lead to one. The node must reattach.
  Connections(Node& node, const Options& options, service::Log warn);

  [[nodiscard]] std::deque<Connection>& all() { return connections_; }
  [[nodiscard]] Group group();

 private:
  friend class Connection;

  void greet(const Options& options);
  void refuse_twins() const;
  // Waits a moment for completions, and hands them to their connections.
  void turn();

  service::Clock::duration timeout_;
  bool fails_over_;  // from a server that is away, as long as another is left
  service::Log warn_;
  std::deque<Connection> connections_;
  Endpoint endpoint_;  // last, so that it lets go of the buffers first
};

}  // namespace tagwire::store
