#include "engine/ops/initiator.hpp"

namespace tagwire::ops {
namespace {

using wire::FrameType;

constexpr std::uint8_t flag_if(bool condition, std::uint8_t flag) { return condition ? flag : 0; }

// A level that doesn't exist becomes `persistent`, which is refused.
constexpr std::uint8_t flags_for(Level level, bool immediate) {
  return static_cast<std::uint8_t>(std::min(level, Level::persistent)) |
         flag_if(immediate, wire::kHasImmediate);
}

wire::Head rma_head(FrameType type, Tag tag, const RmaOptions& options) {
  return {.type = type,
          .flags = static_cast<std::uint8_t>(flags_for(options.level, options.immediate.has_value()) |
                                             flag_if(options.offset != 0, wire::kHasOffset) |
                                             flag_if(options.more, wire::kMore) |
                                             flag_if(options.wait, wire::kWait)),
          .tag = static_cast<std::uint64_t>(tag),
          .offset = options.offset,
          .immediate = options.immediate.value_or(0)};
}

Kind kind_of(FrameType type) {
  switch (type) {
    case FrameType::send: return Kind::send;
    case FrameType::write: return Kind::write;
    case FrameType::read: return Kind::read;
    default: return Kind::finish;
  }
}

std::uint32_t& open_count(Channel& channel, FrameType type) {
  return type == FrameType::send ? channel.open_sends : channel.open_rma;
}

// The peer sends these codes only for a request that it did not act on.
Effect effect_of(Status status) {
  switch (status) {
    case Status::ok: return Effect::complete;
    case Status::no_target:
    case Status::access_denied:
    case Status::out_of_bounds:
    case Status::overloaded:
    case Status::not_supported:
    case Status::declined: return Effect::none;
    default: return Effect::possible;
  }
}

}  // namespace

Initiator::Initiator(Context& context)
    : context_(context),
      awaiting_(context.limits.operations, context.hash_seed),
      requests_(context.limits.operations) {}

Operation Initiator::send(const Peer& peer, std::optional<Tag> tag, ConstBuffers data,
                          const SendOptions& options) {
  const wire::Head head{
      .type = FrameType::send,
      .flags = static_cast<std::uint8_t>(flags_for(options.level, options.immediate.has_value()) |
                                         flag_if(!tag, wire::kUntagged)),
      .tag = static_cast<std::uint64_t>(tag.value_or(Tag{})),
      .immediate = options.immediate.value_or(0)};
  return post(peer, head, data, options.fence, options.context);
}

Operation Initiator::write(const Peer& peer, Tag tag, ConstBuffers data, const RmaOptions& options) {
  return post(peer, rma_head(FrameType::write, tag, options), data, options.fence, options.context);
}

Operation Initiator::read(const Peer& peer, Tag tag, Buffers buffer, const RmaOptions& options) {
  return post(peer, rma_head(FrameType::read, tag, options), buffer, options.fence, options.context);
}

Operation Initiator::finish(const Peer& peer, Tag tag, std::uint32_t code, const FinishOptions& options) {
  return post(peer, rma_head(FrameType::finish, tag, {.wait = options.wait, .immediate = code}),
              ConstBuffers(), options.fence, options.context);
}

// Inlined, so that the head is written straight to its record.
template <class Byte>
[[gnu::always_inline]] inline Operation Initiator::post(const Peer& peer, const wire::Head& head,
                                                        BasicBuffers<Byte> buffers, bool fence,
                                                        std::uint64_t context) {
  if (!Context::is_valid(peer)) return Status::invalid_argument;
  if (head.level() == Level::persistent) return Status::not_supported;
  if (!context_.completions.has_room() || requests_.available() == 0) return Status::try_again;
  Channel* channel = context_.reach(peer);
  if (channel == nullptr) return Status::overloaded;
  if (open_count(*channel, head.type) >= channel->max_requests) return Status::try_again;
  Memory memory;
  if (const Status status = memory.attach(buffers, context_.scratch); status != Status::ok) return status;

  context_.completions.reserve();
  ++open_count(*channel, head.type);
  Request& request = *requests_.create();
  request.head = head;
  request.head.length = memory.size();
  request.owner = this;
  request.memory = memory;
  request.source = &request.memory;
  request.end = head.type == FrameType::read ? 0 : memory.size();
  request.context = context;
  request.fence = fence;
  request.held = (fence && channel->unfenced > 0) || !channel->fenced.empty();
  if (!request.held) ++channel->unfenced;
  const Operation operation(make_handle(Holder::initiator, requests_.handle_of(request)));

  if (!context_.join(*channel, channel->requests, request, peer)) {
    fail(request, Status::peer_restarted);
    return operation;
  }
  if (head.level() == Level::reusable && head.type != FrameType::read &&
      request.memory.copy(context_.scratch)) {
    complete(request, Status::ok, Effect::possible);
  }
  request.held ? channel->fenced.push_back(request) : context_.send(*channel, request);
  return operation;
}

void Initiator::lift_fences(Channel& channel) {
  while (!channel.fenced.empty() && !channel.ending) {
    auto& request = static_cast<Request&>(channel.fenced.front());
    if (request.fence && channel.unfenced > 0) return;
    channel.fenced.pop_front();
    request.held = false;
    ++channel.unfenced;
    context_.send(channel, request);
  }
}

bool Initiator::can_restart(const Channel& channel) {
  return std::ranges::none_of(channel.requests, [&](const ChannelMember& member) {
    const auto& request = static_cast<const Request&>(member);
    return request.pulled || (request.started && request.head.id < channel.delivered_below);
  });
}

void Initiator::restart(Channel& channel) {
  channel.next_request = channel.delivered_below = 0;
  channel.send_credit = {};
  for (ChannelMember& member : channel.requests) {
    auto& request = static_cast<Request&>(member);
    if (request.held) continue;
    awaiting_.erase(request);
    unlist<Unconfirmed>(request);
    unlist<Outbound>(request);
    if (request.head.type == FrameType::send)
      request.head.flags &= static_cast<std::uint8_t>(~wire::kHeaderOnly);
    request.started = request.head_written = request.wants_prompt_ack = false;
    request.needs_result = true;
    request.sent = request.charge = 0;
    request.end = request.head.type == FrameType::read ? 0 : request.head.length;
    channel.outbox.push(request);
  }
}

void Initiator::on_start(Outbound& outbound) {
  auto& request = static_cast<Request&>(outbound);
  Channel& channel = *request.channel;
  wire::Head& head = request.head;
  head.id = channel.next_request++;

  if (head.type == FrameType::send) {
    if (head.length <= channel.max_eager && channel.send_credit.take(charge_for(head.length))) {
      request.charge = charge_for(head.length);
      request.needs_result = head.level() == Level::visible;
      request.wants_prompt_ack = !request.needs_result && !request.completed;
    } else {
      head.flags |= wire::kHeaderOnly;
      request.end = 0;
    }
  }
  if (request.needs_result) awaiting_.insert(request, head.id, channel.serial);
}

void Initiator::on_drained(Outbound& outbound) {
  auto& request = static_cast<Request&>(outbound);
  if (request.withdrawn) return requests_.destroy(request);
  if (request.needs_result) return;
  // Behind a lost head the peer only holds the message, and would drop it if this side died now.
  if (request.head.id >= request.channel->delivered_below)
    return request.channel->unconfirmed.push_back(request);
  end(request, Status::ok, Effect::complete);
}

Verdict Initiator::on_progress(Channel& channel, const wire::Frame& frame) {
  if (frame.id > channel.next_request) return Verdict::violation;
  channel.send_credit.raise_limit(frame.value);
  if (frame.id <= channel.delivered_below) return Verdict::accepted;
  channel.delivered_below = frame.id;
  for (auto next = channel.unconfirmed.begin(); next != channel.unconfirmed.end();) {
    auto& request = static_cast<Request&>(*next++);
    if (request.head.id < frame.id) end(request, Status::ok, Effect::complete);
  }
  return Verdict::accepted;
}

Verdict Initiator::on_response(Channel& channel, const wire::Frame& frame) {
  Request* request = find(channel, frame.id);
  if (request == nullptr) return Verdict::accepted;
  if (request->head.type != FrameType::read || !within(frame, request->head.length))
    return Verdict::violation;

  const auto confirm = [&](wire::Code code) {
    context_.note(channel, FrameType::done, frame.id, wire::Outcome{.code = code}.pack());
  };
  if (frame.level() == Level::persistent) {
    confirm(wire::Code::not_supported);
    end(*request, Status::not_supported, Effect::none);
    return Verdict::accepted;
  }

  if (!request->arrived.add(frame.value, frame.payload.size(), channel.runs)) return Verdict::no_room;
  request->memory.scatter(frame.value, frame.payload);
  if (request->arrived.prefix() == request->head.length) {
    if (frame.level() == Level::visible) confirm(wire::Code::ok);
    end(*request, Status::ok, Effect::complete);
  }
  return Verdict::accepted;
}

Verdict Initiator::on_result(Channel& channel, const wire::Frame& frame) {
  const auto outcome = wire::Outcome::unpack(frame.value);
  const Status status = wire::status_of(outcome.code);
  for (std::uint32_t index = 0; index < outcome.count; ++index) {
    Request* request = find(channel, frame.id + index);
    if (request == nullptr) continue;
    // A read succeeds by its data alone, and nothing can succeed before it was sent.
    if (status == Status::ok && (request->head.type == FrameType::read || !request->head_written)) {
      return Verdict::violation;
    }
    end(*request, status, effect_of(status));
  }
  return Verdict::accepted;
}

Verdict Initiator::on_pull(Channel& channel, const wire::Frame& frame) {
  Request* request = find(channel, frame.id);
  if (request == nullptr || request->pulled) return Verdict::accepted;
  if (request->head.type == FrameType::read || !request->head_written || frame.value > request->head.length) {
    return Verdict::violation;
  }
  request->pulled = true;
  request->sent = 0;
  request->end = frame.value;
  unlist<Outbound>(*request);
  if (frame.value > 0) context_.send(channel, *request);
  return Verdict::accepted;
}

Verdict Initiator::on_hold(Channel& channel, const wire::Frame& frame) {
  Request* request = find(channel, frame.id);
  if (request != nullptr && request->head_written && !request->pulled) unlist<Outbound>(*request);
  return Verdict::accepted;
}

bool Initiator::cancel(std::uint64_t slot) {
  Request* request = requests_.find(slot);
  return request != nullptr && cancel(*request);
}

void Initiator::cancel_all() {
  requests_.for_each([this](Request& request) { cancel(request); });
}

bool Initiator::cancel(Request& request) {
  if (request.completed) return false;
  if (request.started) context_.note(*request.channel, FrameType::cancel, request.head.id, request.charge);
  fail(request, Status::cancelled);
  return true;
}

void Initiator::fail(ChannelMember& member, Status status) {
  auto& request = static_cast<Request&>(member);
  end(request, status, request.head_written ? Effect::possible : Effect::none);
}

void Initiator::complete(Request& request, Status status, Effect effect) {
  if (std::exchange(request.completed, true)) return;
  const Channel& channel = *request.channel;
  context_.completions.push(
      {.context = request.context,
       .kind = kind_of(request.head.type),
       .status = status,
       .effect = effect,
       .peer =
           Peer(channel.address, request.pinned_identity != 0 ? request.pinned_identity : channel.identity),
       .tag = Tag{request.head.tag},
       .length = status == Status::ok ? request.head.length : 0});
}

void Initiator::end(Request& request, Status status, Effect effect) {
  complete(request, status, effect);
  Channel& channel = *request.channel;
  --open_count(channel, request.head.type);
  if (!request.held) --channel.unfenced;
  awaiting_.erase(request);
  unlist<OfChannel>(request);
  unlist<Unconfirmed>(request);
  Outbox::withdraw(request);
  request.memory.release(context_.scratch);
  request.arrived.release(channel.runs);
  if (request.frames == 0) requests_.destroy(request);
  if (!channel.fenced.empty()) lift_fences(channel);
}

}  // namespace tagwire::ops
