// A volume's client, which carries commands through restarts of the server, the daemon and the network.
#pragma once

#include <vector>

#include <boost/container/static_vector.hpp>

#include "apps/service/caller.hpp"
#include "apps/service/members.hpp"
#include "apps/service/waiter.hpp"
#include "apps/volume/client/replay_log.hpp"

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

  enum class Role : std::uint8_t {
    reader,
    benchmark,  // writes, but takes the volume from nobody
    writer,     // takes it from a writer that is silent
    heir,       // of a guest that migrates: takes it also from one that rests, and waits for that
    usurper,    // takes it from any
  };

  struct Options {
    Address server;
    std::string name;                  // empty for the server's only volume
    service::Clock::duration timeout;  // for each command, its repeats included
    Role role{};
  };

  // What a guest knows of its disk. It is as that guest left it while the volume's author is one of the two.
  struct Past {
    std::uint64_t volume = 0;    // 0 for a guest that has only just started
    std::uint64_t writer = 0;    // its last attachment, or 0 if it has had none
    std::uint64_t author = 0;    // when that one began, until it has written
    std::uint64_t progress = 0;  // the most that it has seen

    bool operator==(const Past&) const = default;
  };

  // Meets the server, and becomes the writer at once if that fences nobody. Throws `Error`, as for a volume
  // that is in use. The node must reattach.
  Client(Node& node, const Options& options, Log log);

  // Becomes the writer for this guest, unless the volume is not the guest's own as it left it. That is
  // checked before anybody is fenced. No command may be open.
  void claim(const Past& guest);
  // The same, and it waits for the outcome. Returns whether there is no refusal. Throws `Error` at the
  // time-out.
  [[nodiscard]] bool take(const Past& guest);
  [[nodiscard]] bool is_claiming() const { return claim_.has_value(); }
  // The guest's past from now on.
  [[nodiscard]] const Past& past() const { return past_; }
  // Why the last claim has failed, or nothing.
  [[nodiscard]] const std::string& refusal() const { return refusal_; }
  [[nodiscard]] Error failure(const std::string& problem) const;

  [[nodiscard]] const Description& description() const { return description_; }
  [[nodiscard]] bool read_only() const { return options_.role == Role::reader; }
  [[nodiscard]] bool is_writer() const { return past_.writer != 0; }
  [[nodiscard]] bool fenced() const { return state_ == State::fenced; }
  [[nodiscard]] service::Clock::duration timeout() const { return options_.timeout; }
  [[nodiscard]] Role role() const { return options_.role; }
  [[nodiscard]] bool server_is_away() const { return !caller_.trouble().empty(); }
  // There is one for each of the server's threads, up to a few.
  [[nodiscard]] std::span<Endpoint> endpoints() { return lanes_.all; }

  [[nodiscard]] std::size_t open_commands() const { return open_; }
  // Each gets exactly one result, after the last access to its data.
  void submit(const Command& command);
  // Does what can be done without waiting, and returns whether there was anything.
  bool turn();
  // Those of the last turn.
  [[nodiscard]] std::span<const Result> results() const { return results_; }

  // While its guest is stopped, a writer keeps nothing unflushed, and lets an heir take the volume.
  void set_resting(bool resting);
  // Whether it was fenced while it rested.
  [[nodiscard]] bool passed_on() const { return passed_on_; }
  // Has the kernel provide the log's memory now. No change may have been made yet.
  void touch_log() {
    if (unflushed_) std::ranges::fill(unflushed_->memory(), std::byte{0});
  }

  // Lets the time of all open commands run out. One that the server has begun lands before any later command.
  void time_out_now();

  // Flushes, and waits for that. No command may be open. Throws `Error` if writes may be left unflushed.
  void detach();

 private:
  static constexpr std::size_t kOwnSlots = 32;

  enum class State : std::uint8_t {
    greeting,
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
    service::Clock::time_point not_before;
  };

  [[nodiscard]] bool is(State state) const { return state_ == state && !caller_.interrupted(); }
  [[nodiscard]] std::string trouble() const;
  Slot& take_slot(const Request& request, bool own);
  void open_lanes(Node& node);
  void send(Slot& slot);
  void send_waiting();
  [[nodiscard]] bool may_send(const Request& change) const;
  void replay();
  void flush_or_ping();
  void expire();

  void on_answer(const service::Caller::Answer& answer);
  void on_answer(Slot& slot, Fault fault);
  void greet(Verb verb);
  void on_description(Verb verb);
  void decide_on_claim();
  [[nodiscard]] std::string objection_to(const Past& guest) const;
  [[nodiscard]] std::string objection_to_resuming() const;
  [[nodiscard]] std::string objection_to_taking() const;
  [[nodiscard]] std::string other_writer() const;
  void resume();
  void wait_for_room(Slot& slot, Fault fault);
  void repeat_later(Slot& slot);
  void end(Slot& slot, Fault fault);
  template <class Condition>
  void turn_until(Condition done);

  Options options_;
  std::uint64_t name_number_ = number_of(options_.name);
  Log log_;
  Past past_;
  std::optional<Past> claim_;
  std::uint64_t next_ticket_ = 0;  // for that claim
  std::string refusal_;
  Description description_;
  Description answer_;
  State state_ = State::greeting;
  service::Clock::time_point now_ = service::Clock::now();
  service::Clock::time_point writer_silent_since_ = service::Clock::time_point::max();
  service::Clock::time_point next_expiry_check_;

  std::optional<ReplayLog> unflushed_;  // only a writer has one
  std::vector<ReplayLog::Entry> to_replay_;
  service::Clock::time_point flush_by_ = service::Clock::time_point::max();
  service::Clock::time_point ping_at_;
  bool flushing_or_pinging_ = false;
  bool resting_ = false;
  bool passed_on_ = false;
  service::Clock::time_point disk_full_until_;

  std::vector<Slot> slots_{kDepth + kOwnSlots};
  std::vector<Slot*> free_;
  std::vector<Slot*> waiting_;  // in the order of their submission
  std::vector<Slot*> sent_;
  std::vector<Result> results_;
  std::size_t open_ = 0;
  std::uint64_t last_order_ = 0;
  service::Caller caller_;
  service::Members lanes_;  // last, so that they let go of the buffers first
};

}  // namespace tagwire::volume
