// Splits puts, gets and listings into chunk requests, and keeps several of them in flight.
#include "apps/store/client.hpp"

#include <algorithm>
#include <charconv>
#include <cstring>

namespace tagwire::store {
namespace {

// Just above the peer timeout, which names the other causes.
constexpr std::chrono::seconds kGreetingTimeout{11};
// For a drain and a start.
constexpr std::chrono::seconds kRestartTimeout{15};

}  // namespace

void Client::begin(const std::vector<Address>& servers) {
  for (const auto end = std::chrono::steady_clock::now() + kRestartTimeout;
       daemon_away_ && std::chrono::steady_clock::now() < end;)
    take_completions();
  daemon_stayed_away_ = daemon_away_;
  parties_.clear();
  for (const Address server : servers) parties_.push_back({.peer = Peer(server), .transfer = ++last_number_});
}

void Client::request(std::size_t party, std::size_t slot, Request request, const std::string& name) {
  Party& to = parties_[party];
  if (!to.outcome.problem.empty()) return;
  const Target target = endpoint_.expose(std::span(buffers_[slot]).first(request.length),
                                         {.peer = to.peer,
                                          .access = request.verb == Verb::put ? Access::read : Access::write,
                                          .context = (party * kWindow) + slot});
  if (!target) return fail(to, target.status());
  to.targets[slot] = target;
  request.target = target.tag();
  request.transfer = to.transfer;

  std::vector<std::byte>& message = messages_[++last_number_];
  message.resize(sizeof request + (request.offset == 0 ? name.size() : 0));
  std::memcpy(message.data(), &request, sizeof request);
  std::memcpy(message.data() + sizeof request, name.data(), message.size() - sizeof request);
  const Operation sent = endpoint_.send(
      to.peer, kRequestTag, message,
      {.level = request.offset == 0 ? Level::visible : Level::received, .context = last_number_});
  if (request.offset == 0) {
    to.greeting = last_number_;
    greeted_ = std::chrono::steady_clock::now();
  }
  if (!sent) return fail(to, sent.status());
  // A request that waits to share a packet must not wait for the disk too.
  endpoint_.poll({});
}

std::size_t Client::take_completions() {
  std::array<Completion, 16> batch;
  const std::size_t count = endpoint_.wait(batch, std::chrono::milliseconds(100));
  for (const Completion& done : std::span(batch).first(count)) on_completion(done);
  return count;
}

void Client::await(std::size_t slot) {
  while (
      std::ranges::any_of(parties_, [slot](const Party& party) { return party.targets[slot].has_value(); })) {
    if (take_completions() > 0 || std::chrono::steady_clock::now() - greeted_ < kGreetingTimeout) continue;
    for (Party& party : parties_) {
      if (party.greeting != 0)
        fail(party, Outcome{"it runs Tagwire, but takes no request; check that it is `tagwire store serve`"});
    }
  }
}

// A request that is lost takes its session along, and so fails its target too.
void Client::on_completion(const Completion& done) {
  if (done.kind == Kind::daemon) {
    daemon_away_ = done.status != Status::ok;
    return;
  }
  if (done.kind == Kind::send) {
    messages_.erase(done.context);
    for (Party& party : parties_) {
      if (party.greeting == done.context) party.greeting = 0;
    }
    return;
  }
  Party& party = parties_[done.context / kWindow];
  party.targets[done.context % kWindow].reset();
  party.answers[done.context % kWindow] = done;
  if (const Fault fault = Fault::from_code(done.code); done.code != 0)
    return fail(party, {.problem = fault.describe(), .missing = fault.problem == Problem::missing});
  // A `finish` of 0 alone is how a removal succeeds.
  if (done.status != Status::ok && done.status != Status::declined) return fail(party, done.status);
  // The rest of the transfer is for this very run of the server.
  party.peer = done.peer;
}

void Client::fail(Party& party, Status status) {
  daemon_away_ |= status == Status::daemon_lost;
  fail(party, {.problem = std::string(describe(status)),
               .interrupted = (status == Status::daemon_lost && !daemon_stayed_away_) ||
                              status == Status::peer_closed || status == Status::peer_restarted});
}

void Client::fail(Party& party, const Outcome& outcome) {
  if (!party.outcome.problem.empty()) return;
  party.outcome = outcome;
  for (const std::optional<Target>& target : party.targets) {
    if (target) endpoint_.revoke(*target);
  }
  // The server would otherwise keep the transfer until this endpoint closes.
  const Request abandon{.verb = Verb::abandon, .transfer = party.transfer};
  if (endpoint_.path(party.peer))
    static_cast<void>(
        endpoint_.send(party.peer, kRequestTag, std::span(&abandon, 1), {.level = Level::reusable}));
}

bool Client::any_left() const {
  return std::ranges::any_of(parties_, [](const Party& party) { return party.outcome.problem.empty(); });
}

std::vector<Outcome> Client::end() {
  for (std::size_t slot = 0; slot < kWindow; ++slot) await(slot);
  std::vector<Outcome> outcomes(parties_.size());
  std::ranges::transform(parties_, outcomes.begin(), &Party::outcome);
  return outcomes;
}

std::vector<Outcome> Client::put(const std::vector<Address>& servers, const std::string& name,
                                 const Source& source) {
  begin(servers);
  for (std::uint64_t offset = 0, last = 0; last == 0; offset += kChunk) {
    const std::size_t slot = offset / kChunk % kWindow;
    await(slot);
    if (!any_left()) break;
    const std::size_t length = source(buffers_[slot]);
    last = length < kChunk ? 1 : 0;
    for (std::size_t party = 0; party < parties_.size(); ++party)
      request(
          party, slot,
          {.verb = Verb::put, .last = static_cast<std::uint32_t>(last), .offset = offset, .length = length},
          name);
  }
  return end();
}

std::vector<Outcome> Client::remove(const std::vector<Address>& servers, const std::string& name) {
  begin(servers);
  for (std::size_t party = 0; party < parties_.size(); ++party)
    request(party, 0, {.verb = Verb::remove}, name);
  return end();
}

// Requests run ahead only once an answer has given the size.
Outcome Client::fetch(Address server, Verb verb, const std::string& name, const Sink& sink) {
  begin({server});
  Party& party = parties_[0];
  std::uint64_t size = kSizeUnknown;
  for (std::uint64_t asked = 0, next = 0; next * kChunk < size; ++next) {
    for (; asked == next || (size != kSizeUnknown && asked < next + kWindow && asked * kChunk < size);
         ++asked)
      request(0, asked % kWindow, {.verb = verb, .offset = asked * kChunk, .length = kChunk}, name);
    await(next % kWindow);
    if (!any_left()) break;
    const Completion& answer = party.answers[next % kWindow];
    if (next == 0 || verb == Verb::list) size = answer.immediate.value_or(0);
    if (answer.status != Status::ok || answer.offset != 0 || answer.length > kChunk ||
        (verb == Verb::get && answer.length != std::min<std::uint64_t>(kChunk, size - (next * kChunk)))) {
      fail(party, Outcome{"the server's answer does not add up; check that both run the same version"});
      break;
    }
    sink(std::span(buffers_[next % kWindow]).first(answer.length), size);
  }
  return end()[0];
}

Outcome Client::list(Address server, std::map<std::string, std::uint64_t>& objects) {
  objects.clear();
  return fetch(server, Verb::list, "", [&](std::span<const std::byte> bytes, std::uint64_t) {
    std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    for (std::size_t end = 0; (end = text.find('\0')) != std::string_view::npos;
         text.remove_prefix(end + 1)) {
      std::uint64_t size = 0;
      const char* const space = std::from_chars(&text.front(), &text[end], size).ptr;
      if (*space == ' ') objects[std::string(space + 1)] = size;
    }
  });
}

}  // namespace tagwire::store
