// Knows who uses a volume, and passes the writer's role from one client to the next.
#include "apps/volume/server/export.hpp"

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;
using Writer = Description::Writer;

// A writer that does not answer within this is taken to be dead.
constexpr auto kProbeTimeout = 2s;
// No client has a target with this tag, so the answer to a probe comes from its engine.
constexpr Tag kProbeTag{0};
// A reader counts for this long after a ping.
constexpr auto kReaderTimeout = 3s;
constexpr std::size_t kMaxReaders = 1024;

}  // namespace

void Export::probe(Job& job) {
  if ((job.request.flags & Request::kProbe) == 0 || !writer_ || job.request.ticket == image_.state.writer)
    return describe(job);
  job.stage = Stage::probing;
  job.request.offset = generation_;
  if (!jobs_.members.of(*writer_).write(*writer_, kProbeTag, {},
                                        {.context = job.context, .timeout = kProbeTimeout}))
    answer(job, {Problem::busy});
}

void Export::on_probed(Job& job, Status status) {
  if (job.request.offset != generation_) return probe(job);
  if (status == Status::daemon_lost || status == Status::cancelled) return release(job);
  describe(job, status == Status::no_target);
}

void Export::attach(Job& job) {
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
  writer_rests_ = false;
  writer_due_ = {};
  attaching_ = &job;
  job.stage = Stage::draining;
  // A writer that has frozen would keep these buffers until its session timed out.
  for (const Job& other : jobs_.all) {
    if (other.volume == this && other.stage == Stage::fetching) jobs_.endpoint_of(other).cancel(other.fetch);
  }
}

// The flush makes the last writer's data durable, which the new one cannot repeat.
void Export::continue_attaching() {
  if (attaching_ == nullptr || attaching_->stage != Stage::draining) return;
  const auto may_change_disk = [this](const Job& job) {
    return job.volume == this && job.request.verb != Verb::read &&
           (job.stage == Stage::witnessing || job.stage == Stage::disk || job.stage == Stage::flushing ||
            job.stage == Stage::recording);
  };
  if (std::ranges::none_of(jobs_.all, may_change_disk)) await_flush(*attaching_);
}

void Export::record_writer() {
  State& state = image_.state;
  const Request& request = attaching_->request;
  // No guest from before may go on with a disk that has lost some of its writes.
  if (request.ticket != state.writer && may_have_lost_writes_) state.author = service::random_id();
  state.writer = request.ticket;
  state.attached = (request.flags & Request::kPassing) == 0;
  await_record(*attaching_);
}

void Export::detach(Job& job) {
  log_(fmt::format("{} has detached", job.client->peer.address().to_string()));
  epoch_ = 0;
  if (attaching_ == nullptr) writer_.reset();
  image_.state.attached = image_.state.dirty = false;
  image_.state.modified = image_.medium.modified();
  await_record(job);
}

void Export::on_ping(Job& job) {
  const Peer& peer = job.client->peer;
  if (job.request.ticket == epoch_) {
    writer_rests_ = (job.request.flags & Request::kRests) != 0;
  } else {
    std::erase_if(readers_, [&](const Reader& each) {
      return each.until < jobs_.now || each.peer.identity() == peer.identity();
    });
    if (readers_.size() < kMaxReaders) readers_.push_back({peer, jobs_.now + kReaderTimeout});
  }
  describe(job);
}

void Export::describe(Job& job, bool writer_answers) {
  size_found_ = image_.medium.size_now();
  const State& state = image_.state;
  Description description{.identity = state.identity,
                          .size = image_.medium.size(),
                          .epoch = &job == attaching_ ? epoch_ : state.identity,
                          .generation = generation_,
                          .writer = attaching_ != nullptr ? attaching_->request.ticket : state.writer,
                          .author = state.author,
                          .progress = recorded_.progress,
                          .block_size = state.sector_size,
                          .physical_block_size = std::max(state.sector_size, image_.medium.block_size()),
                          .threads = static_cast<std::uint8_t>(jobs_.members.all.size()),
                          .read_only = !image_.state_file || !guard->rights_of(job.client->peer).change,
                          .may_have_lost_writes = may_have_lost_writes_,
                          .writer_is = writer_answers ? writer_rests_ ? Writer::rests : Writer::answers
                                       : state.attached || attaching_ != nullptr ? Writer::silent
                                                                                 : Writer::none,
                          .serial = state.serial};
  set_text(description.writer_address, writer_address_);
  std::memcpy(job.buffer.data(), &description, sizeof description);
  if (&job == attaching_) attaching_ = nullptr;
  if (!jobs_.send(job, sizeof description)) release(job);
}

Listing Export::listing() {
  std::erase_if(readers_, [&](const Reader& each) { return each.until < jobs_.now; });
  Listing listing{.size = image_.medium.size_now(),
                  .reader_count = static_cast<std::uint32_t>(readers_.size()),
                  .read_only = !image_.state_file};
  if (image_.state.attached) set_text(listing.writer, writer_ ? writer_address_ : "unknown");
  for (std::size_t index = 0; index < std::min(readers_.size(), listing.readers.size()); ++index)
    set_text(listing.readers[index], readers_[index].peer.address().to_string());
  return listing;
}

}  // namespace tagwire::volume
