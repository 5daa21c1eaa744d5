// One block device of Linux's ublk driver, served through one io_uring.
#pragma once

#include <linux/ublk_cmd.h>

#include <memory>

#include "apps/volume/protocol.hpp"
#include "pmd_glue/os/unique_fd.hpp"

struct io_uring;  // NOLINT(readability-identifier-naming): liburing's name

namespace tagwire::volume {

// The device outlasts this object and its process, unless it is removed. Its I/O then waits, and the requests
// that were open come again after a recovery. The calls throw `Error`.
class UblkDevice {
 public:
  struct Shape {
    const Description& volume;
    bool read_only = false;
    std::size_t depth = 0;  // of all the queues together
    std::uint32_t max_zeroing = 0;
  };
  struct Io {
    std::size_t slot = 0;
    ublksrv_io_desc request{};
    std::span<std::byte> buffer;
  };

  UblkDevice();
  ~UblkDevice();

  // Either of these two chooses the device. The kernel keeps the token with it.
  void add(const Shape& shape, std::uint64_t token);
  [[nodiscard]] bool find(std::uint32_t number, std::uint64_t token);
  [[nodiscard]] std::uint32_t number() const { return info_.dev_id; }
  [[nodiscard]] std::string path() const { return fmt::format("/dev/ublkb{}", number()); }
  [[nodiscard]] std::size_t memory_needed() const { return slots() * info_.max_io_buf_bytes; }

  // These three go on while requests are served, one at a time, until `is_changing` is false.
  void start(std::span<std::byte> memory);
  // False if the kernel cannot.
  bool resize(std::uint64_t bytes);
  void stop();
  [[nodiscard]] bool is_changing() const { return changing_; }
  // For a device that has stopped, or that has not been started by this object.
  void remove();

  std::optional<Io> take();
  // With the bytes that were moved, or a negative `errno`.
  void complete(std::size_t slot, int result) { fetch(slot, UBLK_IO_COMMIT_AND_FETCH_REQ, result); }
  void submit();
  // Readable when there is something to take.
  [[nodiscard]] int descriptor() const;

 private:
  [[nodiscard]] std::size_t slots() const { return std::size_t{info_.nr_hw_queues} * info_.queue_depth; }
  [[nodiscard]] std::span<std::byte> buffer_of(std::size_t slot) const {
    return memory_.subspan(slot * info_.max_io_buf_bytes, info_.max_io_buf_bytes);
  }
  void send(int file, unsigned opcode, std::span<const std::byte> command, std::uint64_t context);
  void begin(unsigned opcode, std::uint64_t value = 0, std::span<std::byte> argument = {});
  int call(unsigned opcode, std::span<std::byte> argument = {});
  void fetch(std::size_t slot, unsigned step, int result);

  pmd_glue::UniqueFd control_;
  std::unique_ptr<io_uring> ring_;
  ublksrv_ctrl_dev_info info_{};
  pmd_glue::UniqueFd queues_;
  std::vector<std::shared_ptr<ublksrv_io_desc>> requests_;  // an array for each queue
  std::span<std::byte> memory_;
  bool changing_ = false;
};

}  // namespace tagwire::volume
