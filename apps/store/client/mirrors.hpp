// The servers of one command, and batches that go to several of them at once.
#pragma once

#include "apps/store/client/exchange.hpp"

namespace tagwire::store {

struct Mirror {
  Channel& channel;
  std::size_t index = 0;  // in the order in which the user gave them
  std::uint16_t version = 0;

  // One that has failed takes no further part in the command.
  [[nodiscard]] bool failed() const { return channel.failed(); }
  [[nodiscard]] std::string name() const { return channel.address().to_string(); }
};
using Group = std::vector<Mirror*>;

// Hears how a command on many objects goes.
class Observer {
 public:
  virtual ~Observer() = default;
  // Something went wrong with one object, on that mirror or else on this host. The command goes on, and
  // fails.
  virtual void error(std::string_view name, const Mirror* mirror, const std::string& problem) = 0;
  virtual void warning(const std::string& text) = 0;
  virtual void progress(std::uint64_t bytes, std::optional<std::uint64_t> total) = 0;
};

class Mirrors {
 public:
  // Sends a record to the whole group. False says that nobody takes the rest of this object.
  using Send = std::function<bool(const Record&)>;

  // It has either puts and removals, or questions. If a restart on either side interrupts it, it runs again
  // for those mirrors. Any part may throw, after which the mirrors must not be used again.
  struct Batch {
    std::function<void(const Send&)> produce;
    std::function<void(Mirror&, const Record&)> consume;
    std::function<bool()> may_repeat = [] { return true; };
  };

  // Greets the servers. If the command `only_reads`, then once one has answered, the others get 2 s more.
  Mirrors(Node& node, const std::vector<Address>& servers, service::Clock::duration timeout, bool only_reads);

  [[nodiscard]] std::span<Mirror> all() { return mirrors_; }
  [[nodiscard]] Group working();
  void run(Group group, const Batch& batch);

 private:
  void greet(const Group& group, bool impatient);

  Client client_;
  std::vector<Mirror> mirrors_;
};

// Calls `run` with one part of `items` after another, each small enough for a batch. A server holds a batch's
// drafts beside the objects that they replace, and an interrupted batch starts again, so its bytes are
// limited too.
template <class Items, class BytesOf, class Run>
void in_batches(Items& items, BytesOf bytes_of, Run run, std::size_t most = kMaxBatch) {
  constexpr std::uint64_t kBytes = 64 << 20;
  for (std::span rest(items); !rest.empty();) {
    std::size_t count = 0;
    for (std::uint64_t bytes = 0; count < std::min(rest.size(), most) && bytes < kBytes; ++count)
      bytes += bytes_of(rest[count]);
    run(rest.first(count));
    rest = rest.subspan(count);
  }
}

}  // namespace tagwire::store
