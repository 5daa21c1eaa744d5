// Two engines back to back in virtual time, for callgrind to count the instructions of each side.
//
//   work_count WORK ROUNDS
//
// It prints how many operations and packets the counted rounds had.
#include <valgrind/callgrind.h>

#include <iostream>
#include <random>

#include "engine/protocol/engine.hpp"

namespace tagwire {
namespace {

using namespace std::chrono_literals;
using base::Verb;

constexpr std::size_t kBurst = 32;

[[noreturn, gnu::noinline]] void fail(tw_status status) { throw std::runtime_error(tw_status_text(status)); }

struct Station {
  explicit Station(std::uint16_t port)
      : address{1, port}, ends{{Ip::v4(address.ip), port}}, engine(setup_for(port), Time() + 1s) {}

  static protocol::Setup setup_for(std::uint64_t seed) {
    const crypto::Entropy entropy = [random = std::make_shared<std::mt19937_64>(seed)](Bytes out) {
      for (std::byte& each : out) each = static_cast<std::byte>((*random)());
    };
    return {.credentials = {.identity = crypto::KeyPair::from(crypto::random_secret(entropy))},
            .entropy = entropy,
            .mtu_towards = [](const AddressPair& /*ends*/) { return 1500U; }};
  }

  // As for work from a ring, the verb is not a constant.
  [[gnu::noinline]] Operation start(const base::WorkRequest& request) {
    return engine.check_and_post(request);
  }

  // One turn, as the runtime takes it. `react` answers each completion.
  template <class React>
  void turn(Station& other, Time now, React react) {
    engine.set_time(now);
    if (inbox.size() > 0) engine.handle_packets(other.ends, inbox.datagrams());
    engine.run_timers();
    for (const tw_completion& done : std::span(batch).first(engine.reap(batch))) {
      if (done.status != TW_OK) fail(done.status);
      react(done);
    }
    engine.poll_transmit(std::array{&other.inbox.lend(other.room, kBurst)});
    packets += other.inbox.size();
    engine.catch_up();
  }

  Address address;
  AddressPair ends;
  protocol::Engine engine;
  std::vector<std::byte> room{Burst::kMaxBytes};
  Burst inbox;
  std::vector<tw_completion> batch{256};
  std::uint64_t packets = 0;
};

class Work {
 public:
  explicit Work(std::string_view name)
      : echoes_(name == "pingpong"),
        writes_(name.ends_with("write")),
        data_(name == "bulk-write" ? 1 << 20 : 64),
        depth_(echoes_ ? 1 : (data_.size() > 64 ? 2 : 256)) {
    for (std::uint64_t lane = 0; lane < 2 * depth_; ++lane) arm(lane);
    for (std::uint64_t lane = 0; lane < depth_; ++lane) start(lane);
  }

  // The counts go by these two names.
  [[gnu::noinline]] void client_turn() {
    client_.turn(server_, now_ += 1us, [this](const tw_completion& done) {
      if (echoes_ && done.kind == TW_KIND_SEND) return;
      ++operations;
      start((done.context + depth_) % (2 * depth_));
    });
  }
  [[gnu::noinline]] void server_turn() {
    server_.turn(client_, now_ += 1us, [this](const tw_completion& done) {
      if (done.kind == TW_KIND_SEND) return;
      if (echoes_)
        post(server_, client_, {.verb = Verb::send, .level = Level::received, .name = done.tag}, data_);
      arm(done.context);
    });
  }
  [[nodiscard]] std::uint64_t packets() const { return client_.packets + server_.packets; }

  std::uint64_t operations = 0;

 private:
  // The tag is the context too.
  [[gnu::always_inline]] static void post(Station& from, const Station& to, const base::Work& work,
                                          Bytes buffer) {
    base::WorkRequest request;
    request.work = work;
    request.work.ip = to.address.ip;
    request.work.port = to.address.port;
    request.work.buffer = base::segment_of(buffer.data(), buffer.size());
    request.context = work.name;
    const Operation operation = from.start(request);
    if (!operation) fail(static_cast<tw_status>(operation.status()));
  }
  void arm(std::uint64_t lane) {
    if (!writes_) return post(server_, client_, {.verb = Verb::receive, .name = lane}, sink_);
    post(server_, client_,
         {.verb = Verb::expose, .level = Level::visible, .access_bits = TW_ACCESS_WRITE, .name = lane},
         sink_);
  }
  void start(std::uint64_t lane) {
    if (echoes_) post(client_, server_, {.verb = Verb::receive, .name = lane}, sink_);
    if (!writes_)
      return post(client_, server_, {.verb = Verb::send, .level = Level::received, .name = lane}, data_);
    post(client_, server_,
         {.verb = Verb::write, .flags = base::Work::kWait, .level = Level::visible, .name = lane}, data_);
  }

  bool echoes_;
  bool writes_;
  std::vector<std::byte> data_;
  std::vector<std::byte> sink_{data_};
  std::uint64_t depth_;
  Time now_ = Time() + 1s;
  Station client_{1};
  Station server_{2};
};

}  // namespace
}  // namespace tagwire

int main(int argc, char** argv) try {
  if (argc != 3) throw std::runtime_error("usage: work_count pingpong|send|write|bulk-write ROUNDS");
  tagwire::Work work(argv[1]);
  const auto run = [&](int rounds) {
    for (; rounds > 0; --rounds) {
      work.client_turn();
      work.server_turn();
    }
  };
  run(200);
  const std::pair before(work.operations, work.packets());
  CALLGRIND_ZERO_STATS;
  run(std::stoi(argv[2]));
  std::cout << work.operations - before.first << ' ' << work.packets() - before.second << '\n';
} catch (const std::exception& error) {
  std::cerr << "work_count: " << error.what() << '\n';
  return 1;
}
