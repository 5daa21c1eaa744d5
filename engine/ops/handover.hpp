// What an engine that has been suspended leaves to its successor in another process.
#pragma once

#include <functional>
#include <unordered_map>

#include "engine/base/archive.hpp"
#include "engine/ops/context.hpp"

namespace tagwire::ops {

// It holds the records of the operations, and nothing of a session: no key, and no packet number. Nor does it
// say how much of a payload has arrived, since the peers send those again.
//
// A change to what it holds needs a new `ipc::kClientProtocol`.
class Handover : public base::Archive {
 public:
  // Between the address of a buffer and a place that both processes know. The second throws `Error`.
  std::function<Range(Range)> place_of = std::identity();
  std::function<Range(Range)> address_of = std::identity();
  // Hears the new handle of each operation that has yet to complete.
  std::function<void(std::uint64_t context, std::uint64_t old, std::uint64_t handle)> on_operation;

  // The rest is for the parts of the engine.
  void put_memory(const Memory& memory);
  Memory take_memory(ScratchPool& scratch);
  void put_member(const ChannelMember& member);
  // Puts it on that list of its channel, if it has one.
  void take_member(ChannelMember& member, Members Channel::* list);

  // Reserves room for that many completions, and reports an operation that has any.
  void reopen(Context& context, std::size_t completions, std::uint64_t user_context, std::uint64_t old,
              std::uint64_t handle) const;

  std::unordered_map<std::uint64_t, Channel*> channels{{0, nullptr}};  // by serial
  std::unordered_map<std::uint64_t, std::uint64_t> targets;            // their new handles, by the old
};

}  // namespace tagwire::ops
