// Takes each request through its stages: a buffer, the client's data, the disk, a flush and the answer.
#include "apps/volume/server.hpp"

#include <thread>

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;
using Writer = Description::Writer;

// A writer that does not answer within this is taken to be dead.
constexpr auto kProbeTimeout = 2s;
// An idle writer finds out about a restart with its next ping.
constexpr auto kComebackTimeout = 3s;
// No client has a target with this tag, so the answer to a probe comes from its engine.
constexpr Tag kProbeTag{0};

DiskIo::Kind disk_work_for(const Request& request) {
  switch (request.verb) {
    case Verb::read: return DiskIo::Kind::read;
    case Verb::write: return DiskIo::Kind::write;
    case Verb::discard: return DiskIo::Kind::discard;
    default: return (request.flags & Request::kUnmap) != 0 ? DiskIo::Kind::unmap : DiskIo::Kind::zero_range;
  }
}

}  // namespace

Server::Server(Node& node, service::Members& members, Image image, service::Guard& guard, Log log)
    : members_(members),
      image_(std::move(image)),
      guard_(guard),
      log_(std::move(log)),
      memory_(node.allocate(kJobs * kMaxTransfer)),
      may_have_lost_writes_(image_.state.dirty),
      writer_due_(image_.state.attached ? service::Clock::now() + kComebackTimeout
                                        : service::Clock::time_point()),

      intake_(node, members, service::kVolume, {kMaxClients, kMaxDepth, kJobs, kJobsPerClient},
              [this](Fault fault) { on_refusal(fault); }) {
  for (std::vector<Job*>* list : {&free_, &in_flush_, &for_next_flush_, &in_record_, &for_next_record_})
    list->reserve(kJobs);
  // The last to be freed is the next to be used, so most of the memory is never touched.
  for (std::size_t index = kJobs; index-- > 0;) {
    jobs_[index].buffer = memory_.bytes().subspan(index * kMaxTransfer, kMaxTransfer);
    free_.push_back(&jobs_[index]);
  }
}

Server::~Server() {
  members_.close();
  intake_.clear();
  while (free_.size() < kJobs || !record_text_.empty()) {
    if (!turn([](const Completion&) {})) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  // The next run then knows that this one has lost nothing.
  if (image_.state_file && !may_have_lost_writes_ && is_intact() && !image_.close())
    log_(service::disk_failure(errno));
}

bool Server::turn(void (*on_news)(const Completion&)) {
  std::array<Completion, 64> batch;
  const std::size_t count = members_.poll(batch);
  now_ = service::Clock::now();
  checked_ = false;
  for (const Completion& done : std::span(batch).first(count)) {
    if (intake_.take(done)) continue;
    done.kind == Kind::daemon ? on_news(done) : on_completion(done);
  }
  bool worked = start_jobs() || count > 0;
  // A read from the page cache has ended by the time that this returns.
  disk_.submit();
  for (DiskIo* io = nullptr; (io = disk_.next_ended()) != nullptr; worked = true)
    io == &flush_ ? on_flushed() : io == &record_ ? on_recorded() : on_disk(jobs_[io->context - 1]);
  continue_attaching();
  start_flush();
  start_record();
  disk_.submit();
  return worked;
}

std::string Server::metrics() const {
  Statistics all = statistics_;
  all.size = image_.medium.size();
  all.under_way = kJobs - free_.size();
  all.has_writer = epoch_ != 0;
  return all.text();
}

bool Server::start_jobs() {
  return intake_.start_jobs([this](const Request& request) { return may_start(request); },
                            [this](Intake::Client& client, const Request& request) {
                              Job& job = *free_.back();
                              free_.pop_back();
                              job.client = &client;
                              job.request = request;
                              job.start = now_;
                              start(job);
                            });
}

bool Server::may_start(const Request& request) const {
  if (attaches(request.verb)) return attaching_ == nullptr;

  return (request.flags & Request::kProbe) == 0 || now_ >= writer_due_;
}

// It is asked before each change, since a write past a cut would hide that cut.
bool Server::is_intact() {
  if (!std::exchange(checked_, true) && !gone_) gone_ = !image_.medium.is_intact(image_.state, now_);
  return !gone_;
}

Problem Server::check(const Request& request) const {
  const Verb verb = request.verb;
  const bool moves_data = verb == Verb::read || verb == Verb::write;
  if (verb < Verb::describe || verb > Verb::ping ||
      (request.flags & ~(Request::kDurable | Request::kUnmap | Request::kProbe | Request::kPassing)) != 0 ||
      (moves_data && request.length > kMaxTransfer) || (attaches(verb) && request.ticket == 0))
    return Problem::bad_request;
  if (greets(verb)) return Problem::none;
  const bool from_reader = request.ticket == image_.state.identity;
  if (from_reader && verb != Verb::read) return Problem::read_only;
  if (!from_reader && (epoch_ == 0 || request.ticket != epoch_)) return Problem::old_epoch;
  const std::uint64_t size = image_.medium.size();
  if (request.offset > size || request.length > size - request.offset) return Problem::out_of_range;
  return request.length == 0 && (moves_data || changes_data(verb)) ? Problem::bad_request : Problem::none;
}

bool Server::is_allowed(const Job& job) {
  const bool reads = job.request.verb == Verb::read || job.request.verb == Verb::describe;
  const service::Rights rights = guard_.rights_of(job.client->peer);
  if (reads ? rights.read : rights.change) return true;
  guard_.on_refusal(job.client->peer, reads ? "read" : "write");
  return false;
}

void Server::start(Job& job) {
  const Request& request = job.request;
  if (!is_allowed(job)) return answer(job, {Problem::forbidden});
  if (const Problem problem = check(request); problem != Problem::none) return answer(job, {problem});
  if (request.verb == Verb::describe) return probe(job);
  if (attaches(request.verb)) return attach(job);
  if (request.verb == Verb::ping) return describe(job);
  if (request.verb == Verb::flush || request.verb == Verb::detach) return await_flush(job);
  if (changes_data(request.verb) && must_record_before(request)) return await_record(job);
  if (request.verb != Verb::write) return use_disk(job);
  job.stage = Stage::fetching;
  job.fetch = members_.of(job.client->peer)
                  .read(job.client->peer, request.target, job.buffer.first(request.length),
                        {.more = true, .context = context_of(job)});
  if (!job.fetch) release(job);
}

// The state file must not claim anything that this change would make untrue.
bool Server::must_record_before(const Request& change) {
  State& state = image_.state;
  if (candidate_.is_changed_by(change)) candidate_ = {};
  for (Witness& witness : state.witnesses) {
    if (witness.is_changed_by(change)) witness = {};
  }
  if (std::exchange(state.author, state.writer) != state.writer) generation_ = service::random_id();
  state.dirty = true;
  state.modified = 0;
  return record_failed_ || recorded_.forbids(change) || recording_.forbids(change);
}

void Server::on_completion(const Completion& done) {
  if (done.context == 0) return;
  Job& job = jobs_[done.context - 1];
  if (job.stage == Stage::probing) return on_probed(job, done.status);
  intake_.note_end(*job.client, done.status);
  if (job.stage == Stage::sending) return release(job);
  if (job.request.ticket != epoch_) return answer(job, {Problem::old_epoch});
  // If the client has gone, this reaches nobody. Otherwise its target did not fit its request.
  if (done.status != Status::ok) {
    static_cast<void>(members_.of(job.client->peer)
                          .finish(job.client->peer, job.request.target, Fault{Problem::bad_request}.code()));
    return release(job);
  }
  use_disk(job);
}

void Server::use_disk(Job& job) {
  // A read past a cut fails by itself, so reads need no look in each turn.
  if (job.request.verb == Verb::read && !image_.medium.is_due(now_) ? gone_ : !is_intact())
    return answer(job, {Problem::gone});
  job.stage = Stage::disk;
  job.io = {.kind = disk_work_for(job.request),
            .file = image_.medium.descriptor(),
            .offset = job.request.offset,
            .length = job.request.length,
            .buffer = job.buffer,
            .context = context_of(job)};
  disk_.start(job.io);
}

void Server::on_disk(Job& job) {
  const Request& request = job.request;
  if (job.io.error != 0) return answer(job, Fault::from_errno(Problem::disk, job.io.error));
  if (request.verb == Verb::read) {
    count_success(job);
    return send(job, request.length);
  }
  if (request.verb == Verb::write && request.length >= Witness::kBytes && !candidate_in_flush_ &&
      now_ >= next_adoption_)
    candidate_ = Witness::of(request.offset, job.buffer);
  if ((request.flags & Request::kDurable) != 0) return await_flush(job);
  answer(job);
}

void Server::await_flush(Job& job) {
  if (&job != attaching_ && job.request.ticket != epoch_) return answer(job, {Problem::old_epoch});
  job.stage = Stage::flushing;
  for_next_flush_.push_back(&job);
}

void Server::start_flush() {
  if (!in_flush_.empty() || for_next_flush_.empty()) return;
  in_flush_.swap(for_next_flush_);
  candidate_in_flush_ = true;
  flush_ = {.kind = DiskIo::Kind::flush, .file = image_.medium.descriptor()};
  disk_.start(flush_);
}

void Server::on_flushed() {
  checked_ = false;
  const Fault fault = flush_.error != 0 ? Fault::from_errno(Problem::disk, flush_.error)
                                        : Fault{is_intact() ? Problem::none : Problem::gone};
  if (flush_.error != 0) {
    epoch_ = 0;
    may_have_lost_writes_ = true;
    in_flush_.insert(in_flush_.end(), for_next_flush_.begin(), for_next_flush_.end());
    for_next_flush_.clear();
  }
  if (!fault) adopt_witness();
  candidate_ = {};
  candidate_in_flush_ = false;
  for (Job* job : in_flush_) {
    if (job == attaching_) {
      record_writer();
    } else if (fault) {
      answer(*job, fault);
    } else {
      // A writer asks for a flush only after it has repeated its unflushed writes.
      may_have_lost_writes_ = false;
      job->request.verb == Verb::detach ? detach(*job) : answer(*job);
    }
  }
  in_flush_.clear();
}

// Each costs up to two writes of the state file. So beyond a first few, there is one a second.
void Server::adopt_witness() {
  if (candidate_.hash == 0) return;
  constexpr std::size_t kPlaces = State::kWitnesses - State::kSampled;
  image_.state.witnesses[State::kSampled + (image_.state.progress++ % kPlaces)] = candidate_;
  next_adoption_ = std::max(next_adoption_, now_ - 3s) + 1s;
  record_wanted_ = true;
}

void Server::await_record(Job& job) {
  job.stage = Stage::recording;
  for_next_record_.push_back(&job);
  record_wanted_ = true;
}

void Server::start_record() {
  if (!record_text_.empty() || !std::exchange(record_wanted_, false)) return;
  in_record_.swap(for_next_record_);
  record_text_ = image_.state.text();
  recording_ = image_.state;
  record_ = {.kind = DiskIo::Kind::write,
             .file = image_.state_file.get(),
             .length = State::kLength,
             .buffer = std::as_writable_bytes(std::span(record_text_))};
  disk_.start(record_);
}

void Server::on_recorded() {
  record_text_.clear();
  record_failed_ = record_.error != 0;
  if (!record_failed_) recorded_ = recording_;
  for (Job* job : in_record_) {
    if (record_failed_) {
      answer(*job, Fault::from_errno(Problem::disk, record_.error));
    } else if (job == attaching_) {
      epoch_ = service::random_id();
      describe(*job);
    } else {
      job->request.verb == Verb::detach ? answer(*job) : start(*job);
    }
  }
  in_record_.clear();
}

void Server::probe(Job& job) {
  if ((job.request.flags & Request::kProbe) == 0 || !writer_ || job.request.ticket == image_.state.writer)
    return describe(job);
  job.stage = Stage::probing;
  job.request.offset = generation_;
  if (!members_.of(*writer_).write(*writer_, kProbeTag, {},
                                   {.context = context_of(job), .timeout = kProbeTimeout}))
    answer(job, {Problem::busy});
}

void Server::on_probed(Job& job, Status status) {
  if (job.request.offset != generation_) return probe(job);
  if (status == Status::daemon_lost || status == Status::cancelled) return release(job);
  describe(job, status == Status::no_target);
}

void Server::attach(Job& job) {
  const Request& request = job.request;
  State& state = image_.state;
  const bool resumes = request.ticket == state.writer;
  if (!image_.state_file || (!resumes && (request.verb == Verb::resume || request.offset != generation_))) {
    if (request.verb == Verb::resume)
      statistics_.count(state.writer == 0 ? Problem::unknown_writer : Problem::fenced);
    return describe(job);
  }
  const std::string address = job.client->peer.address().to_string();
  if (resumes || !writer_ || writer_->identity() != job.client->peer.identity()) {
    ++(resumes ? statistics_.resumptions : statistics_.attachments);
    log_(fmt::format("{} has {}", address,
                     resumes          ? "resumed"
                     : state.attached ? "attached, and has fenced the writer before it"
                                      : "attached"));
  }
  epoch_ = 0;
  generation_ = service::random_id();
  writer_ = job.client->peer;
  writer_address_ = address;
  writer_due_ = {};
  attaching_ = &job;
  job.stage = Stage::draining;
  // A writer that has frozen would keep these buffers until its session timed out.
  for (const Job& other : jobs_) {
    if (other.stage == Stage::fetching) members_.of(other.client->peer).cancel(other.fetch);
  }
}

// The flush makes the last writer's data durable, which the new one cannot repeat.
void Server::continue_attaching() {
  if (attaching_ == nullptr || attaching_->stage != Stage::draining) return;
  const auto may_change_disk = [](const Job& job) {
    return job.request.verb != Verb::read &&
           (job.stage == Stage::disk || job.stage == Stage::flushing || job.stage == Stage::recording);
  };
  if (std::ranges::none_of(jobs_, may_change_disk)) await_flush(*attaching_);
}

void Server::record_writer() {
  State& state = image_.state;
  const Request& request = attaching_->request;
  // No guest from before may go on with a disk that has lost some of its writes.
  if (request.ticket != state.writer && may_have_lost_writes_) state.author = service::random_id();
  state.writer = request.ticket;
  state.attached = (request.flags & Request::kPassing) == 0;
  await_record(*attaching_);
}

void Server::detach(Job& job) {
  log_(fmt::format("{} has detached", job.client->peer.address().to_string()));
  epoch_ = 0;
  if (attaching_ == nullptr) writer_.reset();
  image_.state.attached = image_.state.dirty = false;
  image_.state.modified = image_.medium.modified();
  await_record(job);
}

void Server::describe(Job& job, bool writer_answers) {
  const State& state = image_.state;
  Description description{.identity = state.identity,
                          .size = image_.medium.size(),
                          .epoch = &job == attaching_ ? epoch_ : state.identity,
                          .generation = generation_,
                          .writer = attaching_ != nullptr ? attaching_->request.ticket : state.writer,
                          .author = state.author,
                          .progress = recorded_.progress,
                          .block_size = image_.medium.block_size(),
                          .read_only = !image_.state_file || !guard_.rights_of(job.client->peer).change,
                          .may_have_lost_writes = may_have_lost_writes_,
                          .writer_is = writer_answers                            ? Writer::answers
                                       : state.attached || attaching_ != nullptr ? Writer::silent
                                                                                 : Writer::none,
                          .serial = state.serial};
  writer_address_.copy(description.writer_address.data(), description.writer_address.size() - 1);
  std::memcpy(job.buffer.data(), &description, sizeof description);
  if (&job == attaching_) attaching_ = nullptr;
  send(job, sizeof description);
}

void Server::send(Job& job, std::size_t length) {
  job.stage = Stage::sending;
  if (!members_.of(job.client->peer)
           .write(job.client->peer, job.request.target, job.buffer.first(length),
                  {.context = context_of(job)}))
    release(job);
}

void Server::answer(Job& job, Fault fault) {
  if (fault) {
    intake_.refuse(job.client->peer, job.request.target, fault);
  } else {
    if (job.request.verb >= Verb::read) count_success(job);
    intake_.confirm(job.client->peer, job.request.target);
  }
  release(job);
}

void Server::on_refusal(Fault fault) {
  statistics_.count(fault.problem);
  if ((fault.problem != Problem::disk && fault.problem != Problem::gone) || now_ < next_complaint_) return;
  next_complaint_ = now_ + std::chrono::seconds(10);
  log_(explain(fault));
}

void Server::count_success(const Job& job) {
  Statistics::Command& command = statistics_.of(job.request.verb);
  command.bytes += job.request.length;
  command.latencies.record(service::Clock::now() - job.start);
}

void Server::release(Job& job) {
  if (&job == attaching_) attaching_ = nullptr;
  job.stage = Stage::idle;
  intake_.end_job(*job.client);
  free_.push_back(&job);
}

}  // namespace tagwire::volume
