// A volume's server, which serves one image at one address.
#pragma once

#include <vector>

#include "apps/service/intake.hpp"
#include "apps/service/rights.hpp"
#include "apps/volume/disk.hpp"
#include "apps/volume/image.hpp"
#include "apps/volume/statistics.hpp"

namespace tagwire::volume {

// Taking over: a client first asks for a description, and decides. Its `attach` names the generation that it
// saw, so one that is late, such as a dead client's, is refused.
//
// Fencing: a writer's requests carry an epoch, which is checked last just before they go to the disk. An
// attachment ends the epoch, waits until the disk has done what it was given, and only then starts a new one.
// So no write of an older epoch can land after one of a newer.
//
// Flushes: only one runs at a time, and answers all the jobs that waited when it began. Linux reports a
// failed write-back only once, and may drop the data. So a failed flush ends the epoch too, and the writer
// must resume and repeat its unflushed writes before it can ask for another.
class Server {
 public:
  Server(Node& node, service::Members& members, Image image, service::Guard& guard, Log log);
  // Closes the endpoints, waits for the disk, and flushes it.
  ~Server();

  // Does what can be done without waiting, and returns whether there was anything. `on_news` gets each
  // completion of `Kind::daemon`.
  bool turn(void (*on_news)(const Completion&));
  // Readable when the disk has something for the next turn.
  [[nodiscard]] int descriptor() const { return disk_.descriptor(); }
  [[nodiscard]] std::string metrics() const;

 private:
  static constexpr std::size_t kJobs = 256;
  static constexpr std::size_t kJobsPerClient = 64;
  static constexpr std::size_t kMaxClients = 64;

  using Intake = service::Intake<Request, Problem>;

  // What a job waits for.
  enum class Stage : std::uint8_t {
    idle,
    probing,    // a sign of life from the writer
    fetching,   // the client's data
    draining,   // the end of the last epoch's jobs
    disk,       // its own read, write, discard or zeroing
    flushing,   // a flush
    recording,  // a write of the state file
    sending,    // the end of its tagged write
  };

  struct Job {
    Stage stage = Stage::idle;
    Intake::Client* client = nullptr;
    Request request;
    std::span<std::byte> buffer;
    DiskIo io;
    Operation fetch;
    service::Clock::time_point start;
  };

  void on_completion(const Completion& done);
  void on_disk(Job& job);
  void on_flushed();
  void on_recorded();

  bool start_jobs();
  [[nodiscard]] bool may_start(const Request& request) const;
  [[nodiscard]] bool is_intact();
  void start(Job& job);
  [[nodiscard]] Problem check(const Request& request) const;
  [[nodiscard]] bool is_allowed(const Job& job);
  void use_disk(Job& job);
  void await_flush(Job& job);
  void start_flush();
  void await_record(Job& job);
  void start_record();
  [[nodiscard]] bool must_record_before(const Request& change);
  void adopt_witness();

  void probe(Job& job);
  void on_probed(Job& job, Status status);
  void attach(Job& job);
  void continue_attaching();
  void record_writer();
  void detach(Job& job);
  void describe(Job& job, bool writer_answers = false);

  void send(Job& job, std::size_t length);
  void answer(Job& job, Fault fault = {});
  void on_refusal(Fault fault);
  void count_success(const Job& job);
  void release(Job& job);
  [[nodiscard]] std::uint64_t context_of(const Job& job) const { return &job - jobs_.data() + 1; }

  service::Members& members_;
  Image image_;
  service::Guard& guard_;
  Log log_;
  SharedBuffer memory_;
  Disk disk_{kJobs + 2};
  std::vector<Job> jobs_{kJobs};
  std::vector<Job*> free_;

  std::uint64_t epoch_ = 0;  // 0 while there is none
  Job* attaching_ = nullptr;
  bool may_have_lost_writes_;
  std::uint64_t generation_ = service::random_id();
  std::optional<Peer> writer_;
  std::string writer_address_;
  // A writer from before this run has until then to come back.
  service::Clock::time_point writer_due_;
  bool gone_ = false;     // the medium is not intact
  bool checked_ = false;  // that has been looked at in this turn

  DiskIo record_;
  std::string record_text_;  // while it is being written
                             // The state file has one of these two, unless a record has failed.
  State recorded_ = image_.state;
  State recording_ = image_.state;
  bool record_wanted_ = false;
  bool record_failed_ = false;
  std::vector<Job*> in_record_;
  std::vector<Job*> for_next_record_;
  Witness candidate_;  // a write, which becomes a witness once it is flushed
  bool candidate_in_flush_ = false;
  service::Clock::time_point next_adoption_;

  DiskIo flush_;
  std::vector<Job*> in_flush_;
  std::vector<Job*> for_next_flush_;

  service::Clock::time_point now_;
  service::Clock::time_point next_complaint_;
  Statistics statistics_;
  Intake intake_;
};

}  // namespace tagwire::volume
