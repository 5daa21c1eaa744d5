// Creates and completes receives, and divides a buffer for many messages into parts.
#include "engine/ops/receives.hpp"

namespace tagwire::ops {

Receive* Receives::accept(const WorkRequest& request) {
  const bool directed = !is_any(request.work.peer()) && request.work.verb != Verb::receive_claimed;
  transport::PeerHandle from = directed ? context_.hold_peer(request) : nullptr;
  Memory memory;
  if ((directed && !from) || !context_.completions.has_room() || !memory.attach(request, context_.scratch))
    return nullptr;
  Receive& receive = create(memory, request.context);
  // Built in its place, since a copy would stall on the stores that have just made it.
  new (&receive.peer) Peer({request.work.ip, request.work.port}, request.work.identity);
  receive.from = std::move(from);
  receive.pinned_key = context_.key_of(request);
  receive.untagged = request.work.has(Work::kNoTag);
  receive.tag = Tag{receive.untagged ? 0 : request.work.name};
  return &receive;
}

Receive& Receives::create(const Memory& memory, std::uint64_t context) {
  context_.completions.reserve();
  Receive& receive = *pool_.create();
  receive.memory = memory;
  receive.context = context;
  return receive;
}

Receive* Receives::carve(Receive& whole, std::uint64_t length) {
  const std::uint64_t free = whole.memory.size() - whole.offset;
  if ((length > free && whole.offset > 0) || !context_.has_room_unasked()) return nullptr;
  Receive* part = &create(whole.memory.part(whole.offset, std::min(length, free)), whole.context);
  part->whole = &whole;
  part->peer = whole.peer;
  part->pinned_key = whole.pinned_key;
  part->offset = whole.offset;
  whole.offset += part->memory.size();
  whole.parts.push_back(*part);
  return part;
}

void Receives::seal(Receive& whole, Status status) {
  unlist<OfChannel>(whole);
  whole.sealed = true;
  whole.ending = status;
  release_if_done(whole);
}

void Receives::release_if_done(Receive& whole) {
  if (!whole.sealed || !whole.parts.empty()) return;
  context_.completions.push({.context = whole.context,
                             .kind = Kind::release,
                             .status = whole.ending,
                             .effect = whole.ending == Status::ok ? Effect::complete
                                       : whole.offset > 0         ? Effect::possible
                                                                  : Effect::none,
                             .peer = whole.peer,
                             .tag = whole.tag,
                             .length = whole.offset});
  pool_.destroy(whole);
}

void Receives::deliver(Receive& receive, const wire::Head& head, const Peer& from) {
  const bool fits = head.length <= receive.memory.size();
  context_.stats.bytes_received.add(fits ? head.length : receive.memory.size());
  context_.complete(base::to_c({.context = receive.context,
                                .kind = Kind::receive,
                                .status = fits ? Status::ok : Status::truncated,
                                .effect = fits ? Effect::complete : Effect::possible,
                                .peer = receive.name_for(from),
                                .tag = Tag{head.tag},
                                .length = head.length,
                                .offset = receive.offset,
                                .immediate = head.optional_immediate(),
                                .last = receive.whole == nullptr}));
  erase(receive);
}

void Receives::fail(Receive& receive, Status status, Effect effect) {
  context_.complete(base::to_c({.context = receive.context,
                                .kind = Kind::receive,
                                .status = status,
                                .effect = effect,
                                .peer = receive.peer,
                                .tag = receive.tag,
                                .offset = receive.offset,
                                .last = receive.whole == nullptr}));
  erase(receive);
}

void Receives::erase(Receive& receive) {
  Receive* whole = receive.whole;
  receive.memory.release(context_.scratch);
  pool_.destroy(receive);
  if (whole != nullptr) release_if_done(*whole);
}

}  // namespace tagwire::ops
