// One volume of a server: it takes each of its jobs through the stages.
#pragma once

#include "apps/service/rights.hpp"
#include "apps/volume/server/image.hpp"
#include "apps/volume/server/jobs.hpp"
#include "apps/volume/server/statistics.hpp"

namespace tagwire::volume {

// Of all the volumes on one device or file system.
struct DiskLoad {
  std::size_t jobs = 0;
  std::size_t operations = 0;  // that the disk has been given
};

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
class Export {
 public:
  Export(Jobs& jobs, Image image, DiskLoad& load, Log log);

  [[nodiscard]] bool may_start(const Request& request) const;
  void begin(Job& job);
  void on_completion(Job& job, Status status);
  void on_ended(DiskIo& io);
  // Call it after any of those three, once in a turn.
  void advance();

  [[nodiscard]] bool is_idle() const { return under_way_ == 0 && operations_ == 0; }
  // Flushes an idle volume, and records that it is at rest. Any thread may call it, and it waits for the
  // disk.
  void close();

  [[nodiscard]] bool is_gone() const { return gone_; }
  [[nodiscard]] std::uint64_t identity() const { return image_.state.identity; }
  [[nodiscard]] Listing listing();
  [[nodiscard]] Statistics statistics() const;

  std::shared_ptr<service::Guard> guard;

 private:
  using Stage = Job::Stage;

  struct Reader {
    Peer peer;
    service::Clock::time_point until;
  };
  struct Testimony {
    Witness expected;
    DiskIo io;
    std::array<std::byte, Witness::kBytes> bytes{};
  };

  void start(Job& job);
  [[nodiscard]] Problem check(const Request& request) const;
  [[nodiscard]] bool is_allowed(const Job& job) const;
  void use_disk(Job& job);
  void start_io(DiskIo& io);
  void on_disk(Job& job);

  [[nodiscard]] bool is_intact(bool with_witnesses);
  [[nodiscard]] bool awaits_witnesses(Job& job);
  void on_testimony(const Testimony& testimony);
  void grow(std::uint64_t size);

  void await_flush(Job& job);
  void start_flush();
  void on_flushed();
  void adopt_witness();
  [[nodiscard]] bool must_record_before(const Request& change);
  void await_record(Job& job);
  void start_record();
  void on_recorded();

  void probe(Job& job);
  void on_probed(Job& job, Status status);
  void attach(Job& job);
  void continue_attaching();
  void record_writer();
  void detach(Job& job);
  void on_ping(Job& job);
  void describe(Job& job, bool writer_answers = false);

  void answer(Job& job, Fault fault = {});
  void count_success(const Job& job);
  void release(Job& job);

  Jobs& jobs_;
  Image image_;
  DiskLoad& load_;
  Log log_;
  DiskFile file_;
  DiskFile state_file_;
  std::size_t under_way_ = 0;
  std::size_t operations_ = 0;

  std::uint64_t epoch_ = 0;  // 0 while there is none
  Job* attaching_ = nullptr;
  bool may_have_lost_writes_;
  std::uint64_t generation_ = service::random_id();
  std::optional<Peer> writer_;
  std::string writer_address_;
  bool writer_rests_ = false;
  // A writer from before this run has until then to come back.
  service::Clock::time_point writer_due_;
  std::vector<Reader> readers_;

  bool gone_ = false;  // the medium is not intact
  service::Clock::time_point checked_at_;
  std::array<Testimony, State::kWitnesses> testimonies_;
  std::size_t testimonies_due_ = 0;
  std::vector<Job*> for_witnesses_;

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
  service::Clock::time_point next_adoption_;

  DiskIo flush_;
  bool flushing_ = false;
  std::uint64_t size_found_ = 0;  // a larger one, which holds once it is flushed
  std::uint64_t size_in_flush_ = 0;
  std::vector<Job*> in_flush_;
  std::vector<Job*> for_next_flush_;

  service::Clock::time_point next_complaint_;
  Statistics statistics_;
};

}  // namespace tagwire::volume
