// The random program of the differential test.
//
// The model runs each operation at once, in the order of posting. The real endpoints have many under way, so
// an operation gets a fence whenever it touches memory that an unfenced one may still use. The program then
// has no race, and exactly one right result. A round ends by reaping every completion, and comparing all
// memory with the model.
//
// Some operations go to a region of a second endpoint, which has the same memory. And in some rounds the
// responder has more completions waiting than a daemon's ring holds, and polls none until the end.
#include "tests/differential/program.hpp"

#include <deque>
#include <functional>
#include <map>
#include <random>
#include <thread>

#include "tests/differential/model.hpp"

namespace tagwire::differential {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr int kRounds = 12;
constexpr Tag kNeverMatched{0};

constexpr EndpointOptions kOptions{
    .max_operations = 2048, .max_peers = 4, .unexpected_bytes = 4 << 20, .linger = 0s};
constexpr int kBacklog = 1100;

struct Side {
  Side(Node& node, MemoryKind memory, std::uint64_t seed)
      : endpoint(node.endpoint(kOptions)), other(node.endpoint(kOptions)) {
    if (memory != MemoryKind::shared) blocks.emplace_back(node, false, seed);
    if (memory != MemoryKind::ordinary) blocks.emplace_back(node, true, seed + 1);
  }

  std::deque<Block> blocks;
  Endpoint endpoint;  // after the memory, so that it lets go of that first
  Endpoint other;
  Region other_region;
  List other_memory;
  List region_memory;
  Region region;
  std::uint64_t region_context = 0;
};

// A completion that must come.
struct Expected {
  Kind kind;
  Status status = Status::ok;
  std::optional<std::uint64_t> length{};
  std::function<void(Status)> judge{};  // decides on the status instead, if that depends on a race
};

struct Use {
  List memory;
  bool writes;
};

class Program {
 public:
  Program(Node& first, Node& second, MemoryKind memory, std::uint64_t seed)
      : random_(seed), first_(first, memory, 4 * seed), second_(second, memory, (4 * seed) + 2) {}

  void run() {
    for (Side* side : {&first_, &second_}) {
      open_region(*side);
      side->other_memory = any_list(*side, 80'000);
      side->other_region = side->other.open_region(side->other_memory.spans(), {.access = Access::all});
    }
    for (int round = 0; round < kRounds; ++round) {
      if (one_in(2)) std::swap(near_, far_);
      if (one_in(12)) build_backlog();
      for (auto steps = 1 + below(12); steps > 0; --steps) step();
      end_round();
    }
  }

 private:
  std::size_t below(std::size_t bound) { return random_() % bound; }
  bool one_in(std::size_t times) { return below(times) == 0; }
  Level any_level() { return static_cast<Level>(below(3)); }
  [[nodiscard]] Peer peer() const { return Peer(far_->endpoint.address()); }

  // Mostly short enough for a `reusable` copy, and now and then too long for an eager message.
  std::size_t any_size() {
    if (one_in(16)) return one_in(2) ? 0 : 66'000 + below(4000);
    return 1 + below(one_in(4) ? 5000 : 500);
  }

  // Pieces start near the start of their block, so that the lists of different operations overlap.
  List any_list(Side& side, std::size_t size, std::size_t pieces) {
    List list;
    for (std::size_t offset = 0; pieces > 0; --pieces) {
      const std::size_t length = pieces == 1 ? size : below(size + 1);
      offset += below(1000);
      list.add(side.blocks[below(side.blocks.size())].piece(offset, length));
      offset += length;
      size -= length;
    }
    return list;
  }
  List any_list(Side& side, std::size_t size) { return any_list(side, size, one_in(2) ? 1 : 2 + below(3)); }

  // Often what was fetched last, alone or behind a header.
  List any_source() {
    if (fetched_.size() == 0 || one_in(3)) return any_list(*near_, any_size());
    List list;
    if (one_in(2)) list.add(near_->blocks[0].piece(Block::kSize - 64, 1 + below(64)));
    list.add(fetched_);
    return list;
  }

  [[noreturn]] void fail(const std::string& what) const {
    throw std::runtime_error(what + ", after:" + steps_);
  }
  void note(const std::string& what, std::size_t size, bool fence, Level level = Level::visible) {
    steps_ += "\n  " + what + " of " + std::to_string(size) + " at level " +
              std::to_string(static_cast<int>(level)) + (fence ? ", fenced" : "");
  }

  std::uint64_t expect(Expected expected) {
    expected_.emplace(++last_context_, std::move(expected));
    return last_context_;
  }

  void reap() {
    std::array<Completion, 16> batch;
    for (Side* side : {near_, far_}) {
      const std::span room = std::span(batch).first(side == far_ && far_lags_ ? 0 : batch.size());
      for (const Completion& done : room.first(side->endpoint.poll(room))) check(done);
    }
    if (Clock::now() > give_up_) fail("the program is stuck");
    std::this_thread::yield();
  }

  void check(const Completion& done) {
    ++completions_so_far;
    const auto [from, to] = expected_.equal_range(done.context);
    const auto found =
        std::find_if(from, to, [&](const auto& each) { return each.second.kind == done.kind; });
    const std::string what = "a completion of kind " + std::to_string(static_cast<int>(done.kind));
    if (found == to) fail(what + " came that was not due");
    const Expected expected = expected_.extract(found).mapped();
    if (expected.judge) return expected.judge(done.status);
    if (done.status != expected.status || done.length != expected.length.value_or(done.length))
      fail(what + " says " + std::string(name(done.status)) + " for " + std::to_string(done.length) +
           " bytes");
  }

  template <class Call>
  auto post(Call call) -> decltype(call()) {
    for (;; reap()) {
      const auto operation = call();
      if (operation) return operation;
      if (operation.status() != Status::try_again)
        fail("a call says " + std::string(name(operation.status())));
      post_late_ones();
    }
  }

  // Receives and targets that come after their operation. Until then they hold every later fence.
  void post_late_ones() {
    for (const auto& call : std::exchange(late_, {})) call();
  }
  void post_now_or_late(bool late, std::function<void()> call) {
    late ? late_.push_back(std::move(call)) : call();
  }

  // Waits until every operation so far has taken effect. The responder's completions may stay where they are.
  void settle() {
    // A `reusable` write may have completed and not landed. This read ends after it.
    const std::uint64_t context = expect({Kind::read});
    const RmaOptions options{.fence = true, .context = context};
    static_cast<void>(
        post([&] { return near_->endpoint.read(peer(), far_->region.key(), Buffers(), options); }));
    post_late_ones();
    while (expected_.contains(context)) reap();
    unfenced_.clear();
  }

  void build_backlog() {
    far_lags_ = true;
    for (int count = 0; count < kBacklog; ++count) {
      const ReceiveOptions arrival{.context = expect({Kind::receive})};
      const SendOptions sent{.level = Level::visible, .context = expect({Kind::send})};
      static_cast<void>(
          post([&] { return far_->endpoint.receive(Tag{arrival.context}, Buffers(), arrival); }));
      static_cast<void>(
          post([&] { return near_->endpoint.send(peer(), Tag{arrival.context}, ConstBuffers(), sent); }));
    }
    settle();
    note("backlog", kBacklog, false);
  }

  // A fence orders the operations to one peer, so the program waits before and after one to another.
  void use_other_endpoint() {
    settle();
    const bool reads = one_in(2);
    const List local = any_list(*near_, any_size());
    const RmaOptions options{.offset = below(3000)};
    const List remote = far_->other_memory.slice(options.offset, local.size());
    if (conflict(unordered_, {{local, reads}, {remote, !reads}})) end_round();
    note(reads ? "read of the other endpoint" : "write to the other endpoint", local.size(), false);
    reads ? local.model(remote.modelled()) : remote.model(local.modelled());
    const Peer other(far_->other.address());
    const Key key = far_->other_region.key();
    RmaOptions own = options;
    own.context = expect({reads ? Kind::read : Kind::write, Status::ok, local.size()});
    static_cast<void>(post([&] {
      return reads ? near_->endpoint.read(other, key, local.spans(), own)
                   : near_->endpoint.write(other, key, local.spans<const std::byte>(), own);
    }));
    while (expected_.contains(own.context)) reap();
  }

  void end_round() {
    settle();
    far_lags_ = false;
    while (!expected_.empty()) reap();
    for (Side* side : {near_, far_}) {
      for (Block& block : side->blocks) {
        if (const auto offset = block.difference())
          fail(std::string(side == near_ ? "the initiator's " : "the responder's ") +
               (block.shared() ? "shared" : "ordinary") + " memory is wrong at " + std::to_string(*offset));
      }
    }
    unordered_.clear();
    fetched_ = {};
    steps_.clear();
    give_up_ = Clock::now() + 60s;
  }

  static bool conflict(const std::vector<Use>& earlier, const std::vector<Use>& later) {
    return std::ranges::any_of(earlier, [&](const Use& a) {
      return std::ranges::any_of(
          later, [&](const Use& b) { return (a.writes || b.writes) && a.memory.overlaps(b.memory); });
    });
  }

  // Notes what the next operation touches, and returns whether it gets a fence.
  bool order(const std::vector<Use>& uses) {
    if (conflict(unordered_, uses)) end_round();
    const bool fence = conflict(unfenced_, uses) || one_in(10);
    if (fence) unfenced_.clear();
    unfenced_.insert(unfenced_.end(), uses.begin(), uses.end());
    return fence;
  }

  void step() {
    if (one_in(10)) return use_other_endpoint();
    const std::size_t choice = below(40);
    if (choice < 10) return send();
    if (choice < 24) return use_region(choice < 19 ? Kind::read : Kind::write);
    if (choice < 28) return atomic();
    if (choice < 34) return use_target();
    if (choice < 36) return be_refused();
    if (choice < 38) return cancel_before_it_starts();
    choice < 39 ? cancel_a_running_read() : revoke_under_a_write();
  }

  void send() {
    const List source = any_source();
    const std::size_t size = source.size();
    const bool many = size > 0 && one_in(8);
    const List sink =
        many ? any_list(*far_, size, 1) : any_list(*far_, one_in(8) ? size / 2 : size + below(9));
    const Level level = any_level();
    const bool fence = order({{source, false}, {sink, true}});
    // Below `visible` the message may land at any time, so no fence orders it.
    if (level < Level::visible) unordered_.push_back({sink, true});
    note("send", size, fence, level);
    sink.model(source.modelled());

    const bool late = one_in(3);
    const bool tagged = late || many || !one_in(4);
    const std::uint64_t arrival =
        expect({Kind::receive, sink.size() < size ? Status::truncated : Status::ok, size});
    const Tag tag{arrival};
    if (many) expected_.emplace(arrival, Expected{Kind::release, Status::ok, size});
    post_now_or_late(late, [=, this] {
      Endpoint& receiver = far_->endpoint;
      static_cast<void>(post([&] {
        if (many) return receiver.receive_many(tag, sink.spans()[0], {.context = arrival});
        return tagged ? receiver.receive(tag, sink.spans(), {.context = arrival})
                      : receiver.receive(sink.spans(), {.context = arrival});
      }));
    });
    const SendOptions options{
        .level = level, .fence = fence, .context = expect({Kind::send, Status::ok, size})};
    const auto spans = source.spans<const std::byte>();
    static_cast<void>(post([&] {
      return tagged ? near_->endpoint.send(peer(), tag, spans, options)
                    : near_->endpoint.send(peer(), spans, options);
    }));
  }

  // Reads or writes all of `local`, at `options.offset` of the memory that `place` names.
  template <class Place>
  void move(Kind kind, Place place, const List& local, const List& memory, RmaOptions options) {
    const bool reads = kind == Kind::read;
    const List remote = memory.slice(options.offset, local.size());
    options.fence = order({{local, reads}, {remote, !reads}});
    options.level = any_level();
    options.context = expect({kind, Status::ok, local.size()});
    note(reads ? "read" : "write", local.size(), options.fence, options.level);
    reads ? local.model(remote.modelled()) : remote.model(local.modelled());
    if (reads) fetched_ = local;
    static_cast<void>(post([&] {
      return reads ? near_->endpoint.read(peer(), place, local.spans(), options)
                   : near_->endpoint.write(peer(), place, local.spans<const std::byte>(), options);
    }));
  }

  void open_region(Side& side) {
    side.region_memory = any_list(side, 80'000);
    side.region_context = ++last_context_;
    side.region = post([&] {
      return side.endpoint.open_region(side.region_memory.spans(),
                                       {.access = Access::all, .context = side.region_context});
    });
  }

  void use_region(Kind kind) {
    const List local = kind == Kind::read ? any_list(*near_, any_size()) : any_source();
    move(kind, far_->region.key(), local, far_->region_memory, {.offset = below(3000)});
  }

  void atomic() {
    constexpr std::array kOps{AtomicOp::add, AtomicOp::swap, AtomicOp::bit_xor, AtomicOp::compare_swap};
    const AtomicOp op = kOps[below(kOps.size())];
    const std::size_t offset = below(3000);
    const List remote = far_->region_memory.slice(offset, 8);
    const List local = one_in(4) ? List() : any_list(*near_, 8, 1);
    const bool fence = order({{local, true}, {remote, true}});
    note("atomic", local.size(), fence);

    std::uint64_t old = 0;
    std::memcpy(&old, remote.modelled().data(), sizeof old);
    const std::uint64_t operand = random_();
    const std::uint64_t compared = old + below(2);
    const std::array results{old + operand, operand, old ^ operand, compared == old ? operand : old};
    remote.model(std::as_bytes(std::span(&results[std::ranges::find(kOps, op) - kOps.begin()], 1)));
    local.model(std::as_bytes(std::span(&old, 1)));

    Atomic atomic =
        op == AtomicOp::compare_swap ? Atomic::compare_swap(compared, operand) : Atomic::of(op, operand);
    if (local.size() > 0) atomic.fetched = (fetched_ = local).spans()[0];
    const RmaOptions options{.offset = offset,
                             .level = any_level(),
                             .fence = fence,
                             .context = expect({Kind::atomic, Status::ok, 8})};
    static_cast<void>(
        post([&] { return near_->endpoint.atomic(peer(), far_->region.key(), atomic, options); }));
  }

  Target expose(const List& memory, Access access, std::uint64_t context) {
    const TargetOptions options{
        .peer = Peer(near_->endpoint.address()), .access = access, .tag = Tag{context}, .context = context};
    return post([&] { return far_->endpoint.expose(memory.spans(), options); });
  }

  // One operation, or a stream of them that may end with a `finish`.
  void use_target() {
    const List memory = any_list(*far_, 75'000);
    // The round must not end while the target is half used.
    if (conflict(unordered_, {{memory, true}})) end_round();
    const bool late = one_in(3);
    const bool finishes = one_in(4);
    const std::uint64_t context = expect({Kind::target});
    post_now_or_late(late, [=, this] { static_cast<void>(expose(memory, Access::read_write, context)); });
    for (auto left = 1 + below(3); left > 0; --left) {
      const Kind kind = one_in(2) ? Kind::read : Kind::write;
      move(kind, Tag{context}, kind == Kind::read ? any_list(*near_, any_size()) : any_source(), memory,
           {.offset = below(3000), .more = left > 1 || finishes, .wait = late});
    }
    if (!finishes) return;
    const FinishOptions options{.wait = late, .context = expect({Kind::finish})};
    static_cast<void>(post([&] { return near_->endpoint.finish(peer(), Tag{context}, 0, options); }));
  }

  // A refused write moves no byte, and leaves its target armed.
  void be_refused() {
    constexpr std::array kStatuses{Status::access_denied, Status::out_of_bounds, Status::not_supported};
    const Status status = kStatuses[below(kStatuses.size())];
    const List source = any_list(*near_, 1 + below(5000));
    const std::uint64_t context = ++last_context_;
    const Target target = expose(any_list(*far_, source.size()),
                                 status == Status::access_denied ? Access::read : Access::write, context);
    const RmaOptions options{.offset = status == Status::out_of_bounds ? 1U : 0U,
                             .level = status == Status::not_supported ? Level::persistent : Level::visible,
                             .fence = order({{source, false}}),
                             .context = expect({Kind::write, status})};
    note("refused write", source.size(), options.fence);
    static_cast<void>(post([&] {
      return near_->endpoint.write(peer(), target.tag(), source.spans<const std::byte>(), options);
    }));
    end_round();
    expected_.emplace(context, Expected{Kind::target, Status::revoked});
    if (!far_->endpoint.revoke(target)) fail("an armed target cannot be revoked");
  }

  // A receive that nothing matches, and a write behind a fence that cannot lift.
  void cancel_before_it_starts() {
    end_round();
    const auto sink = any_list(*near_, any_size()).spans();
    const ReceiveOptions unmatched{.context = expect({Kind::receive, Status::cancelled})};
    const Operation receive = post([&] { return near_->endpoint.receive(kNeverMatched, sink, unmatched); });

    const std::uint64_t gate = expect({Kind::receive});
    const SendOptions holds{.level = Level::visible, .context = expect({Kind::send})};
    static_cast<void>(post([&] { return near_->endpoint.send(peer(), Tag{gate}, ConstBuffers(), holds); }));
    const auto source = any_list(*near_, 1 + any_size()).spans<const std::byte>();
    const RmaOptions held{.fence = true, .context = expect({Kind::write, Status::cancelled})};
    const Operation write =
        post([&] { return near_->endpoint.write(peer(), far_->region.key(), source, held); });
    note("cancelled write", source.size(), true);
    if (!near_->endpoint.cancel(write) || !near_->endpoint.cancel(receive)) fail("a cancel came too late");
    static_cast<void>(post([&] { return far_->endpoint.receive(Tag{gate}, Buffers(), {.context = gate}); }));
  }

  // After a stop in mid-transfer each byte is the old or the new one, and stays as it is.
  void model_stopped(const List& sink, const Data& fresh) const {
    const Data old = sink.modelled();
    const Data now = sink.actual();
    for (std::size_t at = 0; at < now.size(); ++at) {
      if (now[at] != old[at] && now[at] != fresh[at]) fail("a stopped transfer left a byte of neither side");
    }
    sink.model(now);
  }

  void cancel_a_running_read() {
    end_round();
    const List sink = any_list(*near_, 70'000);
    const Data fresh = far_->region_memory.slice(0, sink.size()).modelled();
    const auto judge = [=, this](Status status) {
      if (status == Status::ok) return sink.model(fresh);
      if (status != Status::cancelled) fail("a cancelled read says " + std::string(name(status)));
    };
    const RmaOptions options{.context = expect({.kind = Kind::read, .judge = judge})};
    const Operation read =
        post([&] { return near_->endpoint.read(peer(), far_->region.key(), sink.spans(), options); });
    note("read that is cancelled", sink.size(), false);
    for (auto turns = below(4); turns > 0; --turns) reap();
    if (near_->endpoint.cancel(read)) model_stopped(sink, fresh);
    end_round();
  }

  void revoke_under_a_write() {
    end_round();
    const List source = any_list(*near_, 70'000);
    const List sink = far_->region_memory.slice(0, source.size());
    const auto judge = [=, this](Status status) {
      if (status == Status::ok ? !same(sink.actual(), source.modelled())
                               : status != Status::revoked && status != Status::no_target)
        fail("a write to a revoked region says " + std::string(name(status)));
    };
    const RmaOptions options{.context = expect({.kind = Kind::write, .judge = judge})};
    const Key key = far_->region.key();
    static_cast<void>(
        post([&] { return near_->endpoint.write(peer(), key, source.spans<const std::byte>(), options); }));
    note("write whose region is revoked", source.size(), false);
    for (auto turns = below(4); turns > 0; --turns) reap();
    expected_.emplace(far_->region_context, Expected{Kind::region, Status::revoked});
    if (!far_->endpoint.revoke(far_->region)) fail("a region cannot be revoked");
    model_stopped(sink, source.modelled());
    open_region(*far_);
    end_round();
  }

  std::mt19937_64 random_;
  Side first_;
  Side second_;
  Side* near_ = &first_;  // the initiator of this round
  Side* far_ = &second_;
  std::multimap<std::uint64_t, Expected> expected_;  // by context
  std::uint64_t last_context_ = 0;
  std::vector<std::function<void()>> late_;
  std::vector<Use> unfenced_;   // by the operations since the last fence
  std::vector<Use> unordered_;  // until the round ends
  List fetched_;
  bool far_lags_ = false;
  std::string steps_;  // of this round, for a failure's message
  Clock::time_point give_up_ = Clock::now() + 60s;
};

}  // namespace

void run_program(Node& first, Node& second, MemoryKind memory, std::uint64_t seed) {
  Program(first, second, memory, seed).run();
}

}  // namespace tagwire::differential
