// Sends ublk's control commands, and fetches and commits its requests.
#include "apps/volume/client/ublk_device.hpp"

#include <fcntl.h>
#include <liburing.h>
#include <sys/ioctl.h>
#include <sys/mman.h>

#include <thread>

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;

// Debian 12's header has neither the encoded form of the commands nor the newest of them.
constexpr unsigned control_code(unsigned number) { return _IOWR('u', number, ublksrv_ctrl_cmd); }
constexpr unsigned kGetInfo = _IOR('u', UBLK_CMD_GET_DEV_INFO, ublksrv_ctrl_cmd);
constexpr unsigned kDeleteLater = _IOR('u', 0x14, ublksrv_ctrl_cmd);
constexpr unsigned kUpdateSize = control_code(0x15);
constexpr std::uint64_t kEncodesCommands = 1 << 6;
constexpr std::uint64_t kUpdatesSize = 1 << 10;

constexpr std::uint64_t kControl = ~std::uint64_t{0};
constexpr unsigned kRingSize = 256;
constexpr unsigned kMaxQueues = 4;
constexpr std::uint32_t kMaxRequest = 512 << 10;
constexpr unsigned kSectorShift = 9;

template <class T>
std::span<std::byte> bytes_of(T& object) {
  return std::as_writable_bytes(std::span(&object, 1));
}

void require(int result, std::string_view step, std::string_view cure = "see the kernel's log") {
  if (result < 0)
    throw Error(Error::Kind::system,
                fmt::format("ublk: cannot {} ({}); {}", step, service::error_text(-result), cure));
}

std::uint8_t shift_of(std::uint32_t size) { return static_cast<std::uint8_t>(std::countr_zero(size)); }

}  // namespace

UblkDevice::UblkDevice()
    : control_(open("/dev/ublk-control", O_RDWR | O_CLOEXEC)), ring_(std::make_unique<io_uring>()) {
  require(control_ ? 0 : -errno, "open /dev/ublk-control",
          errno == ENOENT ? "run `modprobe ublk_drv`, or use --nbd if the kernel lacks that"
                          : "run this as root");
  require(io_uring_queue_init(kRingSize, ring_.get(), IORING_SETUP_SQE128), "use io_uring",
          "allow that, or use --nbd");
}

UblkDevice::~UblkDevice() { io_uring_queue_exit(ring_.get()); }

void UblkDevice::send(int file, unsigned opcode, std::span<const std::byte> command, std::uint64_t context) {
  io_uring_sqe* const entry = io_uring_get_sqe(ring_.get());
  io_uring_prep_rw(IORING_OP_URING_CMD, entry, file, nullptr, 0, 0);
  entry->cmd_op = opcode;
  // The command runs on into the second half of the entry.
  std::ranges::copy(command, reinterpret_cast<std::byte*>(entry) + offsetof(io_uring_sqe, addr3));
  io_uring_sqe_set_data64(entry, context);
}

void UblkDevice::begin(unsigned opcode, std::uint64_t value, std::span<std::byte> argument) {
  ublksrv_ctrl_cmd command{.dev_id = info_.dev_id,
                           .queue_id = UINT16_MAX,
                           .len = static_cast<std::uint16_t>(argument.size()),
                           .addr = reinterpret_cast<std::uintptr_t>(argument.data()),
                           .data = {value}};
  send(control_.get(), opcode, bytes_of(command), kControl);
  submit();
  changing_ = true;
}

int UblkDevice::call(unsigned opcode, std::span<std::byte> argument) {
  int result = 0;
  for (begin(opcode, 0, argument); changing_;) {
    io_uring_cqe* entry = nullptr;
    if (io_uring_wait_cqe(ring_.get(), &entry) != 0) continue;
    changing_ = entry->user_data != kControl;
    result = entry->res;
    io_uring_cqe_seen(ring_.get(), entry);
  }
  return result;
}

void UblkDevice::add(const Shape& shape, std::uint64_t token) {
  const unsigned queues = std::clamp(std::thread::hardware_concurrency(), 1U, kMaxQueues);
  info_ = {.nr_hw_queues = static_cast<std::uint16_t>(queues),
           .queue_depth = static_cast<std::uint16_t>(shape.depth / queues),
           .max_io_buf_bytes = kMaxRequest,
           .dev_id = UINT32_MAX,
           .ublksrv_pid = getpid(),
           .flags = UBLK_F_USER_RECOVERY | UBLK_F_USER_RECOVERY_REISSUE | kEncodesCommands | kUpdatesSize,
           .ublksrv_flags = token};
  require(call(control_code(UBLK_CMD_ADD_DEV), bytes_of(info_)), "add a device",
          "run this as root on Linux 6.9 or later, or use --nbd");
  const Description& volume = shape.volume;
  const std::uint8_t physical = shift_of(volume.physical_block_size);
  ublk_params parameters{
      .len = sizeof parameters,
      .types = UBLK_PARAM_TYPE_BASIC | UBLK_PARAM_TYPE_DISCARD,
      .basic = {.attrs = static_cast<std::uint32_t>(
                    shape.read_only ? UBLK_ATTR_READ_ONLY : UBLK_ATTR_VOLATILE_CACHE | UBLK_ATTR_FUA),
                .logical_bs_shift = shift_of(volume.block_size),
                .physical_bs_shift = physical,
                .io_opt_shift = physical,
                .io_min_shift = physical,
                .max_sectors = kMaxRequest >> kSectorShift,
                .dev_sectors = volume.size >> kSectorShift},
      .discard = {.discard_granularity = 4096,
                  .max_discard_sectors = shape.max_zeroing >> kSectorShift,
                  .max_write_zeroes_sectors = shape.max_zeroing >> kSectorShift,
                  .max_discard_segments = 1}};
  const int result = call(control_code(UBLK_CMD_SET_PARAMS), bytes_of(parameters));
  if (result < 0) remove();
  require(result, "describe the device");
}

bool UblkDevice::find(std::uint32_t number, std::uint64_t token) {
  info_.dev_id = number;
  return call(kGetInfo, bytes_of(info_)) == 0 && info_.ublksrv_flags == token;
}

void UblkDevice::start(std::span<std::byte> memory) {
  memory_ = memory;
  const bool recovers = info_.state != UBLK_S_DEV_DEAD;
  // The kernel may need a request's whole time-out of 30 s to see that the last process has gone.
  for (const auto end = service::Clock::now() + 60s; recovers; std::this_thread::sleep_for(20ms)) {
    const int result = call(control_code(UBLK_CMD_START_USER_RECOVERY));
    if (result == 0) break;
    if (result != -EBUSY || service::Clock::now() >= end) require(result, "recover " + path());
  }
  queues_ = pmd_glue::UniqueFd(open(fmt::format("/dev/ublkc{}", number()).c_str(), O_RDWR | O_CLOEXEC));
  require(queues_ ? 0 : -errno, "open its queues", "run this where /dev is the host's");
  const std::size_t size = info_.queue_depth * sizeof(ublksrv_io_desc);
  for (std::size_t queue = 0; queue < info_.nr_hw_queues; ++queue) {
    void* const array = mmap(nullptr, size, PROT_READ, MAP_SHARED | MAP_POPULATE, queues_.get(),
                             static_cast<off_t>(queue * UBLK_MAX_QUEUE_DEPTH * sizeof(ublksrv_io_desc)));
    require(array != MAP_FAILED ? 0 : -errno, "map its queues");
    requests_.emplace_back(static_cast<ublksrv_io_desc*>(array),
                           [size](void* start) { munmap(start, size); });
  }
  for (std::size_t slot = 0; slot < slots(); ++slot) fetch(slot, UBLK_IO_FETCH_REQ, -1);
  begin(control_code(recovers ? UBLK_CMD_END_USER_RECOVERY : UBLK_CMD_START_DEV), getpid());
}

bool UblkDevice::resize(std::uint64_t bytes) {
  if ((info_.flags & kUpdatesSize) == 0) return false;
  begin(kUpdateSize, bytes >> kSectorShift);
  return true;
}

void UblkDevice::stop() { begin(control_code(UBLK_CMD_STOP_DEV)); }

// The usual command would wait until nobody has the device open.
void UblkDevice::remove() {
  requests_.clear();
  queues_.reset();
  require(call(kDeleteLater), "remove " + path());
}

void UblkDevice::fetch(std::size_t slot, unsigned step, int result) {
  ublksrv_io_cmd command{.q_id = static_cast<std::uint16_t>(slot / info_.queue_depth),
                         .tag = static_cast<std::uint16_t>(slot % info_.queue_depth),
                         .result = result,
                         .addr = reinterpret_cast<std::uintptr_t>(buffer_of(slot).data())};
  send(queues_.get(), _IOWR('u', step, ublksrv_io_cmd), bytes_of(command), slot);
}

std::optional<UblkDevice::Io> UblkDevice::take() {
  for (io_uring_cqe* entry = nullptr; io_uring_peek_cqe(ring_.get(), &entry) == 0;) {
    const std::uint64_t slot = entry->user_data;
    const int result = entry->res;
    io_uring_cqe_seen(ring_.get(), entry);
    if (slot == kControl) {
      changing_ = false;
      require(result, "start, resize or stop " + path());
    } else if (result == UBLK_IO_RES_OK) {
      return Io{slot, requests_[slot / info_.queue_depth].get()[slot % info_.queue_depth], buffer_of(slot)};
    } else if (result != UBLK_IO_RES_ABORT) {
      require(result, "fetch a request of " + path());
    }
  }
  return std::nullopt;
}

void UblkDevice::submit() {
  if (io_uring_sq_ready(ring_.get()) > 0) io_uring_submit(ring_.get());
}

int UblkDevice::descriptor() const { return ring_->ring_fd; }

}  // namespace tagwire::volume
