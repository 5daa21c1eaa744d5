// Exposes a target for each request, keeps several in flight, and gives up a server that is silent.
#include "apps/store/client/channel.hpp"

#include <algorithm>
#include <cstring>

#include <fmt/format.h>

namespace tagwire::store {
namespace {

using service::Clock;

// Just above the peer timeout, which names the other causes.
constexpr std::chrono::seconds kGreetingTimeout{11};
// For a drain and a start.
constexpr std::chrono::seconds kRestartTimeout{15};

}  // namespace

Client::Client(Node& node, const std::vector<Address>& servers, Clock::duration timeout)
    : timeout_(timeout), endpoint_(node.endpoint({.max_operations = 4096, .max_peers = 256})) {
  for (const Address server : servers) channels_.emplace_back(*this, channels_.size(), server);
}

// A request that is lost takes its session along, and so fails its target too.
void Client::turn() {
  std::array<Completion, 16> batch;
  const std::size_t count = endpoint_.wait(batch, std::chrono::milliseconds(50));
  for (const Completion& done : std::span(batch).first(count)) {
    if (done.kind == Kind::daemon) {
      daemon_away_ = done.status != Status::ok;
    } else if (done.kind == Kind::send) {
      messages_.erase(done.context);
      for (Channel& channel : channels_) {
        if (channel.greeting_ == done.context) channel.greeting_ = 0;
      }
    } else {
      channels_[done.context / kWindow].on_answer(done.context % kWindow, done);
    }
  }
  if (count == batch.size()) return;
  for (Channel& channel : channels_) channel.check_time();
}

void Client::await_daemon() {
  const auto end = Clock::now() + std::min<Clock::duration>(kRestartTimeout, timeout_);
  while (daemon_away_ && !daemon_stayed_away_ && Clock::now() < end) turn();
  daemon_stayed_away_ = daemon_away_;
}

void Channel::begin(std::uint16_t version, std::string_view name) {
  client_.await_daemon();
  peer_ = Peer(address_);
  outcome_ = {};
  next_ = {.version = version, .transfer = ++client_.last_number_};
  name_ = name;
  requested_ = unread_ = greeting_ = 0;
}

std::span<std::byte> Channel::buffer() {
  await(requested_ % kWindow);
  return buffers_[requested_ % kWindow];
}

void Channel::request(Verb verb, std::size_t length, bool last) {
  if (failed()) return;
  Endpoint& endpoint = client_.endpoint_;
  const std::size_t slot = requested_++ % kWindow;
  const Target target = endpoint.expose(std::span(buffers_[slot]).first(length),
                                        {.peer = peer_,
                                         .access = verb == Verb::put ? Access::read : Access::write,
                                         .context = (index_ * kWindow) + slot});
  if (!target) return fail(target.status());
  if (!busy()) last_sign_ = Clock::now();
  targets_[slot] = target;
  const Request request{next_.version,  verb,         last ? 1U : 0U, target.tag(),
                        next_.transfer, next_.offset, length};
  next_.offset += std::max<std::size_t>(length, 1);

  const std::uint64_t context = ++client_.last_number_;
  std::vector<std::byte>& message = client_.messages_[context];
  message.resize(sizeof request + (request.offset == 0 ? name_.size() : 0));
  std::memcpy(message.data(), &request, sizeof request);
  std::memcpy(message.data() + sizeof request, name_.data(), message.size() - sizeof request);
  if (verb == Verb::hello) greeting_ = context;
  const Operation sent =
      endpoint.send(peer_, kRequestTag, message,
                    {.level = verb == Verb::hello ? Level::visible : Level::received, .context = context});
  if (!sent) return fail(sent.status());
  // A request that waits to share a packet must not wait for the disk too.
  endpoint.poll({});
}

bool Channel::busy() const {
  return std::ranges::any_of(targets_,
                             [](const std::optional<Target>& target) { return target.has_value(); });
}

void Channel::await(std::size_t slot) {
  while (targets_[slot]) client_.turn();
}

void Channel::settle() {
  while (busy()) client_.turn();
}

std::optional<Channel::Chunk> Channel::get(Verb verb, std::size_t ahead) {
  for (; unread_ <= std::min(ahead, kWindow - 1) && !failed(); ++unread_) request(verb, kChunk);
  if (failed()) return std::nullopt;
  const std::size_t slot = (requested_ - unread_--) % kWindow;
  await(slot);
  const Completion& answer = answers_[slot];
  if (answer.status != Status::ok || answer.offset != 0 || !answer.immediate) fail_as_nonsense();
  if (failed()) return std::nullopt;
  return Chunk{std::span(buffers_[slot]).first(answer.length), *answer.immediate};
}

void Channel::on_answer(std::size_t slot, const Completion& done) {
  targets_[slot].reset();
  answers_[slot] = done;
  last_sign_ = Clock::now();
  if (const Fault fault = Fault::from_code(done.code); done.code != 0)
    return fail({.problem = explain(fault), .fault = fault});
  // A `finish` of 0 alone is how a request with no data succeeds.
  if (done.status != Status::ok && done.status != Status::declined) return fail(done.status);
  // The rest of the transfer is for this very run of the server.
  peer_ = done.peer;
}

void Channel::check_time() {
  if (!busy() || failed()) return;
  const Clock::duration silence = Clock::now() - last_sign_;
  if (silence > client_.timeout_ ||
      (greeting_ != 0 && silence > kGreetingTimeout && client_.endpoint_.path(peer_)))
    give_up();
}

void Channel::give_up() {
  if (!client_.endpoint_.path(peer_)) return fail(Status::unreachable);
  const std::chrono::duration<double> silence = Clock::now() - last_sign_;
  fail(
      Outcome{greeting_ != 0
                  ? "it runs Tagwire, but takes no request; check that it is `tagwire store serve`"
                  : fmt::format("it has not answered for {:.1f} s; check it and its disk, or raise --timeout",
                                silence.count())});
}

void Channel::fail(Status status) {
  client_.daemon_away_ |= status == Status::daemon_lost;
  fail({.problem = std::string(describe(status)),
        .interrupted = (status == Status::daemon_lost && !client_.daemon_stayed_away_) ||
                       status == Status::peer_closed || status == Status::peer_restarted});
}

void Channel::fail_as_nonsense() {
  fail(Outcome{"the server's answer does not add up; check that both run the same version"});
}

void Channel::fail(const Outcome& outcome) {
  if (failed()) return;
  outcome_ = outcome;
  for (const std::optional<Target>& target : targets_) {
    if (target) client_.endpoint_.revoke(*target);
  }
  abandon();
}

// The server would otherwise keep the transfer until this endpoint closes.
void Channel::abandon() {
  const Request request{.verb = Verb::abandon, .transfer = next_.transfer};
  if (client_.endpoint_.path(peer_))
    static_cast<void>(
        client_.endpoint_.send(peer_, kRequestTag, std::span(&request, 1), {.level = Level::reusable}));
}

}  // namespace tagwire::store
