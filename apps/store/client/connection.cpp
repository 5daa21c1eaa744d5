// Keeps several requests in flight, repeats them after an interruption, and gives up a server that is silent.
#include "apps/store/client/connection.hpp"

#include <fmt/format.h>

namespace tagwire::store {
namespace {

using namespace std::chrono_literals;
using service::Caller;
using service::Clock;

constexpr auto kDefaultTimeout = 300s;
constexpr auto kGrace = 2s;
// For a daemon to drain and start.
constexpr auto kRestartTimeout = 15s;
// A batch with fewer chunks is simply sent again, so a killed client's small drafts go at once.
constexpr std::uint32_t kWorthKeeping = 8;

}  // namespace

Connections::Connections(Node& node, const Options& options, service::Log warn)
    : timeout_(options.timeout.value_or(kDefaultTimeout)),
      fails_over_(options.one_is_enough && !options.timeout),
      warn_(std::move(warn)),
      endpoint_(node.endpoint({.max_operations = 4096, .max_peers = 256})) {
  for (const Address server : options.servers)
    connections_.emplace_back(*this, node, connections_.size(), server);
  greet(options);
}

// A server keeps one session with an endpoint, so it may answer only one of two greetings.
void Connections::refuse_twins() const {
  std::map<std::uint64_t, const Connection*> seen;
  for (const Connection& connection : connections_) {
    const std::uint64_t identity = connection.caller_.identity();
    if (identity == 0 || seen.emplace(identity, &connection).second) continue;
    throw Error(Error::Kind::configuration,
                fmt::format("store: {} and {} are one server, which makes no second copy; give it once",
                            seen[identity]->name(), connection.name()));
  }
}

Group Connections::group() {
  Group group;
  for (Connection& connection : connections_) group.push_back(&connection);
  return group;
}

// By default, a server that has never answered is not waited for.
void Connections::greet(const Options& options) {
  const auto start = Clock::now();
  const auto awaited = [](const Connection& each) { return !each.failed() && !each.greeted_; };
  for (auto grace_end = Clock::time_point::max(); std::ranges::any_of(connections_, awaited);) {
    turn();
    refuse_twins();
    const auto now = Clock::now();
    if (fails_over_ && std::ranges::any_of(connections_, &Connection::greeted_))
      grace_end = std::min(grace_end, now + kGrace);
    for (Connection& each : connections_) {
      if (!awaited(each)) continue;
      const Caller::Cause cause = each.caller_.cause();
      if (cause == Caller::Cause::refusal || (cause == Caller::Cause::silence && !options.timeout))
        each.fail(each.caller_.trouble());
      if (now - start > options.timeout.value_or(kRestartTimeout)) each.give_up(now - start);
      if (now > grace_end) each.fail("it has not answered within 2 s; give --timeout to wait for it");
    }
  }
}

void Connections::turn() {
  for (Connection& connection : connections_) connection.advance();
  std::array<Completion, 16> batch;
  const std::size_t count = endpoint_.wait(batch, 50ms);
  for (const Completion& done : std::span(batch).first(count)) {
    for (Connection& connection : connections_) {
      if (const auto answer = connection.caller_.take(done)) connection.on_answer(*answer);
    }
  }
}

Connection::Connection(Connections& all, Node& node, std::size_t index, Address address)
    : Mirror(address.to_string(), index),
      all_(all),
      caller_(
          service::kStore, address, kWindow + 1,
          [this](const std::string& reason) {
            if (!failed()) all_.warn_(fmt::format("waiting for {}, because {}", name(), reason));
          },
          static_cast<std::uint32_t>(index)),
      buffers_(node.allocate(kWindow * kChunk)) {}

// Requests of the last batch that are still open are for answers that nobody needs.
void Connection::begin_batch() {
  for (std::size_t slot = 0; slot < kWindow; ++slot) {
    if (slots_[slot].state == Slot::State::waiting) slots_[slot].state = Slot::State::answered;
  }
  next_ = {.batch = service::random_id()};
  unread_ = 0;
  answers_flow_ = false;
  for (std::size_t slot = 0; slot < kWindow; ++slot) await(slot);
}

std::span<std::byte> Connection::buffer() {
  await(next_.number % kWindow);
  return buffer_of(next_.number % kWindow);
}

void Connection::send(std::size_t length, bool last) {
  request(last ? Request::Verb::send_last : Request::Verb::send, length);
}

// Most answers are one chunk, so requests run ahead only after that.
std::optional<Mirror::Chunk> Connection::receive() {
  for (; unread_ < (answers_flow_ ? kWindow : 1); ++unread_) {
    buffer();
    request(Request::Verb::receive, kChunk);
  }
  answers_flow_ = true;
  const std::size_t slot = (next_.number - unread_--) % kWindow;
  await(slot);
  if (failed()) return std::nullopt;
  const Caller::Answer& answer = slots_[slot].answer;
  return Chunk{buffer_of(slot).first(answer.length), answer.immediate != 0};
}

void Connection::request(Request::Verb verb, std::size_t length) {
  if (failed()) return;
  next_.verb = verb;
  next_.length = static_cast<std::uint32_t>(length);
  if (next_.number == kWorthKeeping && verb != Request::Verb::receive)
    next_.patience_seconds =
        static_cast<std::uint32_t>(std::chrono::ceil<std::chrono::seconds>(all_.timeout_).count());
  slots_[next_.number % kWindow] = {Slot::State::waiting, next_};
  ++next_.number;
  advance();
  // A request that waits to share a packet must not wait for the disk too.
  all_.endpoint_.poll({});
}

void Connection::await(std::size_t slot) {
  const auto start = Clock::now();
  while (!failed() && slots_[slot].state != Slot::State::answered) {
    if (Clock::now() - start > all_.timeout_) give_up(Clock::now() - start);
    const auto is_there = [](const Connection& each) {
      return !each.failed() && each.caller_.trouble().empty();
    };
    if (all_.fails_over_ && !is_there(*this) && caller_.cause() == Caller::Cause::silence &&
        std::ranges::any_of(all_.connections_, is_there))
      fail(caller_.trouble() + "; give --timeout to wait for it");
    all_.turn();
  }
}

void Connection::give_up(Clock::duration silence) {
  if (!caller_.has_met() && !caller_.trouble().empty()) return fail(caller_.trouble());
  fail(fmt::format("it has not answered for {:.1f} s{}; check it and its disk, or raise --timeout",
                   std::chrono::duration<double>(silence).count(),
                   caller_.trouble().empty() ? "" : ", because " + caller_.trouble()));
}

void Connection::advance() {
  if (failed()) return;
  if (caller_.should_greet(Clock::now())) {
    greeted_ = false;
    caller_.call(all_.endpoint_, kGreetingSlot, Request{.verb = Request::Verb::greet},
                 std::span(&next_greeting_, 1), Access::write);
  }
  for (std::size_t turn = 0; turn < kWindow && greeted_ && !caller_.interrupted(); ++turn) {
    const std::size_t index = (next_.number + turn) % kWindow;
    Slot& slot = slots_[index];
    if (slot.state != Slot::State::waiting) continue;
    // A batch belongs to the run of the server to which it first went.
    if (next_.run == 0) next_.run = greeting_.run;
    slot.request.run = next_.run;
    slot.request.goes_on = next_.goes_on;
    if (caller_.call(
            all_.endpoint_, index, slot.request, buffer_of(index).first(slot.request.length),
            slot.request.verb == Request::Verb::receive ? Access::write : Access::read | Access::finish))
      slot.state = Slot::State::sent;
  }
}

void Connection::on_answer(const Caller::Answer& answer) {
  const Fault fault = Fault::from_code(answer.code);
  if (fault.problem == Problem::busy) caller_.interrupt(explain(fault), Caller::Cause::restart);
  if (answer.slot == kGreetingSlot) return on_greeting(answer);
  Slot& slot = slots_[answer.slot];
  const bool is_current = slot.request.batch == next_.batch;
  const bool repeats = !answer.given || fault.problem == Problem::busy;
  slot.state = is_current && repeats ? Slot::State::waiting : Slot::State::answered;
  slot.answer = answer;
  if (!is_current || repeats) return;
  next_.goes_on = 1;
  if (answer.code == 0) return;
  fail(fault);
  // The server may have restarted behind a session that has lasted.
  caller_.interrupt(explain(fault));
}

void Connection::on_greeting(const Caller::Answer& answer) {
  if (caller_.interrupted()) return;
  if (answer.code != 0) return fail(Fault::from_code(answer.code));
  if (answer.length != sizeof next_greeting_) return fail_as_nonsense();
  if (caller_.has_met() && next_greeting_.store != greeting_.store)
    return fail("it serves another store now than when this command began; check its folder, and try again");
  greeting_ = next_greeting_;
  greeted_ = true;
  caller_.resume();
}

}  // namespace tagwire::store
