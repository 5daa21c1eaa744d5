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
      ring_(file.layout().bounces),
      cache_(file.has_log() ? file.bytes(ipc::kReadCache).data() : nullptr),
      tickets_(engine.limits().frames()) {
  if (file.has_log()) log_.emplace(file);
  engine.set_memory_owner(*this);
}

void BounceServer::store(Bytes run, ConstBytes bytes) {
  dropped_ |= stopped_;
  if (stopped_) return;
  log_->store(address_in_client(run), bytes);
  copied_.add(bytes.size());
  check_window();
}

void BounceServer::check_window() {
  const bool behind = !stopped_ && log_->chunks() >= LogWriter::kWindowChunks;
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
      log_->load(address_in_client(run), run.size(), place);
      copied_.add(run.size());
    }
    place += run.size();
  });
  check_window();
  cache_end_ = end;
  if (!in_order_.empty() && in_order_.back().request.ticket == ticket &&
      end - load_began_ <= kLoadsPerTicket) {
    tickets_.destroy(in_order_.back());
  } else {
    load_began_ = position;
  }
  return sync(ticket) ? std::optional(position) : std::nullopt;
}

BounceServer::Ticket* BounceServer::add_ticket(const ops::MemoryRequest& request,
                                               List<Ticket, Ticket>& list) {
  Ticket* const ticket = tickets_.create();
  if (ticket == nullptr) return nullptr;
  ticket->request = request;
  list.push_back(*ticket);
  deadline_ = std::min(deadline_, after(engine_.now(), engine_.limits().peer_timeout));
  return ticket;
}

bool BounceServer::sync(std::uint64_t ticket) {
  if (dropped_) return true;
  Ticket* const added = add_ticket({.ticket = ticket}, in_order_);
  if (added == nullptr) return false;
  added->records = log_->written();
  added->cache_end = cache_end_;
  log_->catch_up();
  urgent_ |= log_->done() < added->records;
  return true;
}

bool BounceServer::request(const ops::MemoryRequest& request) {
  if (stopped_) return true;
  Ticket* const ticket = add_ticket(request, unsent_);
  if (ticket == nullptr) return false;
  if (ipc::BounceRequest out{}; log_ && describe(*ticket, out)) {
    log_->request(out);
    check_window();
  }
  return true;
}

// False, and the ticket is gone, if its operation has ended.
bool BounceServer::describe(Ticket& ticket, ipc::BounceRequest& out) {
  const ops::MemoryRequest& request = ticket.request;
  const auto arguments = engine_.arguments_for(request.ticket);
  if (!arguments) {
    tickets_.destroy(ticket);
    return false;
  }
  out.action = static_cast<ipc::BounceOp>(request.action);
  out.op = arguments->op;
  out.type = arguments->type;
  out.slot = static_cast<std::uint32_t>(request.context);
  out.position = static_cast<std::uint32_t>(request.context >> 32);
  out.ticket = tickets_.handle_of(ticket);
  out.range = request.range;
  std::ranges::copy(arguments->operands, out.arguments.begin());
  unlist<Ticket>(ticket);
  asked_.push_back(ticket);
  ticket.awaits_reply = urgent_ = true;
  return true;
}

bool BounceServer::give_output() {
  if (log_) {
    if (log_->unpublished() && !log_->overflowed()) log_->publish();
    return std::exchange(urgent_, false) || log_->chunks() >= kChunksToWake;
  }
  for (std::uint32_t left = ipc::BounceRing::kCells; left > 0 && !unsent_.empty() && ring_.has_room();
       --left) {
    if (ipc::BounceRequest out{}; describe(unsent_.front(), out)) ring_.next() = out;
  }
  ring_.publish();
  // Skipping those of operations that have ended is work too, and the rest must not wait for a wake-up.
  return std::exchange(urgent_, false) || (!unsent_.empty() && ring_.drained());
}

bool BounceServer::has_news(Time now) const {
  if (now >= deadline_) return true;
  return log_ && (log_->client_moved() || (!in_order_.empty() && in_order_.front().records <= log_->done()) ||
                  (behind_ && log_->chunks() < LogWriter::kWindowChunks));
}

void BounceServer::take_news() {
  if (log_) {
    log_->catch_up();
    check_window();
    if (std::exchange(seen_done_, log_->done()) != log_->done()) note_move();
  }
  // An answer may add a ticket, which then waits for the next turn.
  for (std::size_t left = tickets_.size();
       left > 0 && !in_order_.empty() && in_order_.front().records <= log_->done(); --left) {
    const std::uint64_t ticket = in_order_.front().request.ticket;
    loaded_end_ = in_order_.front().cache_end;
    tickets_.destroy(in_order_.front());
    note_move();
    engine_.handle_memory(ticket, /*succeeded=*/true, {});
  }
  if (engine_.now() < deadline_) return;
  deadline_ = kNever;
  tickets_.for_each([this](Ticket& ticket) {
    engine_.handle_memory_timeout(ticket.request.ticket);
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
  const std::uint64_t engines = found->request.ticket;
  tickets_.destroy(*found);
  note_move();
  engine_.handle_memory(engines, succeeded, fetched);
}

void BounceServer::stop() {
  if (stopped_) return;
  take_news();
  take_news();  // for the tickets that those answers added
  stopped_ = true;
  dropped_ = log_ && log_->done() < log_->written();
  if (log_) check_window();
  tickets_.for_each([this](Ticket& ticket) { tickets_.destroy(ticket); });
  deadline_ = kNever;
}

}  // namespace tagwire::pollers
