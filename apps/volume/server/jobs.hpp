// What all the volumes of a server share: its endpoints, its buffers and its way to the disks.
#pragma once

#include "apps/service/intake.hpp"
#include "apps/volume/protocol.hpp"
#include "apps/volume/server/disk.hpp"

namespace tagwire::volume {

class Export;

using Intake = service::Intake<Request, Problem>;

// A request that has a buffer.
struct Job {
  // What it waits for.
  enum class Stage : std::uint8_t {
    idle,
    probing,     // a sign of life from the writer
    fetching,    // the client's data
    draining,    // the end of the last epoch's jobs
    witnessing,  // a look at the disk's known sectors
    disk,        // its own read, write, discard or zeroing
    flushing,    // a flush
    recording,   // a write of the state file
    sending,     // the end of its tagged write
  };

  Stage stage = Stage::idle;
  Export* volume = nullptr;
  Intake::Client* client = nullptr;
  std::uint64_t context = 0;  // of its operations; it counts the jobs from 1
  Request request;
  std::span<std::byte> buffer;
  DiskIo io;
  Operation fetch;
  service::Clock::time_point start;
};

class Jobs {
 public:
  static constexpr std::size_t kCount = 512;

  // `on_refusal` hears of requests that do not become jobs.
  Jobs(Node& node, service::Members& own, const Log& log, std::function<void(Fault)> on_refusal)
      : members(own),
        disk(2 * kCount, log),
        intake(node, own, service::kVolume, {kMaxClients, kMaxDepth, kCount, kPerClient},
               std::move(on_refusal)),
        memory_(node.allocate(kCount * kMaxTransfer)) {
    // The last to be freed is the next to be used, so most of the memory is never touched.
    for (std::size_t index = kCount; index-- > 0;) {
      all[index].context = index + 1;
      all[index].buffer = memory_.bytes().subspan(index * kMaxTransfer, kMaxTransfer);
      free_.push_back(&all[index]);
    }
  }

  Job& take(Intake::Client& client, const Request& request, Export* volume) {
    Job& job = *free_.back();
    free_.pop_back();
    job.volume = volume;
    job.client = &client;
    job.request = request;
    job.start = now;
    return job;
  }
  void release(Job& job) {
    job.stage = Job::Stage::idle;
    intake.end_job(*job.client);
    free_.push_back(&job);
  }
  [[nodiscard]] std::size_t free() const { return free_.size(); }

  Endpoint& endpoint_of(const Job& job) { return members.of(job.client->peer); }
  // Answers with the start of the job's buffer. If this returns true, a completion follows.
  [[nodiscard]] bool send(Job& job, std::size_t length) {
    job.stage = Job::Stage::sending;
    return static_cast<bool>(endpoint_of(job).write(job.client->peer, job.request.target,
                                                    job.buffer.first(length), {.context = job.context}));
  }
  void finish(const Job& job, Fault fault) {
    static_cast<void>(endpoint_of(job).finish(job.client->peer, job.request.target, fault.code()));
  }

  service::Members& members;
  Disk disk;
  Intake intake;
  std::vector<Job> all{kCount};
  service::Clock::time_point now = service::Clock::now();

 private:
  static constexpr std::size_t kPerClient = 64;
  static constexpr std::size_t kMaxClients = 1024;

  SharedBuffer memory_;
  std::vector<Job*> free_;
};

}  // namespace tagwire::volume
