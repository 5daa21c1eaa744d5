// Takes each request through its stages, and keeps a batch through an interruption.
#include "apps/store/server/server.hpp"

#include <ranges>

#include <fmt/format.h>

namespace tagwire::store {
namespace {

using namespace std::chrono_literals;

// Nobody sends this, so a receive for it ends only with its peer.
constexpr Tag kWatchTag{0};
constexpr std::chrono::seconds kMostPatience = 1h;
// Of the names that one batch removes.
constexpr std::size_t kMostLogged = 10;

bool is_send(const Request& request) {
  return request.verb == Request::Verb::send || request.verb == Request::Verb::send_last;
}

}  // namespace

Server::Server(Node& node, service::Members& members, Folder& folder, service::Guard& guard, service::Log log)
    : members_(members),
      folder_(folder),
      guard_(guard),
      log_(std::move(log)),
      pool_(node.allocate(kJobs * kChunk)),
      intake_(node, members, service::kStore, {kMaxTransfers, 2 * kWindow, kJobs, kWindow},
              [this](Fault fault) { on_fault(fault); }) {
  for (std::size_t index = kJobs; index-- > 0;) {
    jobs_[index].buffer = pool_.bytes().subspan(index * kChunk, kChunk);
    free_.push_back(&jobs_[index]);
  }
}

Server::~Server() {
  members_.close();
  while (free_.size() < kJobs || !transfers_.empty() || !disk_.idle()) {
    intake_.clear();
    for (auto& [number, transfer] : transfers_) forget(transfer);
    next_expiry_check_ = {};
    if (!turn([](const Completion&) {})) std::this_thread::sleep_for(1ms);
  }
}

bool Server::turn(void (*on_news)(const Completion&)) {
  std::array<Completion, 64> batch;
  const std::size_t count = members_.poll(batch);
  now_ = service::Clock::now();
  for (const Completion& done : std::span(batch).first(count)) {
    if (intake_.take(done)) continue;
    done.kind == Kind::daemon ? on_news(done) : on_completion(done);
  }
  bool worked = disk_.finish_jobs() || count > 0;
  worked |= intake_.start_jobs([](const Request&) { return true; },
                               [this](Intake::Client& client, const Request& request) {
                                 Job& job = *free_.back();
                                 free_.pop_back();
                                 job = {.client = &client, .request = request, .buffer = job.buffer};
                                 start(job);
                               });
  if (!worked && now_ < next_expiry_check_) return false;
  next_expiry_check_ = now_ + 1s;
  for (auto each = transfers_.begin(); each != transfers_.end();)
    each = advance(each->second) ? transfers_.erase(each) : std::next(each);
  return worked;
}

void Server::start(Job& job) {
  const Request& request = job.request;
  if (!guard_.rights_of(job.client->peer).any()) {
    guard_.on_refusal(job.client->peer, "use the store");
    return answer(job, {Problem::forbidden});
  }
  if (request.verb == Request::Verb::greet) {
    std::memcpy(job.buffer.data(), &folder_.greeting(), sizeof(Greeting));
    job.answer = {sizeof(Greeting)};
    return send(job);
  }
  if ((!is_send(request) && request.verb != Request::Verb::receive) || request.length > kChunk)
    return answer(job, {Problem::bad_request});
  const bool known = transfers_.contains(request.batch);
  if (request.run != folder_.greeting().run || (!known && request.goes_on != 0))
    return answer(job, {Problem::forgotten});
  Transfer* const transfer = transfer_for(job);
  if (transfer == nullptr || transfer->jobs.contains(request.number)) return answer(job, {Problem::busy});
  if (transfer->fault) return answer(job, transfer->fault);
  // The answer to this request has been lost.
  if (request.number < transfer->next) {
    if (is_send(request)) return answer(job);
    if (!transfer->jobs.empty() || !transfer->batch->has_changes()) return answer(job, {Problem::forgotten});
    transfer->next = request.number;
  }
  if (request.number - transfer->next >= kWindow) return answer(job, {Problem::forgotten});
  transfer->patience =
      std::clamp(std::chrono::seconds(request.patience_seconds), transfer->patience, kMostPatience);
  transfer->jobs[request.number] = &job;
  job.transfer = transfer;
  job.stage = Stage::earlier_request;
}

Server::Transfer* Server::transfer_for(const Job& job) {
  const Peer& peer = job.client->peer;
  auto found = transfers_.find(job.request.batch);
  if (found == transfers_.end()) {
    const bool full = transfers_.size() >= kMaxTransfers;
    for (auto& [number, other] : transfers_) {
      if (other.peer.identity() == peer.identity() || (full && !other.watch)) forget(other);
    }
    if (full) return nullptr;
    found = transfers_.emplace(job.request.batch, Transfer{.batch = std::make_unique<Batch>(folder_)}).first;
  }
  if (Transfer& transfer = found->second; !transfer.watch && !transfer.fault) watch(transfer, peer);
  return &found->second;
}

void Server::watch(Transfer& transfer, const Peer& peer) {
  transfer.peer = peer;
  transfer.watch_context = ++last_context_;
  const Operation watch =
      members_.of(peer).receive(kWatchTag, {}, {.peer = peer, .context = transfer.watch_context});
  if (!watch) return forget(transfer);
  transfer.watch = watch;
  transfer.end = service::Clock::time_point::max();
}

void Server::on_watch(const Completion& done) {
  for (auto& [number, transfer] : transfers_) {
    if (transfer.watch_context != done.context) continue;
    transfer.watch.reset();
    transfer.end =
        std::min(transfer.end, now_ + (done.status == Status::peer_closed ? 0s : transfer.patience));
  }
}

void Server::on_completion(const Completion& done) {
  if (done.context == 0) return;
  if (done.context > kJobs) return on_watch(done);
  Job& job = jobs_[done.context - 1];
  intake_.note_end(*job.client, done.status);
  if (job.stage == Stage::sending) return release(job);
  // If this reaches the client, it repeats the request.
  if (done.status != Status::ok) return answer(job, {Problem::busy});
  job.stage = Stage::turn;
}

bool Server::advance(Transfer& transfer) {
  const bool ends = now_ >= transfer.end;
  if (ends && !transfer.fault) transfer.fault = {Problem::forgotten};
  std::uint32_t expected = transfer.next;
  for (auto next = transfer.jobs.begin(); next != transfer.jobs.end();) {
    Job* const job = (next++)->second;
    const bool in_order = job->request.number == expected;
    expected += in_order ? 1 : 0;
    if (job->stage == Stage::fetching || job->stage == Stage::disk) continue;
    // One that cannot go on gives its buffer back.
    if (transfer.fault || !transfer.watch || (!in_order && job->stage == Stage::turn)) {
      answer(*job, transfer.fault ? transfer.fault : Fault{Problem::busy});
    } else if (in_order && job->stage == Stage::earlier_request && is_send(job->request)) {
      job->stage = Stage::fetching;
      if (!members_.of(job->client->peer)
               .read(job->client->peer, job->request.target, job->bytes(),
                     {.more = true, .context = context_of(*job)}))
        answer(*job, {Problem::busy});
    } else if (job->request.number == transfer.next) {
      use_disk(*job);
    }
  }
  if (!transfer.fault || !transfer.jobs.empty()) return false;
  // A failed one lets go of its files at once, and stays to answer the requests that are on their way.
  if (transfer.batch) disk_.run([batch = transfer.batch.release()] { delete batch; }, [](Fault) {});
  if (ends && transfer.watch) members_.of(transfer.peer).cancel(*transfer.watch);
  return ends;
}

void Server::use_disk(Job& job) {
  job.stage = Stage::disk;
  disk_.run(
      [&job, &batch = *job.transfer->batch, rights = guard_.rights_of(job.client->peer)] {
        if (is_send(job.request))
          return batch.take(job.bytes(), job.request.verb == Request::Verb::send_last, rights);
        job.answer = batch.give(job.bytes(), rights);
      },
      [this, &job](Fault fault) { after_disk(job, fault); });
}

void Server::after_disk(Job& job, Fault fault) {
  Transfer& transfer = *job.transfer;
  ++transfer.next;
  account(transfer, transfer.batch->take_tally());
  if (fault) transfer.fault = fault;
  if (fault.problem == Problem::forbidden)
    guard_.on_refusal(job.client->peer, is_send(job.request) ? "write" : "read");
  if (fault || is_send(job.request)) return answer(job, fault);
  transfer.jobs.erase(job.request.number);
  job.transfer = nullptr;
  send(job);
}

void Server::account(const Transfer& transfer, const Tally& tally) {
  statistics_.add(tally);
  for (const Fault fault : tally.faults) {
    on_fault(fault);
    if (fault.problem == Problem::forbidden || fault.problem == Problem::exists)
      guard_.on_refusal(transfer.peer, "replace or remove");
  }
  const std::vector<std::string>& names = tally.removed;
  if (names.empty()) return;
  const std::string who = guard_.name_of(transfer.peer);
  for (const std::string& name : names | std::views::take(kMostLogged))
    log_(fmt::format("{} has removed '{}'", who, name));
  if (names.size() > kMostLogged)
    log_(fmt::format("{} has removed {} more, from '{}' to '{}'", who, names.size() - kMostLogged,
                     names[kMostLogged], names.back()));
}

void Server::on_fault(Fault fault) {
  statistics_.count(fault.problem);
  // The drafts of clients that are away make room for those that are here.
  for (auto& [number, transfer] : transfers_) {
    if (service::is_disk_full(fault.error_number) && !transfer.watch) forget(transfer);
  }
  if ((fault.problem != Problem::disk && fault.problem != Problem::flush) || now_ < next_complaint_) return;
  next_complaint_ = now_ + 10s;
  log_(explain(fault));
}

void Server::send(Job& job) {
  job.stage = Stage::sending;
  if (!members_.of(job.client->peer)
           .write(job.client->peer, job.request.target, job.buffer.first(job.answer.length),
                  {.immediate = job.answer.more ? 1 : 0, .context = context_of(job)}))
    release(job);
}

void Server::answer(Job& job, Fault fault) {
  fault ? intake_.refuse(job.client->peer, job.request.target, fault)
        : intake_.confirm(job.client->peer, job.request.target);
  release(job);
}

void Server::release(Job& job) {
  if (job.transfer != nullptr) job.transfer->jobs.erase(job.request.number);
  job.stage = Stage::idle;
  intake_.end_job(*job.client);
  free_.push_back(&job);
}

}  // namespace tagwire::store
