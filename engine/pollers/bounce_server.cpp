// Logs the engine's accesses to lazy memory, places its loads in the read cache, and answers its tickets.
#include "engine/pollers/bounce_server.hpp"

namespace tagwire::pollers {
namespace {

static_assert(static_cast<int>(ipc::BounceOp::flush) == static_cast<int>(ops::Backing::Job::Action::flush));

// Loads for one channel share a ticket up to this length.
constexpr std::uint64_t kLoadsPerTicket = 64 << 10;
// With this many chunks of stores waiting, a client that is away is woken.
constexpr std::size_t kChunksToWake = 8;

std::uint64_t address_in_client(ConstBytes run) {
  return reinterpret_cast<std::uintptr_t>(run.data()) & ~ipc::kLazy;
}

}  // namespace

BounceServer::BounceServer(protocol::Engine& engine, const ipc::QueueFile& file)
    : engine_(engine),
      log_(file),
      cache_(file.has_log() ? file.bytes(ipc::kReadCache).data() : nullptr),
      read_ahead_(*this, engine.limits().channels()),
      tickets_(engine.limits().frames()) {
  engine.set_backing(*this);
}

// A list may have runs of shared memory too.
void BounceServer::write(const ops::Memory& sink, std::uint64_t offset, ConstBytes bytes) {
  sink.for_each_run(offset, bytes.size(), [&](Bytes run) {
    if (!ipc::is_lazy(run)) {
      std::memcpy(run.data(), bytes.data(), run.size());
    } else if (stopped_) {
      dropped_ = true;
    } else {
      log_.store(address_in_client(run), bytes.first(run.size()));
      copied_.add(run.size());
    }
    bytes = bytes.subspan(run.size());
  });
  check_window();
}

void BounceServer::check_window() {
  const bool behind = !stopped_ && log_.chunks() >= LogWriter::kWindowChunks;
  if (std::exchange(behind_, behind) != behind) engine_.set_backing_behind(behind);
}

std::optional<std::uint64_t> BounceServer::load(const ops::Memory& memory, Range range,
                                                std::uint64_t ticket) {
  constexpr std::uint64_t kSize = ipc::kReadCache.length;
  const std::uint64_t to_wrap = kSize - (cache_end_ % kSize);
  const std::uint64_t position = cache_end_ + (range.length > to_wrap ? to_wrap : 0);
  const std::uint64_t end =
      position + ((range.length + ReadAhead::kAlign - 1) / ReadAhead::kAlign * ReadAhead::kAlign);
  // The other half keeps what has been loaded until its channel has had a turn.
  if (stopped_ || behind_ || end - loaded_end_ > kSize / 2 || tickets_.available() == 0) {
    settle(ticket);
    return std::nullopt;
  }

  std::uint64_t place = ipc::kReadCache.offset + (position % kSize);
  memory.for_each_run(range.offset, range.length, [&](ConstBytes run) {
    if (ipc::is_lazy(run)) {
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
  settle(ticket);
  return position;
}

BounceServer::Ticket* BounceServer::add_ticket(std::uint64_t engines) {
  Ticket* const ticket = tickets_.create();
  if (ticket == nullptr) return nullptr;
  ticket->engines = engines;
  deadline_ = std::min(deadline_, after(engine_.now(), engine_.limits().peer_timeout));
  return ticket;
}

// A mark is one more than a count of records.
ops::Mark BounceServer::settle(std::uint64_t ticket) {
  if (dropped_) return ops::kNoMark;
  Ticket* const added = add_ticket(ticket);
  if (added == nullptr) {
    engine_.handle_timeout(ticket);
    return ops::kNoMark;
  }
  in_order_.push_back(*added);
  added->records = log_.written();
  added->cache_end = cache_end_;
  log_.catch_up();
  urgent_ |= log_.done() < added->records;
  return added->records + 1;
}

bool BounceServer::start(const Job& job) {
  if (stopped_) return true;
  Ticket* const ticket = add_ticket(job.ticket);
  if (ticket == nullptr) return false;
  ticket->awaits_reply = urgent_ = true;
  ipc::BounceRequest out{.action = static_cast<ipc::BounceOp>(job.action),
                         .op = job.op,
                         .type = job.type,
                         .slot = static_cast<std::uint32_t>(job.context),
                         .position = static_cast<std::uint32_t>(job.context >> 32),
                         .ticket = tickets_.handle_of(*ticket) ^ ticket_salt_,
                         .range = job.range,
                         .arguments = {}};
  std::ranges::copy(job.operands, out.arguments.begin());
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
    const ops::Mark mark = in_order_.front().records + 1;
    loaded_end_ = in_order_.front().cache_end;
    tickets_.destroy(in_order_.front());
    note_move();
    read_ahead_.on_answer(ticket);
    engine_.handle_settled(ticket, mark);
  }
  if (engine_.now() < deadline_) return;
  deadline_ = kNever;
  tickets_.for_each([this](Ticket& ticket) {
    engine_.handle_timeout(ticket.engines);
    tickets_.destroy(ticket);
  });
}

void BounceServer::note_move() {
  deadline_ = tickets_.size() > 0 ? after(engine_.now(), engine_.limits().peer_timeout) : kNever;
}

// A reply with no ticket shows that the client is alive while it waits for a disk.
void BounceServer::on_reply(std::uint64_t ticket, bool succeeded, ConstBytes fetched) {
  Ticket* const found = tickets_.find(ticket ^ ticket_salt_);
  if (found == nullptr || !found->awaits_reply) return note_move();
  const std::uint64_t engines = found->engines;
  tickets_.destroy(*found);
  note_move();
  engine_.handle_answer(engines, succeeded, fetched);
}

void BounceServer::save(base::Archive& to) const {
  to.put(stopped_, dropped_);
  log_.save(to);
}

void BounceServer::restore(base::Archive& from) {
  from.take(stopped_, dropped_);
  log_.restore(from);
  check_window();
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
