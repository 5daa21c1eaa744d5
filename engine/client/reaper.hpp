#pragma once

#include "engine/client/conduit.hpp"
#include "engine/client/ledger.hpp"

namespace tagwire::client {

// Takes completions from the queue, and brings what was copied home first. Once the daemon is lost it makes
// the completions that will never come.
class Reaper {
 public:
  Reaper(Conduit& conduit, Ledger& ledger) : conduit_(conduit), ledger_(ledger) {}

  [[nodiscard]] bool ready() const {
    return conduit_.done.waiting() != 0 || (conduit_.lost() && !ledger_.empty());
  }
  std::size_t reap(std::span<Completion> out);
  // For the completions in the queue, which stay there.
  void bring_all_home();

  // Whether a message in this `receive_many` may have yet to be brought home.
  [[nodiscard]] bool owes_message(std::uint32_t slot) const;

 private:
  void bring_home(const Entry& entry, const queues::Done& done) const;
  std::size_t make_lost(std::span<Completion> out);

  Conduit& conduit_;
  Ledger& ledger_;
  std::size_t next_lost_ = 0;
  std::uint32_t at_home_ = 0;  // of the oldest in the queue
};

}  // namespace tagwire::client
