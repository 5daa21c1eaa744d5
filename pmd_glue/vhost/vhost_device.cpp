// Registers a vhost-user socket with DPDK, and hands the queues back and forth around each of its messages.
#include "pmd_glue/vhost/vhost_device.hpp"

#include <linux/virtio_config.h>
#include <sys/un.h>

#define VIRTIO_RING_NO_LEGACY
#include <linux/virtio_ring.h>

#include <cstring>
#include <future>
#include <memory>

#include <rte_version.h>
#include <rte_vhost.h>

#include "pmd_glue/dpdk/eal.hpp"
#include "pmd_glue/os/quiet_thread.hpp"
#include "pmd_glue/os/unix_socket.hpp"

namespace tagwire::pmd_glue {
namespace {

// The start of a message, as the vhost-user specification has it. DPDK's hooks get one, but its header is
// private.
struct Message {
  static constexpr std::uint32_t kResetOwner = 4;
  static constexpr std::uint32_t kSetMemoryTable = 5;
  static constexpr std::uint32_t kSetBackEndChannel = 21;
  static constexpr std::uint32_t kGetConfig = 24;

  std::uint32_t request;
  std::uint32_t flags;
  std::uint32_t size;
  // The payload of `kGetConfig`.
  std::uint32_t config_offset;
  std::uint32_t config_size;
  std::uint32_t config_flags;
  std::array<std::byte, 256> config;
};

// VHOST_F_LOG_ALL, whose header conflicts with the others.
constexpr int kLogsChanges = 26;
// DPDK has renamed these two.
constexpr int kBackEndRequests = 5;
#if RTE_VERSION >= RTE_VERSION_NUM(23, 3, 0, 0)
constexpr auto kAnnounceConfig = rte_vhost_backend_config_change;
#else
constexpr auto kAnnounceConfig = rte_vhost_slave_config_change;
#endif

// DPDK's callbacks have no argument for it.
VhostDevice* the_device = nullptr;

}  // namespace

// These run on DPDK's thread.
struct VhostDevice::Callbacks {
  static int on_connection(int number) {
    VhostDevice& device = *the_device;
    if (device.connection_ >= 0) return -1;
    static constexpr rte_vhost_user_extern_ops kHooks{before_message, after_message};
    rte_vhost_extern_callback_register(number, &kHooks, nullptr);
    device.mailbox_.call([&] {
      device.connection_ = number;
      device.own_note_ = {};
      device.config_unread_ = true;
      device.has_started_ = device.can_announce_ = false;
      if (device.model_.on_connection) device.model_.on_connection(Event::came);
    });
    return 0;
  }

  static void on_hang_up(int /*number*/) {
    VhostDevice& device = *the_device;
    device.mailbox_.call([&] {
      device.stop_queues();
      device.forget_memory();
      device.connection_ = -1;
      device.stopped_ = true;
      if (device.model_.on_connection)
        device.model_.on_connection(device.has_started_ ? Event::went : Event::gave_up);
    });
  }

  static rte_vhost_msg_result before_message(int /*number*/, void* bytes) {
    VhostDevice& device = *the_device;
    Message message;
    std::memcpy(&message, bytes, sizeof message);
    const bool unmaps =
        message.request == Message::kSetMemoryTable || message.request == Message::kResetOwner;
    std::vector<std::byte> own;
    const bool reads_config = message.request == Message::kGetConfig;
    device.mailbox_.call([&] {
      device.stop_queues();
      if (unmaps) device.forget_memory();
      own = device.model_.config;
      device.config_unread_ &= !reads_config;
    });
    if (!reads_config) return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
    if (message.config_size > message.config.size()) return RTE_VHOST_MSG_RESULT_ERR;
    const std::span config(own);
    const auto rest = config.subspan(std::min<std::size_t>(message.config_offset, config.size()));
    message.config = {};
    std::ranges::copy(rest.first(std::min<std::size_t>(rest.size(), message.config_size)),
                      message.config.begin());
    std::memcpy(bytes, &message, sizeof message);
    return RTE_VHOST_MSG_RESULT_REPLY;
  }

  static rte_vhost_msg_result after_message(int /*number*/, void* bytes) {
    VhostDevice& device = *the_device;
    std::uint32_t request = 0;
    std::memcpy(&request, bytes, sizeof request);
    device.mailbox_.call([&] {
      if (device.withdrawn_) return;
      if (request == Message::kSetMemoryTable) device.learn_memory();
      device.can_announce_ |= request == Message::kSetBackEndChannel;
      device.start_queues();
    });
    return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
  }
};

VhostDevice::VhostDevice(std::string path) : path_(std::move(path)) {
  const std::string name = "vhost-user socket " + path_;
  if (path_.empty() || path_.size() >= sizeof(sockaddr_un::sun_path))
    throw LinkError(LinkError::Kind::configuration, name,
                    "its path must have 1 to 107 bytes; choose another");
  remove_dead_socket(path_);
  eal::start(name, {});
  wake_.add(mailbox_.bell());
  the_device = this;
  // DPDK calls a device ready only when all of its queues run, but firmware and small guests start just some.
  // So the first two do nothing, and the queues are looked at after each message.
  static constexpr rte_vhost_device_ops kCallbacks{.new_device = [](int) { return 0; },
                                                   .destroy_device = [](int) {},
                                                   .new_connection = Callbacks::on_connection,
                                                   .destroy_connection = Callbacks::on_hang_up};
  const char* const socket = path_.c_str();
  const BlockedSignals blocked;  // for the thread that DPDK starts
  if (rte_vhost_driver_register(socket, 0) != 0 || rte_vhost_driver_set_features(socket, 0) != 0 ||
      rte_vhost_driver_set_protocol_features(
          socket, feature_bit(VHOST_USER_PROTOCOL_F_MQ) | feature_bit(VHOST_USER_PROTOCOL_F_CONFIG) |
                      feature_bit(VHOST_USER_PROTOCOL_F_LOG_SHMFD) | feature_bit(kBackEndRequests) |
                      feature_bit(VHOST_USER_PROTOCOL_F_INFLIGHT_SHMFD)) != 0 ||
      rte_vhost_driver_callback_register(socket, &kCallbacks) != 0 || rte_vhost_driver_start(socket) != 0) {
    throw eal::failure(name, "listen there",
                       "give a path that is not in use, in a folder that you can write");
  }
}

// Unregistering waits for DPDK's thread, which may be waiting for this one.
void VhostDevice::withdraw() {
  if (std::exchange(withdrawn_, true)) return;
  stop_queues();
  forget_memory();
  model_.on_connection = nullptr;
  const auto done = std::async(std::launch::async, rte_vhost_driver_unregister, path_.c_str());
  while (done.wait_for(std::chrono::milliseconds(1)) != std::future_status::ready) mailbox_.serve();
}

void VhostDevice::present(Model model) {
  model_ = std::move(model);
  rte_vhost_driver_set_features(path_.c_str(), model_.features | feature_bit(VIRTIO_F_VERSION_1) |
                                                   feature_bit(VIRTIO_RING_F_INDIRECT_DESC) |
                                                   feature_bit(kLogsChanges) |
                                                   feature_bit(VHOST_USER_F_PROTOCOL_FEATURES));
}

void VhostDevice::set_config(std::vector<std::byte> config) {
  model_.config = std::move(config);
  config_unread_ = true;
}

void VhostDevice::announce_config() const { kAnnounceConfig(connection_, /*need_reply=*/false); }

// The note is in the first queue's record of open requests, in counters that only order those.
rte_vhost_inflight_info_split* VhostDevice::record() const {
  rte_vhost_ring_inflight ring{};
  if (queues_.empty() || rte_vhost_get_vhost_ring_inflight(connection_, 0, &ring) != 0) return nullptr;
  return ring.inflight_split != nullptr && ring.inflight_split->desc_num >= own_note_.size()
             ? ring.inflight_split
             : nullptr;
}

VhostDevice::Note VhostDevice::note() const {
  const rte_vhost_inflight_info_split* const kept = record();
  Note note = own_note_;
  for (std::size_t index = 0; kept != nullptr && index < note.size(); ++index)
    note[index] = kept->desc[index].counter;
  return note;
}

// The last number is stored first, and the first last.
void VhostDevice::set_note(const Note& note) {
  own_note_ = note;
  rte_vhost_inflight_info_split* const kept = record();
  for (std::size_t index = note.size(); kept != nullptr && index-- > 0;)
    std::atomic_ref(kept->desc[index].counter).store(note[index], std::memory_order_release);
}

void VhostDevice::stop_queues() {
  for (std::size_t index = 0; index < queues_.size(); ++index) {
    Virtqueue& queue = queues_[index];
    queue.stop();
    rte_vhost_set_vring_base(connection_, running_[index].number, queue.next_used(), queue.next_used());
    wake_.remove(running_[index].kick);
  }
  queues_.clear();
  running_.clear();
}

void VhostDevice::forget_memory() {
  if (!std::exchange(memory_, {}).empty()) model_.on_memory({});
}

void VhostDevice::learn_memory() {
  rte_vhost_memory* table = nullptr;
  if (rte_vhost_get_mem_table(connection_, &table) != 0) return;
  const std::unique_ptr<rte_vhost_memory, void (*)(void*)> owner(table, std::free);
  for (const rte_vhost_mem_region& region : std::span(&table->regions[0], table->nregions)) {
    const std::uint64_t offset = region.host_user_addr - reinterpret_cast<std::uintptr_t>(region.mmap_addr);
    memory_.push_back({region.guest_phys_addr,
                       {static_cast<std::byte*>(region.mmap_addr) + offset, region.size},
                       region.fd,
                       offset});
  }
  model_.on_memory(memory_);
}

void VhostDevice::start_queues() {
  rte_vhost_get_negotiated_features(connection_, &features_);
  for (std::uint16_t number = 0; !memory_.empty() && number < rte_vhost_get_vring_num(connection_);
       ++number) {
    rte_vhost_vring ring{};
    rte_vhost_ring_inflight record{};
    if (rte_vhost_get_vhost_vring(connection_, number, &ring) != 0 || ring.kickfd < 0) continue;
    rte_vhost_get_vhost_ring_inflight(connection_, number, &record);
    queues_.emplace_back(
        Virtqueue::Layout{
            ring.desc, ring.avail, ring.used, ring.size, ring.callfd, record.inflight_split,
            (features_ & feature_bit(kLogsChanges)) != 0 ? std::optional(connection_) : std::nullopt},
        memory_);
    running_.push_back({number, ring.kickfd});
    wake_.add(ring.kickfd);
  }
  stopped_ = queues_.empty();
  has_started_ |= !stopped_;
}

}  // namespace tagwire::pmd_glue
