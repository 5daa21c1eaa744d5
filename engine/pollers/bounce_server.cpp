// Logs the engine's accesses to lazy memory, places its loads in the read cache, and answers its tickets.
#include "engine/pollers/bounce_server.hpp"

namespace tagwire::pollers {
namespace {

static_assert(static_cast<int>(ipc::BounceOp::flush) == static_cast<int>(ops::MemoryRequest::Action::flush));

// Loads for one channel share a ticket up to this length.
constexpr std::uint64_t kLoadsPerTicket = 64 << 10;
// With this many chunks of stores waiting, a client that is away is woken.
constexpr std::size_t kChunksToWake = 8;

std::uint64_t address_in_client(ConstBytes run) {
  return reinterpret_cast<std::uintptr_t>(run.data()) & ~base::kLazy;
}

}  // namespace

BounceServer::BounceServer(protocol::Engine& engine, const ipc::QueueFile& file)
    : engine_(engine),
      log_(file),
      cache_(file.has_log() ? file.bytes(ipc::kReadCache).data() : nullptr),
      tickets_(engine.limits().frames()) {
  engine.set_memory_owner(*this);
}

void BounceServer::store(Bytes run, ConstBytes bytes) {
  dropped_ |= stopped_;
  if (stopped_) return;
  log_.store(address_in_client(run), bytes);
  copied_.add(bytes.size());
  check_window();
}

void BounceServer::check_window() {
  const bool behind = !stopped_ && log_.chunks() >= LogWriter::kWindowChunks;
  if (std::exchange(behind_, behind) != behind) engine_.set_owner_behind(behind);
}

std::optional<std::uint64_t> BounceServer::load(const ops::Memory& memory, Range range,
                                                std::uint64_t ticket) {
  constexpr std::uint64_t kSize = ipc::kReadCache.length;
  const std::uint64_t to_wrap = kSize - (cache_end_ % kSize);
  const std::uint64_t position = cache_end_ + (range.length > to_wrap ? to_wrap : 0);
  const std::uint64_t end = position + ipc::CopyRecord::padded(range.length);
  // The other half keeps what has been loaded until its channel has had a turn.
  if (stopped_ || behind_ || end - loaded_end_ > kSize / 2 || tickets_.available() == 0) return std::nullopt;

  std::uint64_t place = ipc::kReadCache.offset + (position % kSize);
  memory.for_each_run(range.offset, range.length, [&](ConstBytes run) {
    if (ops::is_lazy(run.data())) {
      log_.load(address_in_client(run), run.size(), place);
      copied_.add(run.size());
    }
    place += run.size();
  });
  check_window();
  cache_end_ = end;
  if (!in_order_.empty() && in_order_.back().engines == ticket && end - load_began_ <= kLoadsPerTicket) {
    tickets_.destroy(in_order_.back());
  } else {
    load_began_ = position;
  }
  return sync(ticket) ? std::optional(position) : std::nullopt;
}

BounceServer::Ticket* BounceServer::add_ticket(std::uint64_t engines) {
  Ticket* const ticket = tickets_.create();
  if (ticket == nullptr) return nullptr;
  ticket->engines = engines;
  deadline_ = std::min(deadline_, after(engine_.now(), engine_.limits().peer_timeout));
  return ticket;
}

bool BounceServer::sync(std::uint64_t ticket) {
  if (dropped_) return true;
  Ticket* const added = add_ticket(ticket);
  if (added == nullptr) return false;
  in_order_.push_back(*added);
  added->records = log_.written();
  added->cache_end = cache_end_;
  log_.catch_up();
  urgent_ |= log_.done() < added->records;
  return true;
}

bool BounceServer::request(const ops::MemoryRequest& request) {
  if (stopped_) return true;
  Ticket* const ticket = add_ticket(request.ticket);
  if (ticket == nullptr) return false;
  ticket->awaits_reply = urgent_ = true;
  ipc::BounceRequest out{.action = static_cast<ipc::BounceOp>(request.action),
                         .op = request.op,
                         .type = request.type,
                         .slot = static_cast<std::uint32_t>(request.context),
                         .position = static_cast<std::uint32_t>(request.context >> 32),
                         .ticket = tickets_.handle_of(*ticket),
                         .range = request.range,
                         .arguments = {}};
  std::ranges::copy(request.operands, out.arguments.begin());
  log_.request(out);
  check_window();
  return true;
}

bool BounceServer::give_output() {
  if (log_.unpublished() && !log_.overflowed()) log_.publish();
  return std::exchange(urgent_, false) || log_.chunks() >= kChunksToWake;
}

bool BounceServer::has_news(Time now) const {
  return now >= deadline_ || log_.client_moved() ||
         (!in_order_.empty() && in_order_.front().records <= log_.done()) ||
         (behind_ && log_.chunks() < LogWriter::kWindowChunks);
}

void BounceServer::take_news() {
  log_.catch_up();
  check_window();
  if (std::exchange(seen_done_, log_.done()) != log_.done()) note_move();
  // An answer may add a ticket, which then waits for the next turn.
  for (std::size_t left = tickets_.size();
       left > 0 && !in_order_.empty() && in_order_.front().records <= log_.done(); --left) {
    const std::uint64_t ticket = in_order_.front().engines;
    loaded_end_ = in_order_.front().cache_end;
    tickets_.destroy(in_order_.front());
    note_move();
    engine_.handle_memory(ticket, /*succeeded=*/true, {});
  }
  if (engine_.now() < deadline_) return;
  deadline_ = kNever;
  tickets_.for_each([this](Ticket& ticket) {
    engine_.handle_memory_timeout(ticket.engines);
    tickets_.destroy(ticket);
  });
}

void BounceServer::note_move() {
  deadline_ = tickets_.size() > 0 ? after(engine_.now(), engine_.limits().peer_timeout) : kNever;
}

// A reply with no ticket shows that the client is alive while it waits for a disk.
void BounceServer::on_reply(std::uint64_t ticket, bool succeeded, ConstBytes fetched) {
  Ticket* const found = tickets_.find(ticket);
  if (found == nullptr || !found->awaits_reply) return note_move();
  const std::uint64_t engines = found->engines;
  tickets_.destroy(*found);
  note_move();
  engine_.handle_memory(engines, succeeded, fetched);
}

void BounceServer::stop() {
  if (stopped_) return;
  take_news();
  take_news();  // for the tickets that those answers added
  stopped_ = true;
  dropped_ = log_.done() < log_.written();
  check_window();
  tickets_.for_each([this](Ticket& ticket) { tickets_.destroy(ticket); });
  deadline_ = kNever;
}

}  // namespace tagwire::pollers
