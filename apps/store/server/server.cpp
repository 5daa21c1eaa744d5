// Takes each request through its steps: get a buffer, move the chunk by RMA and disk I/O, and reply.
#include "apps/store/server/server.hpp"

#include <ranges>

#include "apps/service/waiter.hpp"

namespace tagwire::store {
namespace {

// Nobody sends this, so a receive for it ends only with its peer.
constexpr Tag kWatchTag{0};

// The client has its own error by then, and this only ends the transfer.
constexpr Fault kClientGone{Problem::bad_request};

template <class Map>
auto of_client(Map& transfers, std::uint64_t identity) {
  return std::ranges::subrange(transfers.lower_bound({identity, 0}),
                               transfers.upper_bound({identity, ~std::uint64_t{0}}));
}

// The last chunk of a put, or a removal. The client's target gets the verdict once that is durable.
bool commits(const Request& request) {
  return request.verb == Verb::remove || (request.verb == Verb::put && request.last != 0);
}

}  // namespace

// A call that is refused gets its handler called too, with that status.
template <class Post>
std::optional<Operation> Server::post(Post post, Handler then) {
  const std::uint64_t context = ++last_context_;
  const Operation operation = post(context);
  if (!operation) {
    then({.status = operation.status()});
    return std::nullopt;
  }
  handlers_.emplace(context, std::move(then));
  return operation;
}

void Server::run(const std::atomic<bool>& stop) {
  for (std::size_t index = kBuffers; index-- > 0;) free_.push_back(&pool_[index]);
  service::Waiter waiter(endpoint_, std::chrono::microseconds(500));
  std::array<Completion, 64> batch;
  for (bool closed = false; !closed || !transfers_.empty() || !disk_.idle();) {
    if (stop && !std::exchange(closed, true)) endpoint_.close();
    const std::size_t count = endpoint_.poll(batch);
    for (const Completion& done : std::span(batch).first(count)) dispatch(done);
    const bool worked = disk_.finish_jobs() || count > 0;
    while (std::exchange(changed_, false)) advance();
    if (waiter.should_sleep(worked)) waiter.sleep(disk_.descriptor());
  }
}

void Server::dispatch(const Completion& done) {
  if (requests_.take(done, [this](const Peer& from, auto message) { on_request(from, message); })) return;
  if (done.kind == Kind::daemon) {
    daemon_stopping_ = done.status == Status::daemon_stopping;
    on_news_(done);
  } else if (const auto handler = handlers_.extract(done.context)) {
    handler.mapped()(done);
  }
}

// If even this is refused, the client has thousands of answers outstanding.
void Server::answer(const Peer& to, Tag target, Fault fault) {
  static_cast<void>(endpoint_.finish(to, target, fault.code()));
}

void Server::on_request(const Peer& from, std::span<const std::byte> message) {
  Request request;
  if (message.size() < sizeof request) return;
  std::memcpy(&request, message.data(), sizeof request);
  const auto reply = [&](Problem problem) { answer(from, request.target, {problem}); };
  if (request.version < kPlainVersion || request.version > kBatchVersion || request.verb < Verb::put ||
      request.verb > Verb::hello || request.length > kChunk || message.size() > sizeof request + kMaxName) {
    return reply(Problem::bad_request);
  }

  const auto found = transfers_.find({from.identity(), request.transfer});
  if (request.verb == Verb::abandon) return found != transfers_.end() ? abandon(found->second) : void();
  // Its client hears of the stop as the session closes, and asks the next daemon.
  if (daemon_stopping_ && found == transfers_.end()) return;
  if (request.verb == Verb::hello)
    return reply(folder_.has_attributes() ? Problem::none : Problem::bad_request);
  Transfer* transfer = found != transfers_.end() ? &found->second : begin(from, request);
  if (transfer == nullptr) return reply(Problem::busy);
  if (transfer->ended || request.verb != transfer->verb || request.offset < transfer->next_offset ||
      transfer->queue.size() == kWindow || !transfer->queue.emplace(request.offset, request).second) {
    return reply(Problem::bad_request);
  }
  const auto name = message.subspan(sizeof request);
  if (request.offset == 0) transfer->name.assign(reinterpret_cast<const char*>(name.data()), name.size());
  changed_ = true;
}

Server::Transfer* Server::begin(const Peer& from, const Request& request) {
  if (transfers_.size() == kMaxTransfers ||
      std::ranges::distance(of_client(transfers_, from.identity())) == kMaxTransfersPerClient)
    return nullptr;
  const Id id{from.identity(), request.transfer};
  Transfer& transfer = transfers_[id];
  transfer.id = id;
  transfer.peer = from;
  transfer.version = request.version;
  transfer.verb = request.version == kBatchVersion ? Verb::put : request.verb;

  transfer.watch = post(
      [&](std::uint64_t context) {
        return endpoint_.receive(kWatchTag, {}, {.peer = from, .context = context});
      },
      [this, &transfer](const Completion&) {
        transfer.watch.reset();
        abandon(transfer);
      });

  return &transfer;
}

void Server::abandon(Transfer& transfer) {
  transfer.ended = changed_ = true;
  if (!transfer.fault) transfer.fault = kClientGone;
}

// Transfers take turns at the buffers, from behind the one that got the last.
void Server::advance() {
  auto next = transfers_.upper_bound(last_served_);
  for (std::size_t count = transfers_.size(); count > 0; --count) {
    if (next == transfers_.end()) next = transfers_.begin();
    Transfer& transfer = (next++)->second;
    if (transfer.fault) {
      for (const auto& [offset, request] : std::exchange(transfer.queue, {}))
        answer(transfer.peer, request.target, transfer.fault);
    }
    if (may_start(transfer)) start(transfer);
    use_disk(transfer);
    if (transfer.active > 0 || !transfer.queue.empty()) continue;
    // A failed one lets go of its files at once, and stays to answer the requests that are on their way.
    if (transfer.job && (transfer.ended || transfer.fault))
      disk_.run([job = transfer.job.release()] { delete job; }, [](Fault) {});
    if (!transfer.ended) continue;
    if (transfer.watch) {
      endpoint_.cancel(*transfer.watch);
    } else {
      transfers_.erase(Id(transfer.id));
    }
  }
}

// A chunk that commits starts only when all before it have succeeded.
bool Server::may_start(const Transfer& transfer) const {
  if (transfer.queue.empty() || free_.empty() || transfer.queue.begin()->first != transfer.next_offset)
    return false;
  std::size_t held = 0;
  for (const auto& [id, other] : of_client(transfers_, transfer.id.first)) held += other.active;
  return held < kBuffersPerClient && (transfer.active == 0 || !commits(transfer.queue.begin()->second));
}

void Server::start(Transfer& transfer) {
  Step& step = transfer.for_disk.emplace_back(
      Step{transfer.queue.extract(transfer.queue.begin()).mapped(), free_.back()});
  const Request& request = step.request;
  free_.pop_back();
  ++transfer.active;
  last_served_ = transfer.id;
  changed_ = true;
  const bool batch = transfer.version == kBatchVersion;
  if (!transfer.job)
    transfer.job = batch ? make_batch_job(folder_) : make_plain_job(folder_, request.verb, transfer.name);
  // Never 0 again, so that the name stays as it is.
  transfer.next_offset += std::max<std::uint64_t>(request.length, 1);
  if (commits(request)) {
    transfer.ended = !batch;
    transfer.verb = Verb::get;
    for (const auto& [offset, later] : std::exchange(transfer.queue, {}))
      answer(transfer.peer, later.target, {Problem::bad_request});
  }
  if (request.verb != Verb::put) return;
  step.fetching = true;
  post(
      [&](std::uint64_t context) {
        return endpoint_.read(transfer.peer, request.target, step.bytes(),
                              {.more = commits(request), .context = context});
      },
      [this, &transfer, &step](const Completion& done) {
        step.fetching = false;
        changed_ = true;
        if (done.status != Status::ok && !transfer.fault) transfer.fault = kClientGone;
      });
}

// The disk gets a transfer's chunks one at a time and in order, while the others cross the network.
void Server::use_disk(Transfer& transfer) {
  if (transfer.on_disk || transfer.for_disk.empty() || transfer.for_disk.front().fetching) return;
  if (transfer.fault) return after_disk(transfer, transfer.fault);
  transfer.on_disk = true;
  disk_.run(
      [&job = *transfer.job, &step = transfer.for_disk.front()] {
        switch (step.request.verb) {
          case Verb::put: return job.take(step.bytes(), commits(step.request));
          case Verb::remove: return job.take({}, /*last=*/true);
          default: step.answer = job.give(step.bytes());
        }
      },
      [this, &transfer](Fault fault) { after_disk(transfer, fault); });
}

// The earlier targets of a put have ended with their fetch, so a fault of theirs is the answer to the later
// ones.
void Server::after_disk(Transfer& transfer, Fault fault) {
  const Step step = transfer.for_disk.front();
  transfer.for_disk.pop_front();
  transfer.on_disk = false;
  changed_ = true;
  const bool gives = step.request.verb == Verb::get || step.request.verb == Verb::list;
  if (fault || !gives) {
    if (gives || commits(step.request)) answer(transfer.peer, step.request.target, fault);
    return end(transfer, step.buffer, fault);
  }
  transfer.ended |= step.answer.ends_transfer;
  post(
      [&](std::uint64_t context) {
        return endpoint_.write(transfer.peer, step.request.target, step.bytes().first(step.answer.length),
                               {.immediate = step.answer.immediate, .context = context});
      },
      [this, &transfer, buffer = step.buffer](const Completion& done) {
        end(transfer, buffer, done.status == Status::ok ? Fault() : kClientGone);
      });
}

void Server::end(Transfer& transfer, Buffer* buffer, Fault fault) {
  if (!transfer.fault) transfer.fault = fault;
  changed_ = true;
  --transfer.active;
  free_.push_back(buffer);
}

}  // namespace tagwire::store
