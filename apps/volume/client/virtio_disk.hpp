// A virtio block device whose requests go to a volume.
#pragma once

#include "apps/volume/client/front_end.hpp"
#include "pmd_glue/vhost/vhost_device.hpp"

namespace tagwire::volume {

// The guest's buffers are exposed where they are. A request becomes one command, or several if it has more
// bytes or pieces than a command may have.
class VirtioDisk final : public FrontEnd {
 public:
  VirtioDisk(Node& node, pmd_glue::VhostDevice& vhost, Client& client, Log log);
  ~VirtioDisk() override { vhost_.withdraw(); }

  bool turn(bool stopping) override;
  // It also ends when the client has a refusal.
  [[nodiscard]] bool has_ended(bool stopping) override {
    return (stopping || !client().refusal().empty()) && free_.size() == requests_.size();
  }
  void sleep(service::Waiter& waiter, bool stopping, int other) override;

 private:
  struct GuestRequest {
    pmd_glue::Virtqueue* queue = nullptr;
    std::uint16_t head = 0;
    std::byte* status_byte = nullptr;
    std::uint8_t status = 0;
    std::uint32_t bytes_written = 0;
    bool left_open = false;
    std::size_t commands = 0;  // that are open, and one more while it is being cut up
  };

  // What is left of the one request that is being cut into commands.
  struct Remainder {
    GuestRequest* request = nullptr;
    Verb verb{};
    std::uint64_t offset = 0;
    std::span<std::span<std::byte>> data;
  };

  bool take_requests();
  void begin(pmd_glue::Virtqueue& queue);
  std::uint8_t interpret(GuestRequest& request);
  std::uint8_t begin_transfer(GuestRequest& request, Verb verb, std::uint64_t sector,
                              std::span<std::span<std::byte>> data);
  std::uint8_t begin_zeroing(GuestRequest& request, Verb verb, std::span<std::span<std::byte>> data);
  std::uint8_t check(Verb verb, std::uint64_t sector, std::uint64_t length);
  void submit(GuestRequest& request, Command command);
  void submit_remainder();
  void end_command(GuestRequest& request);
  std::uint8_t refuse(std::string_view reason);

  void share(std::span<const pmd_glue::GuestRegion> regions);
  void admit_guest();
  void keep_note();
  bool is_overdue();
  void follow_size();
  void on_connection(pmd_glue::VhostDevice::Event event);
  bool ask_for_kicks(bool wanted);

  Node& node_;
  pmd_glue::VhostDevice& vhost_;
  std::vector<GuestRequest> requests_{Client::kDepth};
  std::vector<GuestRequest*> free_;
  pmd_glue::DescriptorChain chain_;
  Remainder remainder_;
  // Only an admitted guest's requests are served.
  enum class Guest : std::uint8_t { unknown, claiming, admitted } guest_{};
  pmd_glue::VhostDevice::Note claimed_for_{};
  Client::Past noted_;
  service::Clock::time_point claim_by_;
  service::Clock::time_point admit_by_;
  std::size_t next_queue_ = 0;
  std::uint64_t size_;
  service::Clock::time_point tell_at_;
  std::vector<SharedBuffer> guest_memory_;
};

}  // namespace tagwire::volume
