// The file or block device that a server exports: its locks, its label, and what else may be using it.
#pragma once

#include <sys/stat.h>

#include "apps/volume/server/state.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::volume {

// A number that stays with a file through renaming and reboots, and that no copy has.
std::uint64_t label_of_file(const std::string& path);

class Medium {
 public:
  // Opens and locks it. Throws `Error`.
  Medium(std::string path, bool read_only);

  [[nodiscard]] const std::string& path() const { return path_; }
  [[nodiscard]] int descriptor() const { return file_.get(); }
  [[nodiscard]] bool is_device() const { return S_ISBLK(found_.st_mode); }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] std::uint32_t block_size() const { return block_size_; }
  // It is the same for all the files of a file system.
  [[nodiscard]] dev_t disk_number() const { return is_device() ? found_.st_rdev : found_.st_dev; }
  // It differs from `size` if the medium has grown.
  [[nodiscard]] std::uint64_t size_now() const { return facts(0).stx_size / block_size_ * block_size_; }
  void set_size(std::uint64_t size) { size_ = size; }

  // For a device. The calls that wait for the disk need its cache.
  [[nodiscard]] bool set_direct(bool direct);
  [[nodiscard]] std::uint32_t direct_block() const { return direct_ ? block_size_ : 0; }

  // For a device it comes from its WWID, UUID or serial number, or a loop device's file. 0 if it has none.
  [[nodiscard]] std::uint64_t label() const;
  // Of a file, in nanoseconds. 0 for a device.
  [[nodiscard]] std::uint64_t modified() const;
  // Whether something has set a file's time since it was that.
  [[nodiscard]] bool is_touched_since(std::uint64_t modified) const;
  // It is gone once it has been cut short, deleted or exchanged. Given the time, this also tells now and then
  // that a file has been written, by the server or by something else.
  enum class Condition : std::uint8_t { same, written, gone };
  [[nodiscard]] Condition look(std::optional<service::Clock::time_point> now);
  // Whether it would look at that time.
  [[nodiscard]] bool is_due(service::Clock::time_point now) const { return now >= next_witnessing_; }

  // These wait for the disk.
  [[nodiscard]] Witness witness_at(std::uint64_t offset) const;
  void sample(State& state) const;
  // A witness that cannot be read does neither of these.
  [[nodiscard]] bool confirms(const State& state) const;
  [[nodiscard]] bool contradicts(const State& state) const;
  // Whether it has a GPT that counts in its blocks, and those are larger than usual.
  [[nodiscard]] bool has_own_partition_table() const;
  // Why its contents are no raw disk for a guest, with the cure, or nothing.
  [[nodiscard]] std::string foreign_contents() const;
  // A loop device that leads to it, or nothing. Locks don't show those.
  [[nodiscard]] std::string loop_device() const;

  // An `Error` that names the volume.
  [[nodiscard]] Error failure(std::string_view problem, Error::Kind kind = Error::Kind::system) const;
  // Throws one with the cause in `errno`, unless it holds.
  void require(bool holds, std::string_view step, std::string_view cure) const;

 private:
  void open_locked(bool read_only);
  [[nodiscard]] struct statx facts(unsigned more) const;

  std::string path_;
  bool read_only_;
  bool direct_ = false;
  pmd_glue::UniqueFd file_;
  struct stat found_{};
  std::uint64_t size_ = 0;
  std::uint32_t block_size_ = 512;
  std::uint64_t sequence_ = 0;   // Linux counts the changes of a device's medium
  std::uint64_t witnessed_ = 0;  // the file's time when its witnesses were last read
  service::Clock::time_point next_witnessing_;
};

}  // namespace tagwire::volume
