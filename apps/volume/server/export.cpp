// Takes a request through its stages: the client's data, the disk and the answer.
#include "apps/volume/server/export.hpp"

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;

// An idle writer finds out about a restart with its next ping.
constexpr auto kComebackTimeout = 3s;

DiskIo::Kind disk_work_for(const Request& request) {
  switch (request.verb) {
    case Verb::read: return DiskIo::Kind::read;
    case Verb::write: return DiskIo::Kind::write;
    case Verb::discard: return DiskIo::Kind::discard;
    default: return (request.flags & Request::kUnmap) != 0 ? DiskIo::Kind::unmap : DiskIo::Kind::zero_range;
  }
}

}  // namespace

Export::Export(Jobs& jobs, Image image, DiskLoad& load, Log log)
    : jobs_(jobs),
      image_(std::move(image)),
      load_(load),
      log_(std::move(log)),
      file_{image_.medium.descriptor(), image_.medium.direct_block()},
      state_file_{image_.state_file.get()},
      may_have_lost_writes_(image_.state.dirty),
      writer_due_(image_.state.attached ? service::Clock::now() + kComebackTimeout
                                        : service::Clock::time_point()) {}

// The next run then knows that this one has lost nothing.
void Export::close() {
  if (image_.state_file && !may_have_lost_writes_ && !gone_ && !image_.close())
    log_(service::disk_failure(errno));
}

Statistics Export::statistics() const {
  Statistics all = statistics_;
  all.served = !gone_;
  all.size = image_.medium.size();
  all.under_way = under_way_;
  all.has_writer = epoch_ != 0;
  return all;
}

// A disk that has stalled must leave buffers for the others. If it has nothing to do, it is clients that hold
// them, and the intake deals with those.
bool Export::may_start(const Request& request) const {
  if (request.verb == Verb::describe)
    return (request.flags & Request::kProbe) == 0 || jobs_.now >= writer_due_;
  if (request.verb == Verb::ping) return true;
  return (load_.operations == 0 || (load_.jobs < Jobs::kCount / 2 && jobs_.free() > Jobs::kCount / 4)) &&
         (!attaches(request.verb) || attaching_ == nullptr);
}

void Export::begin(Job& job) {
  ++under_way_;
  ++load_.jobs;
  start(job);
}

void Export::advance() {
  continue_attaching();
  start_flush();
  start_record();
}

Problem Export::check(const Request& request) const {
  const Verb verb = request.verb;
  const bool moves_data = verb == Verb::read || verb == Verb::write;
  if (verb < Verb::describe || verb > Verb::ping || (request.flags & ~Request::kAllFlags) != 0 ||
      (moves_data && request.length > kMaxTransfer) || (attaches(verb) && request.ticket == 0))
    return Problem::bad_request;
  if (greets(verb)) return Problem::none;
  const bool from_reader = request.ticket == image_.state.identity;
  if (from_reader && verb != Verb::read && verb != Verb::ping) return Problem::read_only;
  if (!from_reader && (epoch_ == 0 || request.ticket != epoch_)) return Problem::old_epoch;
  const std::uint64_t size = image_.medium.size();
  if (request.offset > size || request.length > size - request.offset) return Problem::out_of_range;
  return request.length == 0 && (moves_data || changes_data(verb)) ? Problem::bad_request : Problem::none;
}

bool Export::is_allowed(const Job& job) const {
  const bool reads = job.request.verb == Verb::read || job.request.verb == Verb::describe ||
                     (job.request.verb == Verb::ping && job.request.ticket == identity());
  const service::Rights rights = guard->rights_of(job.client->peer);
  if (reads ? rights.read : rights.change) return true;
  guard->on_refusal(job.client->peer, reads ? "read" : "write");
  return false;
}

void Export::start(Job& job) {
  const Request& request = job.request;
  if (!is_allowed(job)) return answer(job, {Problem::forbidden});
  if (const Problem problem = check(request); problem != Problem::none) return answer(job, {problem});
  if (request.verb == Verb::describe) return probe(job);
  if (attaches(request.verb)) return attach(job);
  if (request.verb == Verb::ping) return on_ping(job);
  writer_rests_ &= !changes_data(request.verb);
  if (request.verb == Verb::flush || request.verb == Verb::detach) return use_disk(job);
  if (changes_data(request.verb) && must_record_before(request)) return await_record(job);
  if (request.verb != Verb::write) return use_disk(job);
  job.stage = Stage::fetching;
  job.fetch = jobs_.endpoint_of(job).read(job.client->peer, request.target, job.buffer.first(request.length),
                                          {.more = true, .context = job.context});
  if (!job.fetch) release(job);
}

void Export::on_completion(Job& job, Status status) {
  if (job.stage == Stage::probing) return on_probed(job, status);
  jobs_.intake.note_end(*job.client, status);
  if (job.stage == Stage::sending) return release(job);
  if (job.request.ticket != epoch_) return answer(job, {Problem::old_epoch});
  // If the client has gone, this reaches nobody. Otherwise its target did not fit its request.
  if (status != Status::ok) {
    jobs_.finish(job, {Problem::bad_request});
    return release(job);
  }
  use_disk(job);
}

void Export::use_disk(Job& job) {
  const Request& request = job.request;
  // A read past a cut fails by itself, so reads need no look in each turn.
  if (request.verb == Verb::read && !image_.medium.is_due(jobs_.now) ? gone_
                                                                     : !is_intact(/*with_witnesses=*/true))
    return answer(job, {Problem::gone});
  if (awaits_witnesses(job)) return;
  if (request.verb == Verb::flush || request.verb == Verb::detach) return await_flush(job);
  job.stage = Stage::disk;
  job.io = {.kind = disk_work_for(request),
            .file = &file_,
            .offset = request.offset,
            .length = request.length,
            .buffer = job.buffer,
            .context = job.context};
  start_io(job.io);
}

void Export::start_io(DiskIo& io) {
  io.owner = this;
  ++operations_;
  ++load_.operations;
  jobs_.disk.start(io);
}

void Export::on_ended(DiskIo& io) {
  --operations_;
  --load_.operations;
  if (&io == &flush_) return on_flushed();
  if (&io == &record_) return on_recorded();
  if (io.context != 0) return on_disk(jobs_.all[io.context - 1]);
  on_testimony(*std::ranges::find(testimonies_, &io, [](Testimony& each) { return &each.io; }));
}

void Export::on_disk(Job& job) {
  const Request& request = job.request;
  if (job.io.error != 0) return answer(job, Fault::from_errno(Problem::disk, job.io.error));
  if (request.verb == Verb::read) {
    count_success(job);
    if (!jobs_.send(job, request.length)) release(job);
    return;
  }
  if (request.verb == Verb::write && request.length >= Witness::kBytes && !flushing_ &&
      jobs_.now >= next_adoption_)
    candidate_ = Witness::of(request.offset, job.buffer);
  if ((request.flags & Request::kDurable) != 0) return await_flush(job);
  answer(job);
}

void Export::answer(Job& job, Fault fault) {
  jobs_.finish(job, fault);
  if (fault) {
    statistics_.count(fault.problem);
  } else if (job.request.verb >= Verb::read) {
    count_success(job);
  }
  release(job);
  if ((fault.problem != Problem::disk && fault.problem != Problem::gone) || jobs_.now < next_complaint_)
    return;
  next_complaint_ = jobs_.now + 10s;
  log_(explain(fault));
}

void Export::count_success(const Job& job) {
  Statistics::Command& command = statistics_.of(job.request.verb);
  command.bytes += job.request.length;
  command.latencies.record(service::Clock::now() - job.start);
}

void Export::release(Job& job) {
  if (&job == attaching_) attaching_ = nullptr;
  --under_way_;
  --load_.jobs;
  jobs_.release(job);
}

}  // namespace tagwire::volume
