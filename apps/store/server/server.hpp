// The store's server, which serves a folder at one address.
#pragma once

#include <map>

#include "apps/service/intake.hpp"
#include "apps/store/server/batch.hpp"
#include "apps/store/server/disk_threads.hpp"
#include "apps/store/server/statistics.hpp"

namespace tagwire::store {

// A request takes a buffer from a fixed pool, has its chunk moved by tagged RMA and by a disk thread, and
// gives the buffer back. The disk gets a batch's chunks one at a time and in order, while others cross the
// network. A client has one batch at a time, which ends when it begins the next, or closes its endpoint.
class Server {
 public:
  // The node must reattach.
  Server(Node& node, service::Members& members, Folder& folder, service::Guard& guard, service::Log log);
  // Closes the endpoints, waits for the disk, and leaves no draft.
  ~Server();

  // Does what can be done without waiting, and returns whether there was anything. `on_news` gets each
  // completion of `Kind::daemon`.
  bool turn(void (*on_news)(const Completion&));
  // Readable when the disk has something for the next turn.
  [[nodiscard]] int descriptor() const { return disk_.descriptor(); }
  [[nodiscard]] std::string metrics() const { return statistics_.text(folder_, transfers_.size()); }

 private:
  static constexpr std::size_t kJobs = 128;
  static constexpr std::size_t kMaxTransfers = 512;

  using Intake = service::Intake<Request, Problem>;
  struct Transfer;

  // What a job waits for.
  enum class Stage : std::uint8_t {
    idle,
    earlier_request,  // which has yet to arrive
    fetching,         // the client's chunk
    turn,             // at the disk
    disk,
    sending,  // the end of its tagged write
  };

  struct Job {
    Stage stage = Stage::idle;
    Intake::Client* client = nullptr;
    Request request;
    Transfer* transfer = nullptr;
    std::span<std::byte> buffer;
    Batch::Answer answer;

    [[nodiscard]] std::span<std::byte> bytes() const { return buffer.first(request.length); }
  };

  // A batch, and its requests.
  struct Transfer {
    Peer peer;
    std::unique_ptr<Batch> batch;
    std::map<std::uint32_t, Job*> jobs;  // by number, until they have been at the disk
    std::uint32_t next = 0;              // for the disk
    Fault fault;                         // the answer to every request from now on
    std::optional<Operation> watch;      // ends if the client closes or is lost
    std::uint64_t watch_context = 0;
    std::chrono::seconds patience{};
    service::Clock::time_point end = service::Clock::time_point::max();
  };

  void on_completion(const Completion& done);
  void on_watch(const Completion& done);
  void on_fault(Fault fault);

  void start(Job& job);
  [[nodiscard]] Transfer* transfer_for(const Job& job);
  void watch(Transfer& transfer, const Peer& peer);
  static void forget(Transfer& transfer) { transfer.end = {}; }
  // Returns whether nothing is left of it.
  bool advance(Transfer& transfer);
  void use_disk(Job& job);
  void after_disk(Job& job, Fault fault);
  void account(const Transfer& transfer, const Tally& tally);

  void send(Job& job);
  void answer(Job& job, Fault fault = {});
  void release(Job& job);
  [[nodiscard]] std::uint64_t context_of(const Job& job) const { return &job - jobs_.data() + 1; }

  service::Members& members_;
  Folder& folder_;
  service::Guard& guard_;
  service::Log log_;
  // Untouched until they are used, and the last to be freed is the next.
  SharedBuffer pool_;
  std::vector<Job> jobs_{kJobs};
  std::vector<Job*> free_;
  std::map<std::uint64_t, Transfer> transfers_;  // by the batch's number
  std::uint64_t last_context_ = kJobs;
  service::Clock::time_point now_;
  service::Clock::time_point next_expiry_check_;
  service::Clock::time_point next_complaint_;
  Statistics statistics_;
  Intake intake_;
  DiskThreads disk_;
};

}  // namespace tagwire::store
