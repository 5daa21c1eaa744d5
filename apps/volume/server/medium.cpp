// Takes QEMU's locks on an image, and asks the kernel and libblkid what it is.
#include "apps/volume/server/medium.hpp"

#include <blkid/blkid.h>
#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/sysmacros.h>
#include <xxhash.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include <fmt/format.h>

namespace tagwire::volume {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using pmd_glue::UniqueFd;

// QEMU says what it does with an image by a shared lock on byte 100 + N, and what it lets nobody else do by
// one on byte 200 + N.
constexpr off_t kDoes = 100;
constexpr off_t kForbids = 200;
constexpr off_t kRead = 0;
constexpr off_t kWrite = 1;
constexpr off_t kResize = 3;

// This keeps the reading of witnesses below 1% of a busy server's time.
constexpr auto kWitnessingPause = 2ms;

bool claim(int file, off_t own, off_t against) {
  struct flock shared{.l_type = F_RDLCK, .l_start = own, .l_len = 1};
  struct flock other{.l_type = F_WRLCK, .l_start = against, .l_len = 1};
  if (fcntl(file, F_OFD_SETLK, &shared) != 0 || fcntl(file, F_OFD_GETLK, &other) != 0) return false;
  errno = EBUSY;
  return other.l_type == F_UNLCK;
}

bool lock_as_qemu_does(int file, bool read_only) {
  const auto does = [file](off_t what) { return claim(file, kDoes + what, kForbids + what); };
  const auto forbids = [file](off_t what) { return claim(file, kForbids + what, kDoes + what); };
  return does(kRead) && (read_only || does(kWrite)) && forbids(kWrite) && forbids(kResize);
}

std::uint64_t nanoseconds_of(const timespec& time) {
  return (time.tv_sec * std::uint64_t{1'000'000'000}) + time.tv_nsec;
}

std::uint64_t hash_of(const std::string& text) {
  return text.empty() ? 0 : XXH3_64bits(text.data(), text.size());
}

std::string line_of(const fs::path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

fs::path sysfs_of(dev_t device) { return fmt::format("/sys/dev/block/{}:{}", major(device), minor(device)); }

std::string name_of_device(const fs::path& device) {
  if (!line_of(device / "partition").empty()) {
    const std::string whole = name_of_device(device / "..");
    return whole.empty() ? "" : fmt::format("{} from {}", whole, line_of(device / "start"));
  }
  if (const std::uint64_t file = label_of_file(line_of(device / "loop/backing_file")); file != 0)
    return fmt::format("{:x} from {}", file, line_of(device / "loop/offset"));
  for (const char* name : {"dm/uuid", "md/uuid", "wwid", "device/wwid", "serial"}) {
    if (std::string line = line_of(device / name); !line.empty()) return line;
  }
  return "";
}

}  // namespace

std::uint64_t label_of_file(const std::string& path) {
  struct statx found{};
  if (statx(AT_FDCWD, path.c_str(), 0, STATX_TYPE | STATX_INO | STATX_BTIME, &found) != 0) return 0;
  if (S_ISBLK(found.stx_mode))
    return hash_of(name_of_device(sysfs_of(makedev(found.stx_rdev_major, found.stx_rdev_minor))));
  // An inode's number is used again, but not with the same time of birth or generation.
  long generation = 0;
  if ((found.stx_mask & STATX_BTIME) == 0) {
    found.stx_btime = {};
    ioctl(UniqueFd(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC)).get(), FS_IOC_GETVERSION,
          &generation);
  }
  return hash_of(
      fmt::format("{} {} {} {}", found.stx_ino, found.stx_btime.tv_sec, found.stx_btime.tv_nsec, generation));
}

Error Medium::failure(std::string_view problem, Error::Kind kind) const {
  return {kind, fmt::format("volume {}: {}", path_, problem)};
}

void Medium::require(bool holds, std::string_view step, std::string_view cure) const {
  if (!holds) throw failure(fmt::format("cannot {} ({}); {}", step, service::error_text(), cure));
}

Medium::Medium(std::string path, bool read_only) : path_(std::move(path)), read_only_(read_only) {
  open_locked(read_only);
  const int file = file_.get();
  require(fstat(file, &found_) == 0, "examine it", "check its disk");
  if (!is_device() && !S_ISREG(found_.st_mode))
    throw failure("it has no blocks; give a file or a block device", Error::Kind::configuration);
  size_ = found_.st_size;
  int write_protected = 0;
  if (is_device()) {
    require(ioctl(file, BLKGETSIZE64, &size_) == 0 && ioctl(file, BLKSSZGET, &block_size_) == 0 &&
                ioctl(file, BLKROGET, &write_protected) == 0,
            "find its size", "check the device");
    ioctl(file, BLKGETDISKSEQ, &sequence_);
  }
  if (write_protected != 0 && !read_only)
    throw failure("the device is read-only; add --read-only, or run `blockdev --setrw` on it");
  if (size_ == 0 || size_ % block_size_ != 0) {
    const std::string foreign = foreign_contents();
    throw failure(!foreign.empty()
                      ? foreign
                      : fmt::format("its {} bytes are not one or more whole sectors of 512; set its size, "
                                    "for example with `truncate -s %1M FILE` or `truncate -s 10G FILE`",
                                    size_),
                  Error::Kind::configuration);
  }
}

// The kernel keeps a killed server's file open, and so its locks, until the last of its writes has landed. A
// new server therefore waits a moment, and none of those writes can overtake its own.
void Medium::open_locked(bool read_only) {
  // O_EXCL refuses a device that is mounted, and O_NONBLOCK keeps a FIFO from hanging.
  const int flags = (read_only ? O_RDONLY : O_RDWR | O_EXCL) | O_NONBLOCK | O_CLOEXEC;
  for (const auto end = service::Clock::now() + 3s;; std::this_thread::sleep_for(10ms)) {
    UniqueFd file(::open(path_.c_str(), flags));
    require(file || errno == EBUSY, "open it",
            errno == ENOENT ? "create it, for example with `truncate -s 10G FILE`"
                            : "give a file or block device that you can write, or add --read-only");
    if (file && lock_as_qemu_does(file.get(), read_only) && fcntl(file.get(), F_SETFL, 0) == 0) {
      // A read must not wait for the journal. Only the file's owner may ask for this.
      fcntl(file.get(), F_SETFL, O_NOATIME);
      file_ = std::move(file);
      return;
    }
    require(service::Clock::now() < end, "lock it",
            "stop the other server or program that uses it, or unmount it");
  }
}

std::uint64_t Medium::label() const { return label_of_file(fmt::format("/proc/self/fd/{}", file_.get())); }

std::uint64_t Medium::modified() const {
  struct stat now{};
  if (is_device() || fstat(file_.get(), &now) != 0) return 0;
  return nanoseconds_of(now.st_mtim);
}

// A power cut can set back both the mtime and the ctime. `cp -p` sets back only the mtime.
bool Medium::is_touched_since(std::uint64_t modified) const {
  struct stat now{};
  return fstat(file_.get(), &now) == 0 && nanoseconds_of(now.st_mtim) != modified &&
         nanoseconds_of(now.st_ctim) >= modified;
}

// It never waits for the disk. If it fails, nothing seems to have changed.
struct statx Medium::facts(unsigned more) const {
  struct statx file{.stx_nlink = 1, .stx_size = size_};
  if (is_device()) {
    ioctl(file_.get(), BLKGETSIZE64, &file.stx_size);
  } else {
    statx(file_.get(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_SIZE | STATX_NLINK | more, &file);
  }
  return file;
}

// The time proves nothing by itself: the server's own writes change it, on NFS even later.
Medium::Condition Medium::look(std::optional<service::Clock::time_point> now) {
  const bool witnesses = now && is_due(*now);
  if (witnesses) next_witnessing_ = *now + kWitnessingPause;
  if (is_device()) {
    std::uint64_t sequence = 0;
    ioctl(file_.get(), BLKGETDISKSEQ, &sequence);
    return sequence == sequence_ ? Condition::same : Condition::gone;
  }
  // Asking for a time makes the next write store a new one, and on NFS it flushes.
  const struct statx file = facts(witnesses ? STATX_CTIME : 0);
  // Writes to a deleted file would be lost with the server. Reads of one are still right.
  if (file.stx_size < size_ || (!read_only_ && file.stx_nlink == 0 && found_.st_nlink > 0))
    return Condition::gone;
  const std::uint64_t changed = nanoseconds_of({file.stx_ctime.tv_sec, file.stx_ctime.tv_nsec});
  return witnesses && std::exchange(witnessed_, changed) != changed ? Condition::written : Condition::same;
}

// Another program may have read old contents into the cache meanwhile.
bool Medium::set_direct(bool direct) {
  direct_ = direct;
  posix_fadvise(file_.get(), 0, 0, POSIX_FADV_DONTNEED);
  return fcntl(file_.get(), F_SETFL, direct ? O_DIRECT : 0) == 0;
}

bool Medium::has_own_partition_table() const {
  std::string start(8, '\0');
  return block_size_ > State().sector_size &&
         pread(file_.get(), start.data(), start.size(), block_size_) > 0 && start == "EFI PART";
}

bool Medium::confirms(const State& state) const {
  return std::ranges::all_of(state.witnesses, [this](const Witness& known) {
    return known.hash == 0 || witness_at(known.offset).hash == known.hash;
  });
}

bool Medium::contradicts(const State& state) const {
  return std::ranges::any_of(state.witnesses, [this](const Witness& known) {
    const std::uint32_t found = known.hash != 0 ? witness_at(known.offset).hash : 0;
    return found != 0 && found != known.hash;
  });
}

Witness Medium::witness_at(std::uint64_t offset) const {
  std::array<std::byte, Witness::kBytes> bytes{};
  const bool whole =
      pread(file_.get(), bytes.data(), bytes.size(), static_cast<off_t>(offset)) == std::ssize(bytes);
  return whole ? Witness::of(offset, bytes) : Witness{};
}

// The first four are where partition tables and superblocks are. The others seek data, since zeros say
// little.
void Medium::sample(State& state) const {
  constexpr std::array<std::uint64_t, 4> kStarts{0, 1024, 1 << 20, (1 << 20) + 1024};
  for (std::size_t index = 0; index < State::kSampled; ++index) {
    std::uint64_t offset = index < kStarts.size() ? kStarts[index] : size_ / 5 * (index - 3) / 4096 * 4096;
    if (index >= kStarts.size())
      offset =
          std::max(lseek(file_.get(), static_cast<off_t>(offset), SEEK_DATA), static_cast<off_t>(offset));
    state.witnesses[index] = offset + Witness::kBytes <= size_ ? witness_at(offset) : Witness{};
  }
}

std::string Medium::foreign_contents() const {
  struct Format {
    std::string_view name;
    std::size_t offset;
    std::string_view magic;
  };
  // libblkid does not know these.
  constexpr std::array<Format, 7> kFormats{{{"qcow2", 0, "QFI\xfb"},
                                            {"QED", 0, {"QED\0", 4}},
                                            {"VMDK", 0, "KDMV"},
                                            {"VMDK", 0, "# Disk DescriptorFile"},
                                            {"VHD", 0, "conectix"},
                                            {"VHDX", 0, "vhdxfile"},
                                            {"VDI", 64, "\x7f\x10\xda\xbe"}}};
  std::string start(128, '\0');
  require(pread(file_.get(), start.data(), start.size(), 0) >= 0, "read it", "check its disk");
  for (const Format& format : kFormats) {
    if (start.substr(format.offset).starts_with(format.magic))
      return fmt::format("it is a {} image, and no raw disk; convert it with `qemu-img convert -O raw`",
                         format.name);
  }
  const std::unique_ptr<blkid_struct_probe, void (*)(blkid_probe)> probe(blkid_new_probe(), blkid_free_probe);
  const char* type = nullptr;
  if (is_device() && probe && blkid_probe_set_device(probe.get(), file_.get(), 0, 0) == 0 &&
      blkid_probe_filter_superblocks_usage(probe.get(), BLKID_FLTR_ONLYIN, BLKID_USAGE_RAID) == 0 &&
      blkid_do_safeprobe(probe.get()) == 0 &&
      blkid_probe_lookup_value(probe.get(), "TYPE", &type, nullptr) == 0)
    return fmt::format("it is a member of an array or volume group ({}); serve the array or a logical volume",
                       type);
  // libblkid switches read-ahead off.
  posix_fadvise(file_.get(), 0, 0, POSIX_FADV_NORMAL);
  return "";
}

std::string Medium::loop_device() const {
  std::error_code none;
  for (const fs::directory_entry& device : fs::directory_iterator("/sys/block", none)) {
    struct stat other{};
    if (stat(line_of(device.path() / "loop/backing_file").c_str(), &other) != 0) continue;
    if (is_device() ? other.st_rdev == found_.st_rdev
                    : other.st_dev == found_.st_dev && other.st_ino == found_.st_ino)
      return "/dev/" + device.path().filename().string();
  }
  return "";
}

}  // namespace tagwire::volume
