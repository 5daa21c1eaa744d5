// A client's side of its queues: any work, any reply, and any position of any ring or of the copy log. The
// endpoint talks to itself, so that its work gets as far as it would with a peer.
#include "engine/pollers/queue_server.hpp"
#include "tests/fuzz/input.hpp"

namespace tagwire::fuzz {
namespace {

using namespace ipc;

constexpr Address kSelf{0x0a000001, kDefaultPort};
constexpr std::uint32_t kSlots = 16;

// Mostly sound, so that it gets past the first checks.
Work plausible_work(Input& input) {
  constexpr std::array kQuestions{Verb::cancel, Verb::peek,     Verb::claim, Verb::discard,
                                  Verb::path,   Verb::counters, Verb::alias};
  const std::uint8_t choice = input.byte() % 28;
  return {.verb = choice < 22 ? static_cast<Verb>(1 + (choice / 2)) : kQuestions[choice - 22],
          .flags = static_cast<std::uint8_t>(input.byte() & input.byte()),
          .level = static_cast<Level>(input.number()),
          .access_bits = static_cast<std::uint8_t>(input.byte() % 16),
          .atomic_op = static_cast<AtomicOp>(input.byte() % 16),
          .number_type = static_cast<NumberType>(input.byte() % 16),
          .payload = static_cast<std::uint16_t>(input.byte() % 4 == 1 ? input.number() * 8 : 0),
          .port = kSelf.port,
          .reach = static_cast<base::Reach>(input.byte() % 3),
          .ip = input.byte() % 4 != 1 ? kSelf.ip
                                      : base::kFirstEntry | ((input.byte() % 4U) << 26) | (input.byte() % 2U),
          .slot = input.byte() % kSlots,
          .name = input.byte() % 2U,
          .offset = input.number(),
          .value = input.number(),
          .buffer = {input.number() | (input.byte() % 3 == 0 ? ipc::kLazy : 0), input.number()},
          .timeout = Duration(input.byte() % 8 == 7 ? input.number() * 1000 : 0)};
}

}  // namespace

void run(Input& input) {
  Time now(std::chrono::hours(1));
  std::uint8_t count = 0;
  protocol::Engine engine(
      {.options = {.max_operations = kSlots, .max_peers = 2, .unexpected_bytes = 1 << 16},
       .credentials = {.identity = crypto::KeyPair::from({})},
       .entropy = [&](Bytes out) { std::ranges::generate(out, [&] { return std::byte{++count}; }); },
       .mtu_towards = [](const AddressPair& /*ends*/) { return 1500U; },
       .cannot_retry = true},
      now);
  pollers::ClientMemory memory;
  memory.add(std::shared_ptr<std::byte>(new std::byte[10'000](), std::default_delete<std::byte[]>()), 10'000,
             4096);
  // One file serves all runs, since a run touches little of it.
  static const QueueFile kFile =
      QueueFile::map(make_sealed_file("fuzz", pollers::LogWriter::file_size(engine.limits())));
  std::memset(kFile.start.get(), 0, kShortCopies.offset);
  Layout* const layout = &kFile.layout();
  pollers::QueueServer service(engine, kFile, &memory, kSlots);
  Producer work(layout->work);
  Consumer done(layout->done);

  const auto post = [&](const Work& cell) {
    // Any host, with a key or without.
    base::Host& host = layout->work_hosts[work.position() % WorkRing::kCells];
    if (!base::is_ipv4(cell.ip)) {
      host = {.ip = Ip({0xfd, input.byte()}), .key = {static_cast<std::uint8_t>(input.byte() % 2)}};
      if (input.byte() % 2 == 1) host.key = crypto::KeyPair::from({}).public_key;
    }
    work.next() = cell;
    for (std::uint32_t left = std::min(cells_for(cell.payload), 20U); left > 0; --left) {
      std::array<std::uint64_t, sizeof(Work) / 8> words{input.number(), input.number(), input.number(),
                                                        input.number()};
      work.next() = std::bit_cast<Work>(words);
    }
    work.publish();
  };
  while (!input.empty()) {
    const std::uint8_t choice = input.byte();
    if (choice < 180) {
      post(plausible_work(input));
    } else if (choice < 220) {
      // Lazy addresses are made up, so the records are only counted as done.
      layout->log_head.value = layout->log_tail.value - (choice < 210 ? 0 : input.number());
      if (choice == 219) layout->presence.value = input.byte() % 3;
    } else if (choice < 230) {
      // A reply that is likely to name one of the first tickets.
      post({.verb = Verb::bounce_done,
            .flags = ops::flag_if(choice % 4 != 0, Work::kHasValue),
            .payload = input.byte(),
            .name = (std::uint64_t{input.byte() % 4U} << 32) | (input.byte() % 4U)});
    } else if (choice < 245) {
      for (std::uint32_t left = std::min(done.waiting(), DoneRing::kCells); left > 0; --left)
        require(done.next().slot < kSlots, "a completion is for an operation");
      done.release();
    } else if (choice < 250) {
      post({.verb = Verb::bounce_done,
            .flags = input.byte(),
            .name = (std::uint64_t{input.byte() % 4U} << 32) | input.number()});
    } else if (choice < 253) {
      Work cell;
      std::ranges::copy(input.bytes(sizeof cell), std::as_writable_bytes(std::span(&cell, 1)).begin());
      post(cell);
    } else {
      (choice == 253 ? layout->work.tail : layout->done.head).value =
          static_cast<std::uint32_t>(input.number());
    }

    engine.set_time(now += std::chrono::microseconds(200));
    if (service.has_work() || service.waits_for_client()) service.take_work();
    engine.run_timers();
    std::array<std::byte, 6000> room;
    Burst burst;
    for (int left = 10; left > 0; --left) {
      if (const auto sent = engine.poll_transmit(std::array{&burst.lend(room, 4)}))
        engine.handle_packets(AddressPair(*sent.to), burst.datagrams());
    }
    if (service.has_results()) service.give_results();
  }
}

}  // namespace tagwire::fuzz
