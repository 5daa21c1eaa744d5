// Finds, maps and locks the notes of ublk devices.
#include "apps/volume/client/ublk_note.hpp"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <charconv>

namespace tagwire::volume {
namespace {

constexpr const char* kNoteFolder = "/run/tagwire-ublk";

}  // namespace

std::vector<std::uint32_t> UblkNote::all() {
  std::vector<std::uint32_t> numbers;
  std::error_code none;
  for (const auto& file : std::filesystem::directory_iterator(kNoteFolder, none)) {
    const std::string name = file.path().filename();
    if (std::uint32_t number = 0;
        std::from_chars(name.data(), name.data() + name.size(), number).ec == std::errc())
      numbers.push_back(number);
  }
  return numbers;
}

UblkNote::UblkNote(std::uint32_t number) : path_(fmt::format("{}/{}", kNoteFolder, number)) {
  mkdir(kNoteFolder, S_IRWXU);
  file_ = pmd_glue::UniqueFd(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, S_IRUSR | S_IWUSR));
  void* const mapped =
      file_ && fallocate(file_.get(), 0, 0, sizeof(Contents)) == 0
          ? mmap(nullptr, sizeof(Contents), PROT_READ | PROT_WRITE, MAP_SHARED, file_.get(), 0)
          : MAP_FAILED;
  if (mapped == MAP_FAILED)
    throw Error(Error::Kind::system,
                fmt::format("ublk: cannot write {} ({}); run this as root, with room in /run", path_.string(),
                            service::error_text()));
  contents_.reset(static_cast<Contents*>(mapped), [](Contents* start) { munmap(start, sizeof *start); });
}

bool UblkNote::lock() { return flock(file_.get(), LOCK_EX | LOCK_NB) == 0; }

void UblkNote::remove() { unlink(path_.c_str()); }

// A kill may cut this short. Stored from the last number to the first, what is left still fits the volume.
void UblkNote::set_past(const Client::Past& past) {
  const auto numbers = std::bit_cast<std::array<std::uint64_t, 4>>(past);
  for (std::size_t index = numbers.size(); index-- > 0;)
    std::atomic_ref(contents_->past[index]).store(numbers[index], std::memory_order_release);
}

}  // namespace tagwire::volume
