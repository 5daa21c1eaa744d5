// Offers a volume to this host as a block device.
#pragma once

#include <future>

#include "apps/volume/client/front_end.hpp"
#include "apps/volume/client/ublk_device.hpp"
#include "apps/volume/client/ublk_note.hpp"

namespace tagwire::volume {

// It goes on with a device that an earlier process has left for this volume, or else makes one. At a stop it
// leaves a device that is in use to the next process, and otherwise removes it.
class UblkDisk final : public FrontEnd {
 public:
  // Keeps this process, and the threads that it starts later, from waiting for I/O to get memory. That I/O
  // could be its own device's. Throws `Error`.
  static void avoid_reclaim();

  // Becomes the writer, and returns when the device works. Throws `Error`.
  UblkDisk(Node& node, UblkDevice& device, std::string_view place, Client& client, Log log);

  bool turn(bool stopping) override;
  [[nodiscard]] bool has_ended(bool stopping) override;
  void sleep(service::Waiter& waiter, bool /*stopping*/, int other) override {
    waiter.sleep(device_.descriptor(), other);
  }
  [[nodiscard]] bool is_removed() const { return phase_ == Phase::removed; }

 private:
  enum class Phase : std::uint8_t { serving, asking, leaving, removing, removed };

  void look_for_device(std::uint64_t place);
  void remove();
  void submit(const UblkDevice::Io& io);
  void follow_size();

  UblkDevice& device_;
  std::optional<UblkNote> note_;
  std::optional<SharedBuffer> memory_;
  std::array<int, Client::kDepth> lengths_{};  // by slot
  std::uint64_t size_ = 0;
  Phase phase_ = Phase::serving;
  std::future<bool> in_use_;
};

}  // namespace tagwire::volume
