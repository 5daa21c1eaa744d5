// A user's program, written against release 0.1. It calls every public function, and sets every option.
// Add to it, but never change a check to suit a later version: users' programs cannot be changed either.
//
//   every_call check|names|save|load LINK [CLIENT_LINK [cores]]
//
// `check` runs the checks, and `names` prints the counters' names. `save` writes a file through a persistent
// region, and `load` reads it back. A link is `udp`, or a daemon on 127.0.0.1 with an MTU of 1400, two cores
// and the user's key. The working folder must be on a disk.
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <filesystem>
#include <fstream>
#include <iostream>

#include "tests/compat/scene.hpp"

namespace compat {
namespace {

constexpr std::uint32_t kMtu = 1400;
constexpr std::size_t kPage = 4096;
constexpr auto kDone = Effect::complete;
constexpr auto kMistake = Error::Kind::configuration;

bool is_daemon(const NodeOptions& options) { return options.link.starts_with("daemon"); }

std::string contents(const std::string& path) {
  return (std::ostringstream() << std::ifstream(path).rdbuf()).str();
}

void values() {
  const std::vector<std::pair<Status, std::string_view>> statuses{
      {Status::ok, "ok"},
      {Status::try_again, "try_again"},
      {Status::invalid_argument, "invalid_argument"},
      {Status::not_supported, "not_supported"},
      {Status::closed, "closed"},
      {Status::cancelled, "cancelled"},
      {Status::truncated, "truncated"},
      {Status::no_target, "no_target"},
      {Status::access_denied, "access_denied"},
      {Status::out_of_bounds, "out_of_bounds"},
      {Status::overloaded, "overloaded"},
      {Status::revoked, "revoked"},
      {Status::expired, "expired"},
      {Status::declined, "declined"},
      {Status::aborted, "aborted"},
      {Status::flush_failed, "flush_failed"},
      {Status::unreachable, "unreachable"},
      {Status::wrong_key, "wrong_key"},
      {Status::wrong_security, "wrong_security"},
      {Status::not_allowed, "not_allowed"},
      {Status::incompatible, "incompatible"},
      {Status::peer_lost, "peer_lost"},
      {Status::peer_restarted, "peer_restarted"},
      {Status::peer_closed, "peer_closed"},
      {Status::protocol_error, "protocol_error"},
      {Status::daemon_lost, "daemon_lost"}};
  for (int number = 0; const auto& [status, word] : statuses) {
    require(static_cast<int>(status) == number++ && name(status) == word, std::string(word));
    require(!describe(status).empty() && describe(status) != word, std::string(word));
  }

  require(Address::parse("127.0.0.1") == Address{kLoopback, 14791} && kDefaultPort == 14791);
  const Address address = Address::parse("127.1.2.3:45");
  require(address.ip == 0x7f010203 && address.port == 45 && address.to_string() == "127.1.2.3:45");
  require(Address{kLoopback, 46} < address);
  require_error(kMistake, "127.0.0.1:port", [] { Address::parse("127.0.0.1:port"); });
  require(Peer(address, 7).address() == address && Peer(address, 7).identity() == 7 &&
          Peer().identity() == 0);
  require(kAnyPeer.address() == Address{0xffffffff, 0xffff});

  require(!Operation() && !Target() && !Region() && Operation().status() == Status::invalid_argument);
  require(Operation(Status::closed).status() == Status::closed && Operation(std::uint64_t{3}).handle() == 3);
  require(Target(Status::closed).status() == Status::closed && Target(3, Tag{4}).tag() == Tag{4});
  require(Region(Status::closed).status() == Status::closed && Region(3, Key{4}).key() == Key{4});
  const std::array<std::uint32_t, 3> numbers{};
  const ConstBuffers buffers(numbers);
  require(buffers.segments().size() == 1 && buffers.segments()[0].size() == 12);
  static_assert((Access::read | Access::write) == Access::read_write);
  static_assert(kMaxSegments >= 64 && kMaxAtomicBytes >= 128 && kMaxCommitRanges >= 16);
  static_assert(kNumberType<std::int16_t> == NumberType::i16 && kNumberType<double> == NumberType::f64);

  require_error(Error::Kind::system, "mine", [] { throw Error(Error::Kind::system, "mine"); });
  std::string caught;
  try {
    Node::open({.link = "nonesuch"});
  } catch (const std::runtime_error& error) {
    const Error copy = dynamic_cast<const Error&>(error);
    require(copy.kind() == kMistake);
    caught = copy.what();
  }
  require(caught.find("nonesuch") != std::string::npos);
}

void nodes(Scene& scene, const NodeOptions& options) {
  Side& server = scene.server;
  Side& client = scene.client;
  const NodeInfo info = scene.server_node.info();
  require(info.link == options.link && info.cipher == "AES-128-GCM" && info.ip == kLoopback &&
          info.mtu == kMtu);
  require(info.daemon_link == (is_daemon(options) ? "udp" : ""));
  require(info.cores == (is_daemon(options) ? 2 : options.cores.size()));
  require(info.up && info.interrupts && info.steering == "kernel" && info.steering_reason.size() > 10);

  require(server->address().ip == kLoopback && server->address().port != 0);
  require(client->peer(server->address().to_string()).address() == server->address());
  require_error(kMistake, ":5", [&] { static_cast<void>(client->peer(":5")); });
  require(!client->public_key(server.peer) && !client->path(server.peer));
  scene.settle();
  require(client->public_key(server.peer) == info.public_key && info.public_key != PublicKey{});
  const Path path = client->path(server.peer).value();
  require(path.mtu == kMtu && path.round_trip > 0ns && path.round_trip < kPatience);
  require(path.window >= kMtu && path.window < (1U << 30));

  require(client->counters().at("sessions_opened") == 1 && client->counters().at("packets_sent") > 0);
  require(scene.server_node.counters().at("frames_malformed") == 0);
  const std::string metrics = scene.server_node.metrics();
  require(is_daemon(options) ? metrics.empty()
                             : metrics.find("tagwire_link_mtu_bytes 1400") != std::string::npos);
}

void messages(Scene& scene) {
  Side& server = scene.server;
  Side& client = scene.client;
  std::string got(8, '.');
  const Operation first = accepted(server->receive(got, {.context = 1}));
  post(client->send(server.peer, bytes_of("plain"), {.patient = true, .immediate = 0, .context = 2}));
  client->flush();
  const Peer sender = scene
                          .expect(server, {.context = 1,
                                           .kind = Kind::receive,
                                           .effect = kDone,
                                           .peer = client.peer,
                                           .length = 5,
                                           .immediate = 0})
                          .peer;
  scene.expect(client, {.context = 2, .kind = Kind::send, .effect = kDone, .peer = server.peer, .length = 5});
  require(got == "plain..." && sender.identity() != 0 && !server->cancel(first));

  // The older receive is for another peer. The message is gathered from one list, and scattered into another.
  const Peer other = scene.add(scene.client_node).peer;
  const Operation unmatched = accepted(server->receive(Tag{0x13}, got, {.peer = other, .context = 3}));
  const auto room = std::as_writable_bytes(std::span(got));
  const std::array sink{room.last(3), room.first(5)};
  const std::array source{bytes_of("ab"), bytes_of(""), bytes_of("cdefghij")};
  post(server->receive(Tag{0x10}, sink, {.peer = sender, .ignore = 0xf, .context = 4}));
  scene.ends(client, client->send(server.peer, Tag{0x13}, source, {.immediate = ~0ULL, .context = ~0ULL}),
             ~0ULL);
  scene.expect(server, {.context = 4,
                        .kind = Kind::receive,
                        .status = Status::truncated,
                        .effect = Effect::possible,
                        .peer = client.peer,
                        .tag = Tag{0x13},
                        .length = 10,
                        .immediate = ~0ULL});
  require(got == "defghabc" && unmatched.handle() != first.handle() && server->cancel(unmatched));
  scene.expect(
      server,
      {.context = 3, .kind = Kind::receive, .status = Status::cancelled, .peer = other, .tag = Tag{0x13}});

  // The levels differ in what they wait for.
  post(client->send(server.peer, Tag{5}, bytes_of("copy"), {.level = Level::reusable, .context = 5}));
  require(scene.next(client, 5).effect == Effect::possible);
  post(client->send(server.peer, Tag{0x61}, bytes_of("first"),
                    {.level = Level::visible, .immediate = 66, .context = 6}));
  post(client->send(server.peer, Tag{0x62}, bytes_of("second"), {.level = Level::visible, .context = 7}));
  scene.until([&] { return server->peek(Tag{0x62}).has_value(); });
  scene.settle();
  scene.require_no_other_completion();
  scene.ends(client, client->send(server.peer, {}, {.level = Level::persistent}), 0, Status::not_supported);
  scene.ends(client, client->send(kAnyPeer, {}), 0, Status::invalid_argument);

  require(!server->peek(Tag{0x60}) && !server->peek(Tag{0x61}, {.peer = other}));
  require(!server->claim(Tag{0x60}) && !server->claim(Tag{0x61}, {.peer = other}));
  const Message seen = server->peek(Tag{0x60}, {.peer = client.peer, .ignore = 0xf}).value();
  const Message claimed = server->claim(Tag{0x60}, {.peer = client.peer, .ignore = 0xf}).value();
  for (const Message& each : {seen, claimed}) {
    require(each.peer.address() == client->address() && each.peer.identity() == sender.identity());
    require(each.tag == Tag{0x61} && each.length == 5 && each.immediate == 66U);
  }
  require(seen.handle == 0 && claimed.handle != 0 && !server->peek(Tag{0x61}));
  post(server->receive(claimed, got, 8));
  scene.expect(server, {.context = 8,
                        .kind = Kind::receive,
                        .effect = kDone,
                        .peer = client.peer,
                        .tag = Tag{0x61},
                        .length = 5,
                        .immediate = 66});
  require(got == "firstabc" && scene.next(client, 6).status == Status::ok);
  const Message unwanted = server->claim(Tag{0x62}).value();
  require(!unwanted.immediate && server->discard(unwanted) && !server->discard(unwanted));
  require(scene.next(client, 7).status == Status::declined);

  // Many packets, to the peer of a completion.
  std::vector<std::uint32_t> large(50'000);
  for (std::uint32_t number = 0; auto& each : large) each = ++number;
  std::vector<std::uint32_t> copy(large.size());
  post(client->receive(Tag{9}, copy, {.context = 9}));
  scene.ends(server, server->send(sender, Tag{9}, large), 0);
  require(scene.next(client, 9).length == 200'000 && copy == large);
}

void packed_messages(Scene& scene) {
  Side& server = scene.server;
  Side& client = scene.client;
  std::array<std::byte, 10> room{};
  std::array<std::byte, 10> spare{};
  const Peer other = scene.add(scene.client_node).peer;
  const Operation unmatched = accepted(server->receive_many(Tag{0x21}, spare, {.peer = other, .context = 1}));
  post(server->receive_many(Tag{0x20}, room,
                            {.peer = client.peer, .ignore = 0xf, .min_free = 4, .context = 2}));
  for (const std::string_view text : {"abc", "defg"})
    scene.ends(client, client->send(server.peer, Tag{0x21}, bytes_of(text)), 0);
  Completion part{.context = 2,
                  .kind = Kind::receive,
                  .effect = kDone,
                  .peer = client.peer,
                  .tag = Tag{0x21},
                  .length = 3};
  scene.expect(server, part);
  part.length = 4;
  part.offset = 3;
  scene.expect(server, part);
  scene.expect(server, {.context = 2,
                        .kind = Kind::release,
                        .effect = kDone,
                        .peer = client.peer,
                        .tag = Tag{0x20},
                        .length = 7});
  require(text_of(room).starts_with("abcdefg") && server->cancel(unmatched));
  require(scene.next(server, 1).status == Status::cancelled);

  post(server->receive_many(room, {.context = 3}));
  scene.ends(client, client->send(server.peer, bytes_of("0123456789")), 0);
  require(scene.next(server, 3).kind == Kind::receive);
  require(scene.next(server, 3).kind == Kind::release && text_of(room) == "0123456789");
}

void targets(Scene& scene) {
  Side& server = scene.server;
  Side& client = scene.client;
  Side& other = scene.add(scene.client_node);
  const std::string constant = "constant";
  std::string got(4, '.');
  const Target source =
      accepted(server->expose(constant, {.peer = client.peer, .timeout = 1h, .context = 1}));
  scene.settle();
  scene.ends(other, other->read(server.peer, source.tag(), got), 0, Status::no_target);
  scene.ends(client, client->write(server.peer, source.tag(), got), 0, Status::access_denied);
  scene.ends(client, client->read(server.peer, source.tag(), got, {.offset = 5}), 0, Status::out_of_bounds);
  post(client->read(server.peer, source.tag(), got, {.offset = 3, .immediate = 11, .context = 2}));
  scene.expect(client, {.context = 2,
                        .kind = Kind::read,
                        .effect = kDone,
                        .peer = server.peer,
                        .tag = source.tag(),
                        .length = 4});
  scene.expect(server, {.context = 1,
                        .kind = Kind::target,
                        .effect = kDone,
                        .access = Access::read,
                        .peer = client.peer,
                        .tag = source.tag(),
                        .length = 4,
                        .offset = 3,
                        .immediate = 11});
  require(got == "stan" && !server->revoke(source));
  scene.ends(client, client->read(server.peer, source.tag(), got), 0, Status::no_target);
  scene.ends(server, server->expose(constant, {.peer = kAnyPeer, .access = Access::write}), 0,
             Status::invalid_argument);

  // A stream whose first write comes before its target.
  std::string sink(8, '.');
  post(client->write(server.peer, Tag{7}, bytes_of("ab"),
                     {.offset = 2, .more = true, .wait = true, .context = 3}));
  scene.settle();
  require(
      accepted(server->expose(sink, {.peer = kAnyPeer, .access = Access::write, .tag = Tag{7}, .context = 4}))
          .tag() == Tag{7});
  scene.expect(
      client,
      {.context = 3, .kind = Kind::write, .effect = kDone, .peer = server.peer, .tag = Tag{7}, .length = 2});
  scene.ends(client, client->write(server.peer, Tag{7}, bytes_of("cde"), {.offset = 4, .more = true}), 0);
  post(client->finish(server.peer, Tag{7}, 0xc0de0042, {.context = 5}));
  scene.expect(client,
               {.context = 5, .kind = Kind::finish, .effect = kDone, .peer = server.peer, .tag = Tag{7}});
  scene.expect(server, {.context = 4,
                        .kind = Kind::target,
                        .status = Status::declined,
                        .effect = Effect::possible,
                        .access = Access::write,
                        .code = 0xc0de0042,
                        .peer = client.peer,
                        .tag = Tag{7},
                        .length = 5,
                        .offset = 2});
  require(sink == "..abcde.");

  scene.ends(client, client->finish(server.peer, Tag{8}, 0), 0, Status::no_target);
  const Operation early = client->finish(server.peer, Tag{8}, 0, {.wait = true, .context = 6});
  scene.settle();
  scene.ends(server, server->expose(sink, {.peer = client.peer, .tag = Tag{8}}), 0, Status::declined);
  scene.ends(client, early, 6);

  scene.ends(server, server->expose(sink, {.peer = client.peer, .timeout = 1ms}), 0, Status::expired);
  scene.ends(server,
             server->expose(sink, {.peer = client.peer, .access = Access::write, .level = Level::persistent}),
             0, Status::not_supported);
  const Target unused = accepted(server->expose(sink, {.peer = client.peer, .context = 7}));
  require(unused.tag() != source.tag() && server->revoke(unused));
  scene.expect(server, {.context = 7,
                        .kind = Kind::target,
                        .status = Status::revoked,
                        .peer = client.peer,
                        .tag = unused.tag()});
}

void regions(Scene& scene) {
  Side& server = scene.server;
  Side& client = scene.client;
  Side& other = scene.add(scene.client_node);
  std::string memory(8, '.');
  std::string got(3, '.');
  const std::string constant = "constant";
  const Region region = accepted(server->open_region(
      memory,
      {.peer = client.peer, .access = Access::read_write, .report = true, .key = Key{77}, .context = 1}));
  const Region once = accepted(server->open_region(constant, {.single_use = true, .context = 2}));
  scene.settle();
  require(region.key() == Key{77});
  scene.ends(other, other->read(server.peer, Key{77}, got), 0, Status::no_target);

  post(client->write(server.peer, Key{77}, bytes_of("abcd"), {.offset = 1, .immediate = 12, .context = 3}));
  scene.expect(
      client,
      {.context = 3, .kind = Kind::write, .effect = kDone, .peer = server.peer, .tag = Tag{77}, .length = 4});
  scene.expect(server, {.context = 1,
                        .kind = Kind::access,
                        .effect = kDone,
                        .access = Access::write,
                        .peer = client.peer,
                        .tag = Tag{77},
                        .length = 4,
                        .offset = 1,
                        .immediate = 12});
  scene.ends(client, client->read(server.peer, Key{77}, got, {.offset = 2}), 0);
  scene.expect(server, {.context = 1,
                        .kind = Kind::access,
                        .effect = kDone,
                        .access = Access::read,
                        .peer = client.peer,
                        .tag = Tag{77},
                        .length = 3,
                        .offset = 2});
  require(memory == ".abcd..." && got == "bcd");
  scene.ends(client, client->write(server.peer, Key{77}, got, {.level = Level::persistent}), 0,
             Status::not_supported);
  require(server->revoke(region));
  const Completion ended = scene.next(server, 1);
  require(ended.kind == Kind::region && ended.status == Status::revoked && ended.tag == Tag{77});

  scene.ends(other, other->read(server.peer, once.key(), got), 0);
  scene.expect(server, {.context = 2,
                        .kind = Kind::region,
                        .effect = kDone,
                        .access = Access::read,
                        .peer = other.peer,
                        .tag = Tag{static_cast<std::uint64_t>(once.key())},
                        .length = 3});
  require(got == "con");
  scene.ends(other, other->read(server.peer, once.key(), got), 0, Status::no_target);
}

// Each result tells this type from those of another size or sign.
template <class Number>
void atomics_on(Scene& scene, NumberType type) {
  Side& client = scene.client;
  const auto odd = static_cast<Number>(-3);
  std::array<Number, 2> memory{5, odd};
  const std::array<Number, 2> operands{odd, 7};
  std::array<Number, 2> fetched{};
  const Region region = accepted(scene.server->open_region(memory, {.access = Access::atomic, .context = 1}));
  scene.settle();
  const Atomic atomic{.op = AtomicOp::max,
                      .type = type,
                      .operands = std::as_bytes(std::span(operands)),
                      .fetched = std::as_writable_bytes(std::span(fetched))};
  scene.ends(client, client->atomic(scene.server.peer, region.key(), atomic), 0);
  require(scene.server->revoke(region) && scene.next(scene.server, 1).status == Status::revoked);
  require(fetched == std::array<Number, 2>{5, odd} && type == kNumberType<Number>);
  require(memory == std::array{std::max<Number>(5, odd), std::max<Number>(odd, 7)});
}

void atomics(Scene& scene) {
  Side& server = scene.server;
  Side& client = scene.client;
  std::array<std::uint64_t, 2> memory{1, 10};
  const Region region = accepted(server->open_region(memory, {.access = Access::atomic, .context = 1}));
  scene.settle();
  struct Step {
    AtomicOp op;
    std::uint64_t operand;
    std::uint64_t result;
  };
  std::uint64_t fetched = 0;
  for (std::uint64_t before = 10;
       const Step& step :
       {Step{AtomicOp::add, 6, 16}, Step{AtomicOp::swap, 40, 40}, Step{AtomicOp::min, 30, 30},
        Step{AtomicOp::max, 45, 45}, Step{AtomicOp::bit_and, 28, 12}, Step{AtomicOp::bit_or, 6, 14},
        Step{AtomicOp::bit_xor, 7, 9}}) {
    scene.ends(
        client,
        client->atomic(server.peer, region.key(), Atomic::of(step.op, step.operand, &fetched), {.offset = 8}),
        0);
    require(fetched == before);
    before = step.result;
  }
  for (const std::uint64_t expected : {8, 9}) {
    scene.ends(client,
               client->atomic(server.peer, region.key(),
                              Atomic::compare_swap<std::uint64_t>(expected, 99, &fetched), {.offset = 8}),
               0);
    require(fetched == 9);
  }
  require(server->revoke(region) && scene.next(server, 1).kind == Kind::region && memory[1] == 99);

  post(server->expose(memory, {.peer = client.peer, .access = Access::all, .tag = Tag{2}, .context = 2}));
  post(client->atomic(server.peer, Tag{2}, Atomic::of<std::uint64_t>(AtomicOp::add, 2),
                      {.wait = true, .context = 3}));
  scene.expect(
      client,
      {.context = 3, .kind = Kind::atomic, .effect = kDone, .peer = server.peer, .tag = Tag{2}, .length = 8});
  require(scene.next(server, 2).access == Access::atomic && memory[0] == 3);

  atomics_on<std::int8_t>(scene, NumberType::i8);
  atomics_on<std::uint8_t>(scene, NumberType::u8);
  atomics_on<std::int16_t>(scene, NumberType::i16);
  atomics_on<std::uint16_t>(scene, NumberType::u16);
  atomics_on<std::int32_t>(scene, NumberType::i32);
  atomics_on<std::uint32_t>(scene, NumberType::u32);
  atomics_on<std::int64_t>(scene, NumberType::i64);
  atomics_on<std::uint64_t>(scene, NumberType::u64);
  atomics_on<float>(scene, NumberType::f32);
  atomics_on<double>(scene, NumberType::f64);
}

// Each operation is posted behind a write that waits for its target. Only a fence makes it wait too.
void fences(Scene& scene) {
  Side& server = scene.server;
  Side& client = scene.client;
  const auto behind_a_write = [&](bool fence, Status status, auto start) {
    const Operation blocker = client->write(server.peer, Tag{1}, {}, {.wait = true, .context = 1});
    const Operation operation = accepted(start());
    if (!fence) scene.ends(client, operation, 0, status);
    scene.settle();
    scene.settle();
    scene.require_no_other_completion();
    scene.ends(server,
               server->expose(Buffers(), {.peer = client.peer, .access = Access::write, .tag = Tag{1}}), 0);
    scene.ends(client, blocker, 1);
    if (fence) scene.ends(client, operation, 0, status);
  };
  const Peer to = server.peer;
  const std::array ranges{Range{0, 1}};
  for (const bool fence : {false, true}) {
    behind_a_write(fence, Status::ok,
                   [&] { return client->send(to, {}, {.fence = fence, .patient = !fence}); });
    behind_a_write(fence, Status::no_target, [&] { return client->write(to, Key{2}, {}, {.fence = fence}); });
    behind_a_write(fence, Status::no_target, [&] { return client->finish(to, Tag{2}, 0, {.fence = fence}); });
    behind_a_write(fence, Status::no_target,
                   [&] { return client->commit(to, Key{2}, ranges, {.fence = fence}); });
  }
}

void persistence(Scene& scene) {
  Side& server = scene.server;
  Side& client = scene.client;
  const MappedFile file = scene.server_node.map_file("mapped", 5000);
  require(file.bytes().size() == 5000 && std::filesystem::file_size("mapped") == 2 * kPage);
  const Region region = accepted(server->open_region(file.bytes(), {.access = Access::write, .context = 1}));
  scene.settle();
  post(client->write(server.peer, region.key(), bytes_of("one"),
                     {.level = Level::persistent, .notice = true, .context = 2}));
  require(scene.next(client, 2).kind == Kind::notice);
  const Completion written = scene.next(client, 2);
  require(written.kind == Kind::write && written.status == Status::ok);
  scene.ends(client, client->write(server.peer, region.key(), bytes_of("two"), {.offset = 4997}), 0);
  post(client->commit(server.peer, region.key(), std::array{Range{0, 3}, Range{.offset = 4997, .length = 3}},
                      {.context = 3}));
  const Completion committed = scene.next(client, 3);
  require(committed.kind == Kind::commit && committed.status == Status::ok && committed.effect == kDone);
  scene.ends(client, client->commit(server.peer, region.key(), std::array{Range{0, 3}, Range{4997, 4}}), 0,
             Status::out_of_bounds);
  require(server->counters().at("flushes_done") == 2);
  require(contents("mapped").starts_with("one") && contents("mapped").substr(4997, 3) == "two");
  require(server->revoke(region) && scene.next(server, 1).kind == Kind::region);
  require_error(Error::Kind::system, "no/such", [&] { scene.server_node.map_file("no/such", 1); });

  std::ofstream("adopted") << std::string(kPage, '.');
  const int descriptor = open("adopted", O_RDWR);
  void* const mapping = mmap(nullptr, kPage, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
  require(mapping != MAP_FAILED && close(descriptor) == 0);
  const std::span own(static_cast<std::byte*>(mapping), kPage);
  const MappedFile adopted = scene.server_node.adopt_mapping(own);
  require(adopted.bytes().data() == own.data() && adopted.bytes().size() == kPage);
  const Target target = server->expose(own, {.peer = client.peer,
                                             .access = Access::write,
                                             .level = Level::persistent,
                                             .tag = Tag{4},
                                             .context = 4});
  scene.ends(client, client->write(server.peer, Tag{4}, bytes_of("three"), {.wait = true}), 0);
  scene.ends(server, target, 4);
  require(server->counters().at("flushes_done") == 3 && contents("adopted").starts_with("three."));
  std::vector<std::byte> ordinary(kPage);
  require_error(Error::Kind::system, "mapping", [&] { scene.server_node.adopt_mapping(ordinary); });
}

void waiting(Scene& scene) {
  Endpoint endpoint = scene.server_node.endpoint();
  const auto deliver = [&](std::uint64_t context) {
    post(endpoint.receive(Buffers(), {.context = context}));
    scene.ends(scene.client, scene.client->send(Peer(endpoint.address()), {}, {.level = Level::visible}), 0);
  };
  std::array<Completion, 2> batch;
  const auto start = Clock::now();
  require(endpoint.wait(batch, 20ms) == 0 && Clock::now() - start >= 19ms);

  const int descriptor = endpoint.descriptor();
  require(endpoint.poll(batch) == 0 && !readable(descriptor, 0ms));
  deliver(1);
  require(readable(descriptor, kPatience) && endpoint.poll(batch) == 1 && batch[0].context == 1);
  require(endpoint.poll(batch) == 0 && endpoint.prepare_wait());
  deliver(2);
  require(readable(descriptor, kPatience) && !endpoint.prepare_wait());
  require(endpoint.wait(batch, kPatience) == 1 && batch[0].context == 2);

  // A large batch is filled from its start, and nothing past the span is written.
  constexpr std::size_t kMany = 200;
  for (std::size_t index = 0; index < kMany; ++index) post(endpoint.receive(Buffers(), {.context = index}));
  endpoint.close();
  std::vector<Completion> all(kMany + 1, Completion{.context = kMany});
  for (std::size_t count = 0; count < kMany;) {
    const std::size_t more =
        endpoint.poll(std::span(all).subspan(count, std::min<std::size_t>(150, kMany - count)));
    count += more;
    require(more > 0 && more <= 150 && all[count].context == kMany);
  }
  std::ranges::sort(all, {}, &Completion::context);
  for (std::size_t index = 0; index < kMany; ++index)
    require(all[index].context == index && all[index].status == Status::cancelled);
  require(endpoint.poll(batch) == 0 && endpoint.receive(Buffers()).status() == Status::closed);
}

void endpoint_options(Scene& scene) {
  Node& node = scene.server_node;
  Side& client = scene.client;
  const auto refused = [&](std::string_view word, const EndpointOptions& options) {
    require_error(kMistake, word, [&] { node.endpoint(options); });
  };
  refused("max_operations", {.max_operations = 0});
  refused("max_peers", {.max_peers = 0});
  refused("peer_timeout", {.peer_timeout = 1ns});
  refused("idle_timeout", {.idle_timeout = 1ns});
  refused("wait_timeout", {.wait_timeout = -1ns});
  refused("linger", {.linger = -1ns});
  refused("core", {.core = 2});

  const std::uint16_t port = Socket(SOCK_DGRAM).address().port;
  Side& small = scene.add(node, {.port = port, .max_operations = 2, .linger = 0s, .core = 0});
  require(small->address().port == port && small->receive(Buffers()) && small->receive(Buffers()));
  require(small->receive(Buffers()).status() == Status::try_again);

  Side& lonely = scene.add(node, {.max_peers = 1, .linger = 0s});
  scene.ends(lonely, lonely->send(client.peer, {}), 0);
  scene.ends(lonely, lonely->send(scene.server.peer, {}), 0, Status::overloaded);

  Side& stingy = scene.add(node, {.unexpected_bytes = 0, .linger = 0s});
  std::string got(4, '.');
  post(stingy->receive(got, {.context = 1}));
  scene.ends(client, client->send(stingy.peer, bytes_of("data")), 0);
  require(scene.next(stingy, 1).length == 4 && client->counters().at("credit_stalls") == 1);

  // The defaults of these three are 10 s and more.
  const Socket silent(SOCK_DGRAM);
  Side& hasty = scene.add(node, {.peer_timeout = 20ms, .linger = 0s});
  Side& curt = scene.add(node, {.wait_timeout = 10ms, .linger = 0s});
  Side& sleepy = scene.add(node, {.idle_timeout = 50ms, .linger = 0s});
  auto start = Clock::now();
  scene.ends(hasty, hasty->send(Peer(silent.address()), {}), 0, Status::unreachable);
  scene.ends(client, client->write(curt.peer, Tag{1}, {}, {.wait = true}), 0, Status::no_target);
  require(Clock::now() - start < 9s);
  scene.ends(sleepy, sleepy->send(client.peer, {}), 0);
  scene.until([&] { return sleepy->counters().at("sessions_evicted") > 0; });

  Side& slow = scene.add(node, {.linger = 50ms});
  const Operation stuck = slow->send(Peer(silent.address()), {});
  start = Clock::now();
  slow->close();
  require(Clock::now() - start >= 45ms);
  scene.ends(slow, stuck, 0, Status::cancelled);
}

// The first key pair of RFC 7748, section 6.1.
constexpr std::string_view kPrivateKey = "77076d0a7318a57d3c16c17251b26645df4c2f87ebc0992ab177fba51db92c2a";
constexpr std::string_view kPublicKey = "8520f0098930a754748b7ddcb43ef75a0dbf3a0d26381af4eba4a98eaa9b4e6a";

void key_options(Scene& scene, const NodeOptions& usual) {
  std::ofstream("other.key") << "tagwire-cluster-key-1:" << std::string(64, '7') << '\n';
  std::ofstream("known.key") << "tagwire-node-key-1:" << kPrivateKey << '\n';
  std::ofstream("known.list") << "tagwire-public-key-1:" << kPublicKey << '\n';
  const auto with = [&](auto field, const auto& value) {
    NodeOptions options = usual;
    options.*field = value;
    return options;
  };
  if (is_daemon(usual)) {
    for (const NodeOptions& options :
         {with(&NodeOptions::address, "127.0.0.9"), with(&NodeOptions::key_file, "other.key"),
          with(&NodeOptions::mtu, 1300U), with(&NodeOptions::security, Security::none),
          with(&NodeOptions::node_key_file, "known.key"), with(&NodeOptions::allow_list_file, "known.list"),
          with(&NodeOptions::dscp, 9U), with(&NodeOptions::gateway, "127.0.0.9"),
          with(&NodeOptions::vlan, 9U), with(&NodeOptions::cores, std::vector{-1}),
          with(&NodeOptions::spin, true), with(&NodeOptions::metrics, "127.0.0.1:9")})
      require_error(kMistake, "daemon", [&] { Node::open(options); });
    return;
  }
  Node foreign = Node::open(with(&NodeOptions::key_file, "other.key"));
  Node plain = Node::open(with(&NodeOptions::security, Security::none));
  Node known = Node::open(with(&NodeOptions::node_key_file, "known.key"));
  Node choosy = Node::open(with(&NodeOptions::allow_list_file, "known.list"));
  require(plain.info().cipher == "none" && known.info().public_key[0] == 0x85 &&
          known.info().public_key[31] == 0x6a);
  const std::array sides{&scene.add(foreign), &scene.add(plain), &scene.add(choosy)};
  for (Side* side : sides) post((*side)->send(scene.client.peer, {}));
  require(scene.next(*sides[0], 0).status == Status::wrong_key);
  require(scene.next(*sides[1], 0).status == Status::wrong_security);
  require(scene.next(*sides[2], 0).status == Status::not_allowed);
  scene.ends(*sides[2], (*sides[2])->send(scene.add(known).peer, {}), 0);
}

void link_options() {
  require_error(kMistake, "gateway",
                [] { Node::open({.link = "udp", .address = "127.0.0.1/8", .gateway = "127.0.0.9"}); });
  require_error(kMistake, "VLAN", [] { Node::open({.link = "udp", .address = "127.0.0.1", .vlan = 9}); });

  const Address exporter = Socket(SOCK_STREAM).address();
  Node node = Node::open({.link = "udp",
                          .address = "127.0.0.3",
                          .mtu = 1234,
                          .security = Security::gcm,
                          .dscp = 10,
                          .cores = {-1, -1},
                          .spin = true,
                          .metrics = exporter.to_string()});
  require(node.info().ip == 0x7f000003 && node.info().mtu == 1234 && node.info().cores == 2);
  Endpoint endpoint = node.endpoint({.linger = 0s, .core = 1});
  require(node.metrics().find("tagwire_endpoints{core=\"1\"} 1") != std::string::npos);

  const Socket scraper(SOCK_STREAM);
  const sockaddr_in to{
      .sin_family = AF_INET, .sin_port = htons(exporter.port), .sin_addr = {htonl(kLoopback)}};
  require(connect(scraper.descriptor(), reinterpret_cast<const sockaddr*>(&to), sizeof to) == 0);

  const Socket listener(SOCK_DGRAM);
  const int on = 1;
  require(setsockopt(listener.descriptor(), IPPROTO_IP, IP_RECVTOS, &on, sizeof on) == 0);
  post(endpoint.send(Peer(listener.address()), {}));
  alignas(cmsghdr) std::array<char, CMSG_SPACE(1)> control{};
  msghdr header{.msg_control = control.data(), .msg_controllen = control.size()};
  require(readable(listener.descriptor(), kPatience) && recvmsg(listener.descriptor(), &header, 0) >= 0);
  require(*CMSG_DATA(reinterpret_cast<cmsghdr*>(control.data())) >> 2 == 10);
}

void lifetimes(Scene& scene, const NodeOptions& options) {
  static_assert(std::is_nothrow_move_constructible_v<Endpoint> &&
                std::is_nothrow_move_assignable_v<Endpoint>);
  SharedBuffer buffer;
  std::optional<MappedFile> file;
  require(buffer.bytes().empty());
  {
    std::optional<Node> original = Node::open(options);
    const PublicKey key = original->info().public_key;
    std::optional<Node> copy = original;
    original.reset();
    require(copy->info().public_key == key && copy->allocate(0).bytes().empty());
    const SharedBuffer first = copy->allocate(5000);
    require(text_of(first.bytes()) == std::string(5000, '\0'));
    require(reinterpret_cast<std::uintptr_t>(first.bytes().data()) % kPage == 0);
    buffer = first;
    file = copy->map_file("kept", kPage);

    // An operation moves with its endpoint. The endpoint that is assigned to closes, and frees its port.
    Endpoint made = copy->endpoint();
    const Address address = made.address();
    post(made.receive(buffer.bytes(), {.context = 1}));
    Endpoint moved(std::move(made));
    Endpoint endpoint = copy->endpoint();
    const std::uint16_t replaced = endpoint.address().port;
    endpoint = std::move(moved);
    require(endpoint.address() == address && copy->endpoint({.port = replaced}).address().port == replaced);
    copy.reset();

    scene.ends(scene.client, scene.client->send(Peer(address), bytes_of("kept")), 0);
    Completion done;
    require(endpoint.wait({&done, 1}, kPatience) == 1 && done.context == 1 && done.status == Status::ok);
  }
  require(text_of(buffer.bytes().first(4)) == "kept");
  std::ranges::copy(buffer.bytes().first(4), file->bytes().begin());
  file.reset();
  require(contents("kept").starts_with("kept"));

  const pid_t child = fork();
  if (child == 0) {
    const bool inert = scene.server->send(scene.client.peer, {}).status() == Status::closed;
    _exit(inert && !scene.server_node.info().up ? 0 : 1);
  }
  int status = 1;
  require(waitpid(child, &status, 0) == child && status == 0);
  scene.settle();
}

// Writes the file `region`, or reads it, as a peer of the node that maps it.
void stored_region(Scene& scene, bool save) {
  std::vector<std::uint32_t> numbers(16 * kPage);
  for (std::uint32_t number = 0; auto& each : numbers) each = ++number * 2654435761U;
  const MappedFile file =
      save ? scene.server_node.map_file("region", 64 * kPage) : scene.server_node.map_file("region");
  require(file.bytes().size() == 64 * kPage);
  const Region region = accepted(scene.server->open_region(file.bytes(), {.access = Access::all}));
  scene.settle();
  Side& client = scene.client;
  if (save)
    scene.ends(client, client->write(scene.server.peer, region.key(), numbers, {.level = Level::persistent}),
               0);
  std::vector<std::uint32_t> got(numbers.size());
  scene.ends(client, client->read(scene.server.peer, region.key(), got), 0);
  require(got == numbers && scene.server->revoke(region));
}

void run(const std::vector<std::string>& words) {
  require(words.size() >= 2, "usage: every_call check|names|save|load LINK [CLIENT_LINK [cores]]");
  const auto options_for = [&](const std::string& link) {
    NodeOptions options{.link = link, .address = "127.0.0.1", .mtu = kMtu};
    if (words.size() > 3 && !is_daemon(options)) options.cores = {-1, -1};
    return options;
  };
  const NodeOptions options = options_for(words[1]);
  Node servers = Node::open(options);
  const Node clients = Node::open(options_for(words[words.size() > 2 ? 2 : 1]));
  const auto in_scene = [&](auto check, const auto&... arguments) {
    Scene scene(servers, clients);
    check(scene, arguments...);
    scene.require_no_other_completion();
  };

  if (words[0] == "names") {
    for (const auto& counter : servers.counters()) std::cout << "node." << counter.first << '\n';
    for (const auto& counter : servers.endpoint().counters())
      std::cout << "endpoint." << counter.first << '\n';
  } else if (words[0] == "save" || words[0] == "load") {
    Scene scene(servers, clients);
    stored_region(scene, words[0] == "save");
  } else {
    require(words[0] == "check", "there is no command " + words[0]);
    values();
    for (const auto check : {nodes, key_options, lifetimes}) in_scene(check, options);
    for (const auto check : {messages, packed_messages, targets, regions, atomics, fences, persistence,
                             waiting, endpoint_options})
      in_scene(check);
    if (!is_daemon(options)) link_options();
    std::cout << "passed\n";
  }
}

}  // namespace
}  // namespace compat

int main(int argc, char** argv) try {
  compat::run({argv + 1, argv + argc});
} catch (const std::exception& error) {
  std::cerr << "every_call: " << error.what() << '\n';
  return 1;
}
