// Chooses the ublk device of a volume, turns its requests into commands, and leaves or removes it.
#include "apps/volume/client/ublk_disk.hpp"

#include <fcntl.h>
#include <glob.h>
#include <sys/mman.h>
#include <sys/stat.h>

#include <fstream>

#include "pmd_glue/os/io_flusher.hpp"

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;

template <class Test>
bool any_path(const char* pattern, const Test& test) {
  glob_t found{};
  glob(pattern, GLOB_NOSORT, nullptr, &found);
  const bool any = std::ranges::any_of(std::span(found.gl_pathv, found.gl_pathc), test);
  globfree(&found);
  return any;
}

// A mount or a mapped device claims it. A program or a loop device just has it open, or one of its
// partitions.
bool is_in_use(const std::string& path) {
  if (!pmd_glue::UniqueFd(open(path.c_str(), O_RDONLY | O_EXCL | O_CLOEXEC))) return true;
  const auto leads_here = [folder = "/" + std::filesystem::path(path).filename().string() +
                                    "/"](const char* other) {
    struct statx file{};
    if (statx(AT_FDCWD, other, AT_STATX_DONT_SYNC, STATX_TYPE, &file) != 0 || !S_ISBLK(file.stx_mode))
      return false;
    std::error_code gone;
    const std::filesystem::path place = std::filesystem::read_symlink(
        fmt::format("/sys/dev/block/{}:{}", file.stx_rdev_major, file.stx_rdev_minor), gone);
    return (place / "").string().find(folder) != std::string::npos;
  };
  return any_path("/proc/[0-9]*/fd/*", leads_here) ||
         any_path("/sys/block/*/loop/backing_file", [&](const char* file) {
           std::string backing;
           return std::getline(std::ifstream(file), backing) && leads_here(backing.c_str());
         });
}

// udev opens it for a moment after each change.
bool stays_in_use(const std::string& path) {
  for (int tries = 0; tries < 5; ++tries, std::this_thread::sleep_for(100ms)) {
    if (!is_in_use(path)) return false;
  }
  return true;
}

}  // namespace

void UblkDisk::avoid_reclaim() {
  if (!pmd_glue::become_io_flusher() || mlockall(MCL_CURRENT | MCL_FUTURE | MCL_ONFAULT) != 0)
    throw Error(Error::Kind::system, "ublk: cannot set memory aside (" + service::error_text() +
                                         "); run this as root, with CAP_SYS_RESOURCE and CAP_IPC_LOCK");
}

UblkDisk::UblkDisk(Node& node, UblkDevice& device, std::string_view place, Client& client, Log log)
    : FrontEnd(client, std::move(log)), device_(device) {
  look_for_device(number_of(place));
  if (note_ && !client.take(note_->past())) {
    const std::string cause = client.refusal().substr(0, client.refusal().find(';'));
    if (client.role() != Client::Role::usurper)
      throw client.failure(
          fmt::format("cannot go on with {}: {}; check the server, or add --force to replace that device",
                      device.path(), cause));
    this->log(fmt::format("{} is removed: {}", device.path(), cause));
    remove();
  }
  if (!note_) {
    if ((!client.is_writer() || !client.refusal().empty()) && !client.take({}))
      throw client.failure(client.refusal());
    const std::uint64_t token = service::random_id();
    device.add({client.description(), client.read_only(), Client::kDepth, kMaxZeroing}, token);
    static_cast<void>(note_.emplace(device.number()).lock());
    (*note_)->token = token;
    (*note_)->read_only = client.read_only() ? 1 : 0;
    (*note_)->size = client.description().size;
  }
  (*note_)->place = number_of(place);
  note_->set_past(client.past());
  size_ = (*note_)->size;

  const std::span<std::byte> memory = memory_.emplace(node.allocate(device.memory_needed())).bytes();
  std::ranges::fill(memory, std::byte{0});
  client.touch_log();
  // The kernel reads the partition table before it is done.
  service::Waiter waiter(client.endpoints(), {});
  for (device.start(memory); device.is_changing();) {
    if (waiter.should_sleep(turn(/*stopping=*/false)) && device.is_changing())
      waiter.sleep(device.descriptor());
  }
}

void UblkDisk::look_for_device(std::uint64_t place) {
  for (const std::uint32_t number : UblkNote::all()) {
    UblkNote note(number);
    const bool fits = (note->place == place || note.past().volume == client().description().identity) &&
                      (note->read_only != 0) == client().read_only();
    if (!fits || !device_.find(number, note->token)) continue;
    if (!note.lock())
      throw client().failure(fmt::format("it is {} on this host already; use that", device_.path()));
    note_ = std::move(note);
    return;
  }
}

void UblkDisk::remove() {
  note_->remove();
  note_.reset();
  device_.remove();
}

bool UblkDisk::turn(bool /*stopping*/) {
  bool worked = false;
  if (phase_ >= Phase::leaving) hurry();
  for (std::optional<UblkDevice::Io> io; phase_ != Phase::leaving && (io = device_.take()); worked = true)
    submit(*io);
  worked |= client().turn();
  // The note must be up to date before the kernel hears that a write has ended.
  if (client().past() != note_->past() && !client().fenced()) note_->set_past(client().past());
  for (const Result& result : client().results()) {
    if (phase_ == Phase::leaving && result.fault.problem == Problem::timed_out) continue;
    if (result.fault) complain(device_.path(), explain(result.fault));
    device_.complete(result.context, result.fault ? -EIO : lengths_[result.context]);
  }
  device_.submit();
  if (size_ != client().description().size && phase_ == Phase::serving && !device_.is_changing())
    follow_size();
  return worked;
}

void UblkDisk::submit(const UblkDevice::Io& io) {
  constexpr std::uint32_t kSectorBytes = 512;
  const std::uint32_t flags = io.request.op_flags;
  Command command{.offset = io.request.start_sector * kSectorBytes,
                  .length = io.request.nr_sectors * kSectorBytes,
                  .context = io.slot};
  switch (ublksrv_get_op(&io.request)) {
    case UBLK_IO_OP_READ: command.verb = Verb::read; break;
    case UBLK_IO_OP_WRITE: command.verb = Verb::write; break;
    case UBLK_IO_OP_FLUSH: command = {.verb = Verb::flush, .context = io.slot}; break;
    case UBLK_IO_OP_DISCARD: command.verb = Verb::discard; break;
    case UBLK_IO_OP_WRITE_ZEROES:
      command.verb = Verb::write_zeroes;
      if ((flags & UBLK_IO_F_NOUNMAP) == 0) command.flags = Request::kUnmap;
      break;
    default: return device_.complete(io.slot, -EOPNOTSUPP);
  }
  if ((flags & UBLK_IO_F_FUA) != 0 && changes_data(command.verb)) command.flags |= Request::kDurable;
  const bool has_data = command.verb == Verb::read || command.verb == Verb::write;
  const std::span<std::byte> data = io.buffer.first(has_data ? command.length : 0);
  command.data = {&data, has_data ? 1U : 0U};
  lengths_.at(io.slot) = static_cast<int>(data.size());
  client().submit(command);
}

void UblkDisk::follow_size() {
  size_ = client().description().size;
  if (device_.resize(size_)) {
    (*note_)->size = size_;
  } else {
    log(fmt::format(
        "the volume has grown, but Linux before 6.16 cannot resize {}; unmount it, and restart this command",
        device_.path()));
  }
}

bool UblkDisk::has_ended(bool stopping) {
  if (!stopping || device_.is_changing()) return false;
  if (phase_ == Phase::serving) {
    // Opening the device may have to wait for its I/O.
    in_use_ = std::async(std::launch::async, stays_in_use, device_.path());
    phase_ = Phase::asking;
  }
  if (phase_ == Phase::asking && in_use_.wait_for(0s) == std::future_status::ready) {
    phase_ = in_use_.get() && !client().fenced() ? Phase::leaving : Phase::removing;
    if (phase_ == Phase::removing) {
      device_.stop();
      return false;
    }
    log(fmt::format("{} is in use, so it stays, and its I/O waits until this command runs again",
                    device_.path()));
  }
  if (phase_ == Phase::asking || client().open_commands() > 0) return false;
  if (phase_ == Phase::removing) {
    remove();
    phase_ = Phase::removed;
  }
  return true;
}

}  // namespace tagwire::volume
