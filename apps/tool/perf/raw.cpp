// The ceiling that the engine is measured against. Each frame is encrypted, sent, decrypted,
// checked and copied out, and nothing else happens: no matching, no retransmission, no completions.
#include "apps/tool/perf/run.hpp"
#include "engine/api/handles.hpp"
#include "engine/backends/inline/inline_node.hpp"
#include "engine/base/address_table.hpp"
#include "pmd_glue/os/backoff.hpp"

namespace tagwire::tool::perf {
namespace {

// In the header's flags. Its session field holds an offset or a count.
enum class RawKind : std::uint8_t { hello, data, last_data, seen, end };

// Frames that `raw-send` may be ahead, so that a link with no back-pressure does not drop them.
constexpr std::uint64_t kWindowBytes = 1 << 20;
constexpr std::uint64_t kMaxWindow = 768;
constexpr auto kSilenceTimeout = 5000ms;

struct RawFrame {
  RawKind kind;
  std::uint64_t value;
  std::uint64_t number;
  ConstBytes payload;
};

backends::InlineNode& inline_host(const Node& node) {
  return dynamic_cast<backends::InlineNode&>(api::backend_of(node));
}

std::unique_ptr<pmd_glue::Binding> take_port(const Node& node) {
  return inline_host(node).shard().link().bind({});
}

// Has the link to itself, and gives the port back at its end.
class RawPort {
 public:
  // The two directions share a key, so their packet numbers start far apart.
  RawPort(Node& node, std::unique_ptr<pmd_glue::Binding> binding, const Plan& plan, Address peer,
          std::uint64_t first_number)
      : presence_(&inline_host(node).progress_thread()),
        shard_(inline_host(node).shard()),
        link_(shard_.link()),
        binding_(std::move(binding)),
        port_(binding_->port),
        key_(secret_of(plan), inline_host(node).security()),
        segment_(plan.mtu - base::ip_of(peer.ip).udp_overhead() - wire::kHeaderSize - wire::kAuthTagSize),
        window_(std::min(kMaxWindow, kWindowBytes / std::clamp<std::uint64_t>(plan.size, 1, segment_))),
        number_(first_number) {
    link_.listen(*binding_);
  }
  RawPort(const RawPort&) = delete;
  RawPort& operator=(const RawPort&) = delete;
  ~RawPort() { link_.forget(*binding_); }

  [[nodiscard]] std::uint64_t window() const { return window_; }
  [[nodiscard]] std::uint64_t next_number() const { return number_; }
  [[nodiscard]] std::uint64_t data_frames() const { return data_frames_; }
  void flush() {
    link_.flush();
    unflushed_ = 0;
  }

  void send(RawKind kind, std::uint64_t value, ConstBytes payload = {}) {
    Burst* burst = link_.reserve();
    for (; burst == nullptr; burst = link_.reserve()) std::this_thread::yield();
    const Bytes packet = burst->add(wire::kHeaderSize + payload.size() + wire::kAuthTagSize);
    wire::write_header(packet.data(), {wire::PacketType::data, static_cast<std::uint8_t>(kind),
                                       wire::SessionId{value}, number_});
    key_.seal(number_++, packet, wire::kHeaderSize, payload.empty() ? packet.first(0) : payload);
    link_.commit(port_, remote, {});
    unflushed_ += packet.size();
    if (unflushed_ + packet.size() > Burst::kMaxBytes) flush();
  }

  template <class BeforeEach>
  void send_message(ConstBytes message, BeforeEach before_each) {
    for (std::size_t offset = 0;; offset += segment_) {
      before_each();
      ++data_frames_;
      if (message.size() - offset <= segment_)
        return send(RawKind::last_data, offset, message.subspan(offset));
      send(RawKind::data, offset, message.subspan(offset, segment_));
    }
  }

  // Polls until `done`, placing data in `message`. False after `patience` of silence.
  template <class OnFrame, class Done>
  bool receive_until(Bytes message, Clock::duration patience, OnFrame on_frame, Done done) {
    Time silent_since = kNever;
    for (unsigned empty = 0; !done(); flush()) {
      if (receive(message, on_frame)) {
        empty = 0;
        silent_since = kNever;
        backoff_.reset();
      } else if (++empty > 256) {
        const Time now = Clock::now();
        silent_since = std::min(silent_since, now);
        if (now - silent_since > patience) return false;
        pmd_glue::idle_for(backoff_.next(now));
      }
    }
    return true;
  }

  AddressPair remote;
  bool engine_turns = false;

 private:
  static crypto::Secret secret_of(const Plan& plan) {
    crypto::Secret secret;
    secret.bytes = plan.raw_key;
    return secret;
  }

  template <class OnFrame>
  bool receive(Bytes message, OnFrame on_frame) {
    bool any = false;
    const auto arrivals = engine_turns ? shard_.begin_turn(/*linger=*/false) : link_.receive();
    for (const pmd_glue::Arrival& arrival : arrivals) {
      for (const Bytes packet : arrival.port == port_ ? arrival.datagrams : Datagrams()) {
        const auto header = wire::read_header(packet);
        if (!header || !key_.open(header->number, packet)) continue;
        const ConstBytes payload = wire::frames_of(packet);
        const RawFrame frame{static_cast<RawKind>(header->flags), static_cast<std::uint64_t>(header->session),
                             header->number, payload};
        if (!payload.empty() && frame.value < message.size() &&
            payload.size() <= message.size() - frame.value)
          std::memcpy(&message[frame.value], payload.data(), payload.size());
        any = true;
        remote = arrival.ends;
        on_frame(frame);
      }
    }
    if (engine_turns) shard_.end_turn(arrivals);
    return any;
  }

  backends::ProgressThread::CallGuard presence_;
  runtime::Shard& shard_;
  pmd_glue::Link& link_;
  std::unique_ptr<pmd_glue::Binding> binding_;
  std::uint16_t port_;
  crypto::PacketKey key_;
  std::size_t segment_;
  std::uint64_t window_;
  std::uint64_t number_;
  std::uint64_t data_frames_ = 0;
  std::size_t unflushed_ = 0;
  pmd_glue::Backoff backoff_{/*link_wakes=*/false};
};

// Repeats `kind` until it is echoed, and returns the echo's value.
std::uint64_t exchange(RawPort& port, RawKind kind) {
  std::optional<std::uint64_t> echo;
  for (const auto give_up = Clock::now() + kSilenceTimeout; !echo && Clock::now() < give_up;) {
    port.send(kind, 0);
    port.receive_until(
        {}, 50ms,
        [&](const RawFrame& frame) {
          if (frame.kind == kind) echo = frame.value;
        },
        [&] { return echo.has_value(); });
  }
  if (!echo) throw failure("the server stopped answering; the raw tests need a link that loses nothing");
  return *echo;
}

}  // namespace

Result run_raw_client(Node& node, Address server, const Plan& plan, Extent extent) {
  RawPort port(node, take_port(node), plan, server, 0);
  port.remote = {{base::ip_of(server.ip), server.port}};
  Lanes buffers(plan, {node});
  // The server starts when its `Ready` is acknowledged, and it may have sent that more than once.
  port.engine_turns = true;
  exchange(port, RawKind::hello);
  port.engine_turns = false;

  Result result;
  std::uint64_t seen = 0;
  bool answered = false;
  const auto on_frame = [&](const RawFrame& frame) {
    if (frame.kind == RawKind::seen) seen = frame.value;
    answered |= frame.kind == RawKind::last_data;
  };
  const auto await = [&](auto done) {
    // af_packet can keep the end of a burst until the next frame is sent.
    for (int waits = 0; !port.receive_until(buffers.incoming(0), kSilenceTimeout / 50, on_frame, done);
         ++waits) {
      if (waits == 50)
        throw failure("the server stopped answering; the raw tests need a link that loses nothing");
      port.send(RawKind::hello, 0);
    }
  };
  const auto window_open = [&] { return port.next_number() - seen < port.window(); };

  // Reading the clock for each small message would slow the ceiling, so `raw-send` times them in groups.
  const std::uint64_t group = plan.test == Test::raw_send && plan.size < 16384 ? 32 : 1;
  const auto begin = Clock::now();
  for (auto now = begin; result.ops < extent.count && now - begin < extent.time;) {
    port.send_message(buffers.outgoing(0), [&] {
      if (!window_open()) await(window_open);
    });
    if (plan.test == Test::raw_pingpong) {
      port.flush();
      await([&] { return std::exchange(answered, false); });
      buffers.check_incoming(0, plan.size);
    }
    buffers.next_round(0);
    if (++result.ops % group != 0) continue;
    const auto before = std::exchange(now, Clock::now());
    result.latency_ns->record(static_cast<std::uint64_t>((now - before).count()) / group);
  }
  const std::uint64_t arrived = exchange(port, RawKind::end);
  result.elapsed = Clock::now() - begin;
  result.errors = buffers.errors() + (port.data_frames() - std::min(arrived, port.data_frames()));
  result.packets.data = result.packets.all = port.data_frames() * (plan.test == Test::raw_pingpong ? 2 : 1);
  return result;
}

std::uint64_t serve_raw(Node& node, const Plan& plan, Address client,
                        const std::function<void(std::uint16_t)>& announce) {
  Lanes buffers(plan, {node});
  auto binding = take_port(node);
  announce(binding->port);
  RawPort port(node, std::move(binding), plan, client, std::uint64_t{1} << 63);

  std::uint64_t arrived = 0;
  std::uint64_t reported = 0;
  bool ended = false;
  const auto on_frame = [&](const RawFrame& frame) {
    if (frame.kind == RawKind::hello || frame.kind == RawKind::end) {
      ended |= frame.kind == RawKind::end;
      return port.send(frame.kind, arrived);
    }
    ++arrived;
    if (frame.number - reported >= port.window() / 4) port.send(RawKind::seen, reported = frame.number);
    if (frame.kind != RawKind::last_data) return;
    if (plan.test == Test::raw_pingpong) {
      port.send_message(buffers.incoming(0), [] {});
    } else {
      buffers.check_incoming(0, plan.size);
      buffers.next_round(0);
    }
  };
  port.receive_until(buffers.incoming(0), kSilenceTimeout, on_frame, [&] { return ended; });
  return buffers.errors();
}

}  // namespace tagwire::tool::perf
