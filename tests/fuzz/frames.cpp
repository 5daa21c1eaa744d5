// The frames behind the cipher: a peer with the cluster key sends what the input says, between the
// victim's own calls. Each buffer is freed when it completes, so a sanitizer sees any later access.
#include "tests/fuzz/input.hpp"
#include "tests/sim/scripted_peer.hpp"

namespace tagwire::fuzz {
namespace {

using sim::ScriptedPeer;
using wire::FrameType;

Data row_of(const wire::Head& head, std::size_t payload, int count) {
  const std::uint8_t flags = head.flags_for(payload);
  Data row(wire::kRowHeaderSize + (count * (wire::size_in_row(flags) + payload)));
  std::byte* end = &row[wire::kRowHeaderSize];
  for (; count > 0; --count) end = wire::write_in_row(end, head, flags, payload) + payload;
  wire::write_row_header(row.data(), head.type, flags, head.id, end);
  return row;
}

// `key` is that of the victim's region.
Data next_frame(Input& input, Key key) {
  constexpr std::array kPairs{FrameType::data,   FrameType::cancel, FrameType::done,    FrameType::response,
                              FrameType::result, FrameType::pull,   FrameType::hold,    FrameType::progress,
                              FrameType::close,  FrameType::ack,    FrameType::visible, FrameType::challenge,
                              FrameType::answer, FrameType::report, FrameType::advice,  FrameType::addresses,
                              FrameType::check,  FrameType::echo,   FrameType::resume};
  const std::size_t choice = input.byte() % 28;
  if (choice == 27) return input.bytes(input.byte());
  const std::uint8_t flags = input.byte();
  const std::size_t payload = input.byte() % 2 == 0 ? input.number() % 256 : 16 * (input.number() % 4);
  Data frame(64 + payload);
  std::byte* end = nullptr;
  if (choice < kPairs.size()) {
    const std::uint64_t id = input.number();
    end = wire::write_pair(frame.data(), kPairs.at(choice), flags, id, input.number(), payload);
  } else {
    wire::Head head{static_cast<FrameType>(0x10 + (choice % 6)),
                    flags,
                    input.number(),
                    input.number(),
                    input.number(),
                    input.number(),
                    input.number()};
    head.extra = (input.byte() % 8U) | ((input.byte() % 16U) << 8) | (input.number() << 16);
    if (head.type >= FrameType::atomic) head.length = payload;
    if (head.keyed()) head.tag = static_cast<std::uint64_t>(key);
    if (head.type <= FrameType::read && input.byte() < 100)
      return row_of(head, payload, 1 + (input.byte() % 3));
    end = wire::write_head(frame.data(), head, payload);
    if (payload > 8) end[8] = std::byte{input.byte()};
  }
  frame.resize(static_cast<std::size_t>(end - frame.data()) + payload);
  return frame;
}

class Victim {
 public:
  void step(Input& input) {
    const std::uint8_t choice = input.byte() % 24;
    if (choice < 6 || choice == 9 || choice == 10) {
      post(choice, input);
    } else if (choice == 11) {
      if (peer_.victim.engine.wants_flush())
        peer_.victim.engine.handle_answer(peer_.victim.engine.poll_flush().ticket, input.byte() < 200);
    } else if (choice == 6) {
      peer_.victim.cancel(operations_.empty() ? Operation() : operations_[input.byte() % operations_.size()]);
    } else if (choice == 7) {
      if (const auto message = peer_.victim.claim(Tag{input.number()})) peer_.victim.discard(*message);
    } else if (choice == 8) {
      peer_.pass(Duration(std::int64_t{1} << (input.byte() % 38)));
    } else if (choice == 12) {
      peer_.source_port = ScriptedPeer::kPeer.port + (input.byte() % 3);
    } else if (choice == 13 || choice == 14) {
      // Any frame's start can be the clear part of bulk packets.
      Data header = next_frame(input, key_);
      header.resize(wire::kPairFrameSize);
      if (choice == 14)
        header[0] = static_cast<std::byte>(input.byte() < 128 ? FrameType::data : FrameType::response);
      peer_.send(header, Data(1 + (input.number() % 5000)));
    } else {
      Data frames = next_frame(input, key_);
      if (choice % 2 == 0) std::ranges::copy(next_frame(input, key_), std::back_inserter(frames));
      peer_.send(frames);
    }
    reap();
  }

  void end() {
    peer_.victim.engine.cancel_all();
    reap();
    require(buffers_.empty(), "every operation completes");
  }

 private:
  void post(std::uint8_t choice, Input& input) {
    const std::uint64_t context = operations_.size();
    Data& own = buffers_[context] = Data(input.number() % 5000);
    const Bytes buffer = input.byte() < 128 ? Bytes(own) : peer_.disk->bytes().first(own.size());
    const Peer peer(ScriptedPeer::kPeer);
    const Tag tag{input.number() % 8};
    const std::uint8_t flags = input.byte();
    const auto level = static_cast<Level>(flags % 4);
    const bool fence = flags >= 224;
    const RmaOptions rma{.level = level, .wait = (flags & 4) != 0, .fence = fence, .context = context};
    Endpoint& endpoint = peer_.victim;
    Operation operation;
    switch (choice) {
      case 0: operation = endpoint.receive(tag, buffer, {.context = context}); break;
      case 1: operation = endpoint.receive_many(tag, buffer, {.context = context}); break;
      case 2:
        operation = endpoint.send(peer, tag, buffer, {.level = level, .fence = fence, .context = context});
        break;
      case 3: operation = endpoint.read(peer, tag, buffer, rma); break;
      case 9: operation = endpoint.atomic(peer, tag, {.operands = buffer, .fetched = buffer}, rma); break;
      case 10: {
        const Region region =
            endpoint.open_region(buffer, {.access = Access::all, .single_use = fence, .context = context});
        key_ = region.key();
        operation = static_cast<const Operation&>(region);
        break;
      }
      case 4: operation = endpoint.write(peer, tag, buffer, rma); break;
      default:
        operation = endpoint.expose(buffer, {.peer = fence ? kAnyPeer : peer,
                                             .access = Access::all,
                                             .level = level,
                                             .tag = tag,
                                             .context = context});
    }
    operations_.push_back(operation);
    if (!operation) buffers_.erase(context);
    if (choice == 1) many_.insert(context);
  }

  void reap() {
    for (const Completion& done : peer_.reap()) {
      require(buffers_.contains(done.context), "no operation completes twice");
      if (done.kind != Kind::access && (done.kind != Kind::receive || !many_.contains(done.context)))
        buffers_.erase(done.context);
    }
  }

  ScriptedPeer peer_;
  std::map<std::uint64_t, Data> buffers_;
  std::set<std::uint64_t> many_;
  std::vector<Operation> operations_;
  Key key_{};
};

}  // namespace

void run(Input& input) {
  Victim victim;
  while (!input.empty()) victim.step(input);
  victim.end();
}

}  // namespace tagwire::fuzz
