// Takes each request through its stages: a buffer, the client's data, the disk, a flush and the answer.
#include "apps/volume/server.hpp"

#include <thread>

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

DiskIo::Kind disk_work_for(const Request& request) {
  switch (request.verb) {
    case Verb::read: return DiskIo::Kind::read;
    case Verb::write: return DiskIo::Kind::write;
    case Verb::discard: return DiskIo::Kind::discard;
    default: return (request.flags & Request::kUnmap) != 0 ? DiskIo::Kind::unmap : DiskIo::Kind::zero_range;
  }
}

}  // namespace

Server::Server(Node& node, Endpoint& endpoint, Image image, Log log)
    : endpoint_(endpoint),
      image_(std::move(image)),
      log_(std::move(log)),
      memory_(node.allocate(kJobs * kMaxTransfer)),
      may_have_lost_writes_(image_.state.attached),
      intake_(node, endpoint, service::kVolume, {kMaxClients, kMaxDepth, kJobsPerClient},
              [this](Fault fault) { on_refusal(fault); }) {
  for (std::vector<Job*>* list : {&free_, &in_flush_, &for_next_flush_}) list->reserve(kJobs);
  // The last to be freed is the next to be used, so most of the memory is never touched.
  for (std::size_t index = kJobs; index-- > 0;) {
    jobs_[index].buffer = memory_.bytes().subspan(index * kMaxTransfer, kMaxTransfer);
    free_.push_back(&jobs_[index]);
  }
}

Server::~Server() {
  endpoint_.close();
  intake_.clear();
  while (free_.size() < kJobs) {
    if (!turn([](const Completion&) {})) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  // The next run then knows that this one has lost nothing.
  if (!image_.state.attached || may_have_lost_writes_ || fdatasync(image_.data.get()) != 0) return;
  const auto text = WriterState{image_.state.writer, /*attached=*/false}.text();
  if (pwrite(image_.state_file.get(), text.data(), text.size(), 0) < 0) log_(service::disk_failure(errno));
}

bool Server::turn(void (*on_news)(const Completion&)) {
  std::array<Completion, 64> batch;
  const std::size_t count = endpoint_.poll(batch);
  now_ = service::Clock::now();
  for (const Completion& done : std::span(batch).first(count)) {
    if (intake_.take(done)) continue;
    done.kind == Kind::daemon ? on_news(done) : on_completion(done);
  }
  bool worked = start_jobs() || count > 0;
  // A read from the page cache has ended by the time that this returns.
  disk_.submit();
  for (DiskIo* io = nullptr; (io = disk_.next_ended()) != nullptr; worked = true)
    io == &flush_ ? on_flushed() : on_disk(jobs_[io->context - 1]);
  continue_attaching();
  start_flush();
  disk_.submit();
  return worked;
}

std::string Server::metrics() const {
  Statistics all = statistics_;
  all.size = image_.description.size;
  all.under_way = kJobs - free_.size();
  all.has_writer = epoch_ != 0;
  return all.text();
}

bool Server::start_jobs() {
  return intake_.start_jobs(
      [this](const Request& request) {
        return !free_.empty() && (attaching_ == nullptr || !attaches(request.verb));
      },
      [this](Intake::Client& client, const Request& request) {
        Job& job = *free_.back();
        free_.pop_back();
        job.client = &client;
        job.request = request;
        job.start = now_;
        start(job);
      });
}

Problem Server::check(const Request& request) const {
  const Verb verb = request.verb;
  const bool moves_data = verb == Verb::read || verb == Verb::write;
  if (verb < Verb::attach || verb > Verb::ping ||
      (request.flags & ~(Request::kDurable | Request::kUnmap)) != 0 ||
      (moves_data && request.length > kMaxTransfer))
    return Problem::bad_request;
  if (attaches(verb)) return Problem::none;
  if (request.ticket == 0 && verb != Verb::read) return Problem::read_only;
  if (request.ticket != 0 && request.ticket != epoch_) return Problem::old_epoch;
  const std::uint64_t size = image_.description.size;
  if (request.offset > size || request.length > size - request.offset) return Problem::out_of_range;
  return request.length == 0 && (moves_data || changes_data(verb)) ? Problem::bad_request : Problem::none;
}

void Server::start(Job& job) {
  const Request& request = job.request;
  if (const Problem problem = check(request); problem != Problem::none) return answer(job, {problem});
  if (attaches(request.verb)) return attach(job);
  if (request.verb == Verb::ping) return answer(job);
  if (request.verb == Verb::flush || request.verb == Verb::detach) return await_flush(job);
  if (request.verb != Verb::write) return use_disk(job);
  job.stage = Stage::fetching;
  job.fetch = endpoint_.read(job.client->peer, request.target, job.buffer.first(request.length),
                             {.more = true, .context = context_of(job)});
  if (!job.fetch) release(job);
}

void Server::on_completion(const Completion& done) {
  if (done.context == 0) return;
  Job& job = jobs_[done.context - 1];
  if (job.stage == Stage::sending) return release(job);
  if (job.request.ticket != epoch_) return answer(job, {Problem::old_epoch});
  // If the client has gone, this reaches nobody. Otherwise its target did not fit its request.
  if (done.status != Status::ok) {
    static_cast<void>(
        endpoint_.finish(job.client->peer, job.request.target, Fault{Problem::bad_request}.code()));
    return release(job);
  }
  use_disk(job);
}

void Server::use_disk(Job& job) {
  job.stage = Stage::disk;
  job.io = {.kind = disk_work_for(job.request),
            .file = image_.data.get(),
            .offset = job.request.offset,
            .length = job.request.length,
            .buffer = job.buffer,
            .context = context_of(job)};
  disk_.start(job.io);
}

void Server::on_disk(Job& job) {
  const Request& request = job.request;
  if (job.io.error != 0) return answer(job, Fault::from_errno(Problem::disk, job.io.error));
  if (&job == attaching_) return await_flush(job);
  if (request.verb == Verb::read) {
    count_success(job);
    return send(job, request.length);
  }
  if (job.stage == Stage::disk && (request.flags & Request::kDurable) != 0) return await_flush(job);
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
  flush_ = {.kind = DiskIo::Kind::flush, .file = image_.data.get()};
  disk_.start(flush_);
}

void Server::on_flushed() {
  if (flush_.error != 0) {
    epoch_ = 0;
    may_have_lost_writes_ = true;
    in_flush_.insert(in_flush_.end(), for_next_flush_.begin(), for_next_flush_.end());
    for_next_flush_.clear();
  }
  for (Job* job : in_flush_) {
    if (job == attaching_) {
      describe(*job, epoch_ = service::random_id());
    } else if (flush_.error != 0) {
      answer(*job, Fault::from_errno(Problem::disk, flush_.error));
    } else {
      // A writer asks for a flush only after it has repeated its unflushed writes.
      may_have_lost_writes_ = false;
      if (job->request.verb != Verb::detach) {
        answer(*job);
        continue;
      }
      log_(fmt::format("{} has detached", job->client->peer.address().to_string()));
      epoch_ = 0;
      image_.state.attached = false;
      record(*job);
    }
  }
  in_flush_.clear();
}

void Server::record(Job& job) {
  std::ranges::copy(image_.state.text(), reinterpret_cast<char*>(job.buffer.data()));
  job.stage = Stage::recording;
  job.io = {.kind = DiskIo::Kind::write,
            .file = image_.state_file.get(),
            .length = WriterState::kLength,
            .buffer = job.buffer,
            .context = context_of(job)};
  disk_.start(job.io);
}

void Server::attach(Job& job) {
  const std::uint64_t writer = job.request.ticket;
  if (writer == 0 || !image_.state_file) return describe(job, 0);
  const bool resumes = job.request.verb == Verb::resume;
  if (resumes && writer != image_.state.writer)
    return answer(job, {image_.state.writer == 0 ? Problem::unknown_writer : Problem::fenced});
  ++(resumes ? statistics_.resumptions : statistics_.attachments);
  log_(fmt::format("{} has {}", job.client->peer.address().to_string(),
                   resumes                 ? "resumed"
                   : image_.state.attached ? "attached, and has fenced the writer before it"
                                           : "attached"));
  epoch_ = 0;
  attaching_ = &job;
  job.stage = Stage::draining;
  // A writer that has frozen would keep these buffers until its session timed out.
  for (const Job& other : jobs_) {
    if (other.stage == Stage::fetching) endpoint_.cancel(other.fetch);
  }
}

// The flush that follows the record makes the last writer's data durable, which the new one cannot repeat.
void Server::continue_attaching() {
  if (attaching_ == nullptr || attaching_->stage != Stage::draining) return;
  const auto may_change_disk = [](const Job& job) {
    return job.request.verb != Verb::read &&
           (job.stage == Stage::disk || job.stage == Stage::flushing || job.stage == Stage::recording);
  };
  if (std::ranges::any_of(jobs_, may_change_disk)) return;
  image_.state = {.writer = attaching_->request.ticket, .attached = true};
  record(*attaching_);
}

void Server::describe(Job& job, std::uint64_t epoch) {
  Description description = image_.description;
  description.epoch = epoch;
  description.may_have_lost_writes = epoch != 0 && may_have_lost_writes_ ? 1 : 0;
  std::memcpy(job.buffer.data(), &description, sizeof description);
  if (&job == attaching_) attaching_ = nullptr;
  send(job, sizeof description);
}

void Server::send(Job& job, std::size_t length) {
  job.stage = Stage::sending;
  if (!endpoint_.write(job.client->peer, job.request.target, job.buffer.first(length),
                       {.context = context_of(job)}))
    release(job);
}

void Server::answer(Job& job, Fault fault) {
  if (fault) {
    intake_.refuse(job.client->peer, job.request.target, fault);
  } else {
    if (job.request.verb >= Verb::read && job.request.verb != Verb::ping) count_success(job);
    intake_.confirm(job.client->peer, job.request.target);
  }
  release(job);
}

void Server::on_refusal(Fault fault) {
  statistics_.count(fault.problem);
  if (fault.problem != Problem::disk || now_ < next_complaint_) return;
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
  Intake::end_job(*job.client);
  free_.push_back(&job);
}

}  // namespace tagwire::volume
