// Finds a volume's size, takes its lock, and reads or creates its state file.
#include "apps/volume/image.hpp"

#include <fcntl.h>
#include <linux/fs.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <xxhash.h>

#include <charconv>
#include <filesystem>
#include <thread>

#include <fmt/format.h>

#include "apps/service/in_memory.hpp"
#include "apps/service/state_folder.hpp"

namespace tagwire::volume {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using pmd_glue::UniqueFd;

void require(bool holds, const std::string& path, std::string_view step, std::string_view cure) {
  if (holds) return;
  throw Error(Error::Kind::system,
              fmt::format("volume {}: cannot {} ({}); {}", path, step, service::error_text(), cure));
}

// The kernel keeps a killed server's file open, and so its lock, until the last of its writes has landed.
// A new server therefore waits a moment, and none of those writes can overtake its own. QEMU takes the same
// kind of lock on an image that it opens directly.
UniqueFd open_locked(const std::string& path, bool read_only) {
  struct flock whole{.l_type = static_cast<short>(read_only ? F_RDLCK : F_WRLCK)};
  // O_EXCL refuses a device that is mounted, and O_NONBLOCK keeps a FIFO from hanging.
  const int flags = (read_only ? O_RDONLY : O_RDWR | O_EXCL) | O_NONBLOCK | O_CLOEXEC;
  for (const auto end = std::chrono::steady_clock::now() + 3s;; std::this_thread::sleep_for(10ms)) {
    UniqueFd file(::open(path.c_str(), flags));
    require(file || errno == EBUSY, path, "open it",
            errno == ENOENT ? "create it, for example with `truncate -s 10G FILE`"
                            : "give a file or block device that you can write, or add --read-only");
    if (file && fcntl(file.get(), F_OFD_SETLK, &whole) == 0 && fcntl(file.get(), F_SETFL, 0) == 0)
      return file;
    require(std::chrono::steady_clock::now() < end, path, "lock it",
            "stop the other server or program that uses it, or unmount it");
  }
}

fs::path state_path_of_device(const std::string& path) {
  std::string name = fs::absolute(path).lexically_normal().relative_path();
  std::ranges::replace(name, '/', '-');
  return service::state_folder() / (name + ".tagwire");
}

void open_state(Image& image, const std::string& path, const fs::path& state_path) {
  const std::string step = "write its state file " + state_path.string();
  const std::string_view cure = "choose another place with --state-file";
  image.state_file = UniqueFd(::open(state_path.c_str(), O_RDWR | O_CREAT | O_DSYNC | O_CLOEXEC, 0600));
  std::array<char, WriterState::kLength> text{};
  const ssize_t count = image.state_file ? pread(image.state_file.get(), text.data(), text.size(), 0) : -1;
  require(count >= 0, path, step, cure);
  // It is written now, so that a disk that fills up later does not keep a client from attaching.
  if (count == 0) {
    text = image.state.text();
    require(pwrite(image.state_file.get(), text.data(), text.size(), 0) == std::ssize(text), path, step,
            cure);
    const UniqueFd folder(::open(fs::absolute(state_path).parent_path().c_str(), O_RDONLY | O_CLOEXEC));
    require(fsync(folder.get()) == 0, path, step, cure);
  }
  std::from_chars(text.begin(), text.end(), image.state.writer, 16);
  image.state.attached = text != image.state.text();
  if (text != image.state.text()) {
    throw Error(
        Error::Kind::configuration,
        fmt::format("volume {}: {} is not a state file; stop the volume's guest and remove that file, "
                    "or choose another with --state-file",
                    path, state_path.string()));
  }
}

}  // namespace

std::array<char, WriterState::kLength> WriterState::text() const {
  std::array<char, kLength> line{};
  fmt::format_to(line.data(), "{:016x} {}\n", writer, attached ? "attached" : "detached");
  return line;
}

Image Image::open(const std::string& path, bool read_only, std::string state_path) {
  Image image{.data = open_locked(path, read_only), .description = {.block_size = 512}};
  Description& description = image.description;
  const int data = image.data.get();
  struct stat facts{};
  require(fstat(data, &facts) == 0, path, "examine it", "check its disk");
  const bool device = S_ISBLK(facts.st_mode);
  if (!device && !S_ISREG(facts.st_mode))
    throw Error(Error::Kind::configuration,
                "volume " + path + ": it has no blocks; give a file or a block device");
  description.size = facts.st_size;
  require(!device || (ioctl(data, BLKGETSIZE64, &description.size) == 0 &&
                      ioctl(data, BLKSSZGET, &description.block_size) == 0),
          path, "find its size", "check the device");
  if (description.size == 0 || description.size % description.block_size != 0) {
    throw Error(Error::Kind::configuration,
                fmt::format("volume {}: its {} bytes are not one or more whole sectors of 512; set its size, "
                            "for example with `truncate -s %1M FILE` or `truncate -s 10G FILE`",
                            path, description.size));
  }
  fs::path(path).filename().string().copy(description.name.data(), description.name.size());
  const std::string whole_path = fs::absolute(path).lexically_normal();
  description.identity = XXH3_64bits(whole_path.data(), whole_path.size());
  image.in_memory = !device && service::in_memory(data);
  if (read_only) return image;
  if (state_path.empty())
    state_path = device ? state_path_of_device(path) : fs::canonical(path) += ".tagwire";
  open_state(image, path, state_path);
  return image;
}

}  // namespace tagwire::volume
