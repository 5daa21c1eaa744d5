// Tracks the ranges that have been written but not yet committed.
#pragma once

#include <map>

#include <tagwire/tagwire.hpp>

namespace tagwire::fabric {

// A fenced operation with FI_COMMIT_COMPLETE vouches for the writes before it, so it must have these ranges
// committed.
class Uncommitted {
 public:
  [[nodiscard]] bool full() const { return ranges_.size() >= 1024; }

  void add(Address peer, Key key, Range range) {
    Range& whole = ranges_.try_emplace({peer, key}, range).first->second;
    const std::uint64_t end = std::max(whole.offset + whole.length, range.offset + range.length);
    whole.offset = std::min(whole.offset, range.offset);
    whole.length = end - whole.offset;
  }

  // Posts the commits for one peer, or for all. The context of each is its number.
  Status commit(Endpoint& endpoint, std::optional<Address> peer) {
    for (auto next = peer ? ranges_.lower_bound({*peer, Key{}}) : ranges_.begin();
         next != ranges_.end() && (!peer || next->first.first == *peer); next = ranges_.erase(next)) {
      const Operation operation = endpoint.commit(Peer(next->first.first), next->first.second,
                                                  {&next->second, 1}, {.context = next_number_++});
      if (!operation) return operation.status();
    }
    return Status::ok;
  }

  [[nodiscard]] std::uint64_t next_number() const { return next_number_; }

  // A region that is not persistent has nothing to vouch for.
  void on_committed(const Completion& done) {
    if (done.status == Status::ok || done.status == Status::not_supported) return;
    Failures& own =
        failures_.try_emplace(done.peer.address(), Failures{done.context, done.context, done.status})
            .first->second;
    own = {std::min(own.first, done.context), std::max(own.last, done.context), own.status};
  }
  // Of the commits below that number which no earlier fence has answered for. This one has waited for them
  // all.
  Status take_verdict(Address peer, std::uint64_t below) {
    const auto found = failures_.find(peer);
    if (found == failures_.end() || found->second.first >= below) return Status::ok;
    const Status status = found->second.status;
    found->second.first = below;
    if (found->second.last < below) failures_.erase(found);
    return status;
  }

 private:
  struct Failures {
    std::uint64_t first;
    std::uint64_t last;
    Status status;
  };

  std::uint64_t next_number_ = 1;
  std::map<std::pair<Address, Key>, Range> ranges_;
  std::map<Address, Failures> failures_;
};

}  // namespace tagwire::fabric
