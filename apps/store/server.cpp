// Takes each request through its steps: get a buffer, move the chunk by RMA and disk I/O, and reply.
#include "apps/store/server.hpp"

#include <ranges>

namespace tagwire::store {
namespace {

using namespace std::chrono_literals;

// Nothing wakes the polling thread when a disk thread is done.
constexpr auto kDiskCheck = 50us;
constexpr auto kStopCheck = 100ms;

constexpr std::uint64_t kInboxContext = std::uint64_t{1} << 63;
// Nobody sends this, so a receive for it ends only with its peer.
constexpr Tag kWatchTag{0};

// The client has its own error by then, and this only ends the transfer.
constexpr Fault kClientGone{Problem::bad_request};

template <class Map>
auto of_client(Map& transfers, std::uint64_t identity) {
  return std::ranges::subrange(transfers.lower_bound({identity, 0}),
                               transfers.upper_bound({identity, ~std::uint64_t{0}}));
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
  post_inboxes();
  std::array<Completion, 64> batch;
  for (bool closed = false; !closed || !transfers_.empty() || !disk_.idle();) {
    if (stop && !std::exchange(closed, true)) endpoint_.close();
    const std::size_t count =
        disk_.idle() ? endpoint_.wait(batch, kStopCheck) : endpoint_.wait(batch, kDiskCheck);
    for (const Completion& done : std::span(batch).first(count)) dispatch(done);
    disk_.finish_jobs();
    while (std::exchange(changed_, false)) advance();
  }
}

void Server::dispatch(const Completion& done) {
  if (done.kind == Kind::daemon) {
    daemon_stopping_ = done.status == Status::daemon_stopping;
    if (done.status == Status::ok) post_inboxes();
    on_news_(done);
  } else if (done.context >= kInboxContext) {
    const std::size_t index = done.context - kInboxContext;
    if (done.kind == Kind::release) return done.status != Status::daemon_lost ? post_inbox(index) : void();
    if (done.status == Status::ok)
      on_request(done.peer, std::span(inboxes_).subspan((index * kInboxSize) + done.offset, done.length));
  } else if (const auto handler = handlers_.extract(done.context)) {
    handler.mapped()(done);
  }
}

void Server::post_inboxes() {
  for (std::size_t index = 0; index < kInboxes; ++index) post_inbox(index);
}

void Server::post_inbox(std::size_t index) {
  // It fails only once the endpoint is closed or its daemon lost, since its last completion has just made
  // room.
  static_cast<void>(endpoint_.receive_many(kRequestTag,
                                           std::span(inboxes_).subspan(index * kInboxSize, kInboxSize),
                                           {.context = kInboxContext + index}));
}

// If even this is refused, the client has thousands of answers outstanding.
void Server::answer(const Peer& to, Tag target, Fault fault) {
  static_cast<void>(endpoint_.finish(to, target, fault.code()));
}

void Server::on_request(const Peer& from, std::span<const std::byte> message) {
  Request request;
  if (message.size() < sizeof request) return;
  std::memcpy(&request, message.data(), sizeof request);
  const auto refuse = [&](Problem problem) { answer(from, request.target, {problem}); };
  if (request.version != kVersion || request.verb < Verb::put || request.verb > Verb::abandon ||
      request.length > kChunk || message.size() > sizeof request + kMaxName) {
    return refuse(Problem::bad_request);
  }

  const auto found = transfers_.find({from.identity(), request.transfer});
  if (request.verb == Verb::abandon) return found != transfers_.end() ? abandon(found->second) : void();
  // Its client hears of the stop as the session closes, and asks the next daemon.
  if (daemon_stopping_ && found == transfers_.end()) return;
  Transfer* transfer = found != transfers_.end() ? &found->second : begin(from, request);
  if (transfer == nullptr) return refuse(Problem::busy);
  if (transfer->ended || request.verb != transfer->verb || request.offset < transfer->next_offset ||
      transfer->queue.size() == kWindow || !transfer->queue.emplace(request.offset, request).second) {
    return refuse(Problem::bad_request);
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
  transfer.verb = request.verb;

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
    if (may_start(transfer)) {
      const Step step{&transfer, transfer.queue.extract(transfer.queue.begin()).mapped(), free_.back()};
      free_.pop_back();
      ++transfer.active;
      last_served_ = transfer.id;
      changed_ = true;
      start(step);
    }
    if (transfer.active > 0 || !transfer.queue.empty()) continue;
    // A failed one lets go of its files at once, and stays to answer the requests that are on their way.
    if (transfer.files && (transfer.ended || transfer.fault))
      disk_.run([files = transfer.files.release()] { delete files; }, [](Fault) {});
    if (!transfer.ended) continue;
    if (transfer.watch) {
      endpoint_.cancel(*transfer.watch);
    } else {
      transfers_.erase(Id(transfer.id));
    }
  }
}

bool Server::may_start(const Transfer& transfer) const {
  if (transfer.queue.empty() || free_.empty() || transfer.queue.begin()->first != transfer.next_offset)
    return false;
  // The first request opens the files, the last of a put publishes them, and a listing has one position.
  const bool alone =
      !transfer.opened || transfer.queue.begin()->second.last != 0 || transfer.verb == Verb::list;
  std::size_t held = 0;
  for (const auto& [id, other] : of_client(transfers_, transfer.id.first)) held += other.active;
  return held < kBuffersPerClient && (!alone || transfer.active == 0);
}

void Server::start(const Step& step) {
  Transfer& transfer = *step.transfer;
  // Never 0 again, so that the name stays as it is.
  transfer.next_offset += std::max<std::uint64_t>(step.request.length, 1);
  if (step.request.last != 0 || transfer.verb == Verb::remove) {
    transfer.ended = true;
    transfer.order = ++last_order_;
    for (const auto& [offset, request] : std::exchange(transfer.queue, {}))
      answer(transfer.peer, request.target, {Problem::bad_request});
  }
  switch (transfer.verb) {
    case Verb::put: return take_chunk(step);
    case Verb::remove: return remove(step);
    default: return give_chunk(step);
  }
}

// The last chunk's target stays claimed until the object is durable, and its `finish` is the verdict.
// A fault of an earlier chunk is the answer to the later ones.
void Server::take_chunk(const Step& step) {
  const Transfer& transfer = *step.transfer;
  const bool last = step.request.last != 0;
  const auto store = [this, step, last, &files = *transfer.files, &name = transfer.name] {
    if (!files.draft) {
      if (!last) folder_.prepare_put(name);
      files.draft.emplace(folder_);
    }
    files.draft->write(step.bytes(), step.request.offset, !last);
    if (last) files.draft->publish(name, files.superseded);
  };
  post(
      [&](std::uint64_t context) {
        return endpoint_.read(transfer.peer, step.request.target, step.bytes(),
                              {.more = last, .context = context});
      },
      [this, step, last, store](const Completion& done) {
        if (done.status != Status::ok) return end(step, kClientGone);
        disk_.run(store,
                  [this, step, last](Fault fault) { last ? conclude(step, fault) : end(step, fault); });
      });
}

void Server::give_chunk(const Step& step) {
  struct Chunk {
    std::size_t length = 0;
    std::uint64_t total = kSizeUnknown;
  };
  const auto chunk = std::make_shared<Chunk>();
  Transfer& transfer = *step.transfer;
  const auto load = [this, step, chunk, &files = *transfer.files, &name = transfer.name] {
    if (step.request.verb == Verb::list) {
      if (!files.listing) files.listing.emplace(folder_);
      chunk->length = files.listing->fill(step.bytes());
      if (files.listing->done()) chunk->total = 0;
      return;
    }
    if (!files.object.file) files.object = folder_.open(name);
    chunk->total = files.object.size;
    chunk->length = std::min(step.request.length, chunk->total - std::min(chunk->total, step.request.offset));
    errno = EIO;  // for a file that somebody has cut short
    if (files.object.file.read(step.bytes().first(chunk->length), step.request.offset) != chunk->length)
      throw Fault::from_errno(Problem::disk);
  };
  disk_.run(load, [this, step, chunk, &transfer](Fault fault) {
    if (fault) {
      answer(transfer.peer, step.request.target, fault);
      return end(step, fault);
    }
    transfer.opened = true;
    transfer.ended |= step.request.offset + step.request.length >= chunk->total;
    post(
        [&](std::uint64_t context) {
          return endpoint_.write(transfer.peer, step.request.target, step.bytes().first(chunk->length),
                                 {.immediate = chunk->total, .context = context});
        },
        [this, step](const Completion& done) {
          end(step, done.status == Status::ok ? Fault() : kClientGone);
        });
  });
}

void Server::remove(const Step& step) {
  disk_.run([this, &name = step.transfer->name] { folder_.remove(name); },
            [this, step](Fault fault) { conclude(step, fault); });
}

// An earlier put of the name that is still being flushed, perhaps for a client that has been killed, must not
// undo what is acknowledged here.
void Server::conclude(const Step& step, Fault fault) {
  const Transfer& transfer = *step.transfer;
  for (auto& [id, other] : transfers_) {
    if (!fault && other.order < transfer.order && other.files && other.name == transfer.name)
      other.files->superseded = true;
  }
  answer(transfer.peer, step.request.target, fault);
  end(step, fault);
}

void Server::end(const Step& step, Fault fault) {
  Transfer& transfer = *step.transfer;
  if (!transfer.fault) transfer.fault = fault;
  transfer.opened = changed_ = true;
  --transfer.active;
  free_.push_back(step.buffer);
}

}  // namespace tagwire::store
