// The back end of one vhost-user device, on DPDK's rte_vhost.
#pragma once

#include <functional>
#include <string>

#include "pmd_glue/os/mailbox.hpp"
#include "pmd_glue/vhost/virtqueue.hpp"

namespace tagwire::pmd_glue {

constexpr std::uint64_t feature_bit(int number) { return std::uint64_t{1} << number; }

// DPDK's own thread reads the messages of the front end, such as QEMU. Any of them may unmap the guest's
// memory or move a ring. So before each one that thread waits until the polling thread has finished its
// requests and has let go of the queues, and after it the polling thread takes them up again. The data path
// needs no lock.
//
// A process can have one of these, and it takes one front end at a time. All calls are for the polling
// thread.
class VhostDevice {
 public:
  // DPDK's limits. A front end that needs more gives up before it starts a queue.
  static constexpr int kMaxQueues = 128;
  static constexpr int kMaxRegions = 8;

  enum class Event : std::uint8_t { came, went, gave_up };
  struct Model {
    std::uint64_t features = 0;     // those of the device's type
    std::vector<std::byte> config;  // its configuration space
    // Gets the guest's memory when it has been mapped, and no regions before it is unmapped.
    std::function<void(std::span<const GuestRegion>)> on_memory;
    std::function<void(Event)> on_connection;
  };

  // Listens at `path`, and replaces a socket there that nobody listens at. Open any `pci` link before this.
  // Throws `LinkError`.
  explicit VhostDevice(std::string path);
  ~VhostDevice() { withdraw(); }

  // Call it before the first `serve_front_end`.
  void present(Model model);
  // Hangs up and removes the socket. No request may be open. After it, no function of the model is called.
  void withdraw();

  // If this is true, take no new request, end the open ones, and then call `serve_front_end`.
  [[nodiscard]] bool front_end_waits() const { return mailbox_.has_job(); }
  void serve_front_end() { mailbox_.serve(); }

  [[nodiscard]] bool has_front_end() const { return connection_ >= 0; }
  // Whether the front end has stopped all the queues, or has gone.
  [[nodiscard]] bool is_stopped() const { return stopped_; }
  // Those that run. They stay the same until the next `serve_front_end`.
  [[nodiscard]] std::span<Virtqueue> queues() { return queues_; }
  // Four numbers that the front end keeps for the guest until that resets the device, so that a back end
  // that has restarted finds them. They start as zeros. Use them only while a queue runs.
  using Note = std::array<std::uint64_t, 4>;
  [[nodiscard]] Note note() const;
  void set_note(const Note& note);
  // Those that the guest has accepted.
  [[nodiscard]] std::uint64_t features() const { return features_; }

  void set_config(std::vector<std::byte> config);
  // Whether the front end can be told of a change, and has yet to read the configuration.
  [[nodiscard]] bool has_unread_config() const { return config_unread_ && can_announce_; }
  void announce_config() const;

  // Readable after a kick, or a message of the front end's, until `clear_wake`.
  [[nodiscard]] int descriptor() const { return wake_.descriptor(); }
  void clear_wake() { wake_.clear(); }

 private:
  struct Callbacks;
  struct Running {
    std::uint16_t number;
    int kick;
  };

  [[nodiscard]] rte_vhost_inflight_info_split* record() const;
  void stop_queues();
  void start_queues();
  void learn_memory();
  void forget_memory();

  std::string path_;
  Model model_;
  Mailbox mailbox_;
  WakeSet wake_;
  bool withdrawn_ = false;
  bool stopped_ = true;
  bool has_started_ = false;
  bool config_unread_ = false;
  bool can_announce_ = false;
  Note own_note_{};      // for a front end that keeps no record
  int connection_ = -1;  // DPDK's number for it
  std::uint64_t features_ = 0;
  std::vector<GuestRegion> memory_;
  std::vector<Virtqueue> queues_;
  std::vector<Running> running_;  // one for each queue
};

}  // namespace tagwire::pmd_glue
