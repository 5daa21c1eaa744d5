#pragma once

#include <map>

#include <tagwire/tagwire.hpp>

namespace tagwire::fabric {

// A fenced operation with FI_COMMIT_COMPLETE vouches for the writes before it. These are the ranges that it
// has to have committed.
class Uncommitted {
 public:
  [[nodiscard]] bool full() const { return ranges_.size() >= 1024; }

  void add(Address peer, Key key, Range range) {
    Range& whole = ranges_.try_emplace({peer, key}, range).first->second;
    const std::uint64_t end = std::max(whole.offset + whole.length, range.offset + range.length);
    whole.offset = std::min(whole.offset, range.offset);
    whole.length = end - whole.offset;
  }

  // Posts the commits for one peer, or for all. They have no context.
  Status commit(Endpoint& endpoint, std::optional<Address> peer) {
    for (auto next = peer ? ranges_.lower_bound({*peer, Key{}}) : ranges_.begin();
         next != ranges_.end() && (!peer || next->first.first == *peer); next = ranges_.erase(next)) {
      const Operation operation =
          endpoint.commit(Peer(next->first.first), next->first.second, {&next->second, 1});
      if (!operation) return operation.status();
    }
    return Status::ok;
  }

  // A region that is not persistent has nothing to vouch for.
  void on_committed(const Completion& done) {
    if (done.status != Status::ok && done.status != Status::not_supported)
      failures_.try_emplace(done.peer.address(), done.status);
  }
  // The first failure since the last call. The fence has waited for all that came before it.
  Status take_verdict(Address peer) {
    const auto failure = failures_.extract(peer);
    return failure ? failure.mapped() : Status::ok;
  }

 private:
  std::map<std::pair<Address, Key>, Range> ranges_;
  std::map<Address, Status> failures_;
};

}  // namespace tagwire::fabric
