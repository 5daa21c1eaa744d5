// Starts nbdkit on a socket, and turns what its plug-in passes on into a volume's commands.
#include "apps/volume/client/nbd_disk.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "pmd_glue/os/unix_socket.hpp"

namespace tagwire::volume {

using pmd_glue::UniqueFd;

NbdSocket::NbdSocket(std::string path)
    : path_(std::move(path)), socket_(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path_.empty() || path_.size() >= sizeof address.sun_path)
    throw Error(Error::Kind::configuration,
                "NBD socket " + path_ + ": its path must have 1 to 107 bytes; choose another");
  path_.copy(address.sun_path, path_.size());
  pmd_glue::remove_dead_socket(path_);
  if (fchmod(socket_.get(), S_IRUSR | S_IWUSR) != 0 ||
      bind(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(socket_.get(), SOMAXCONN) != 0)
    throw Error(Error::Kind::system, fmt::format("NBD socket {}: cannot listen there ({}); give a path that "
                                                 "is not in use, in a folder that you can write",
                                                 path_, service::error_text()));
}

NbdSocket::~NbdSocket() { pmd_glue::remove_socket(path_); }

NbdDisk::Child::~Child() {
  if (id != 0 && kill(id, SIGKILL) == 0) waitpid(id, nullptr, 0);
}

bool NbdDisk::Child::runs() {
  if (id != 0 && waitpid(id, nullptr, WNOHANG) != 0) id = 0;
  return id != 0;
}

NbdDisk::NbdDisk(Node& node, const NbdSocket& socket, const std::filesystem::path& plugin, Client& client,
                 Log log)
    : FrontEnd(client, std::move(log)),
      memory_(memfd_create("tagwire-nbd", MFD_CLOEXEC | MFD_ALLOW_SEALING)) {
  void* const mapped =
      ftruncate(memory_.get(), sizeof(NbdSlots)) == 0 && fcntl(memory_.get(), F_ADD_SEALS, F_SEAL_SHRINK) == 0
          ? mmap(nullptr, sizeof(NbdSlots), PROT_READ | PROT_WRITE, MAP_SHARED, memory_.get(), 0)
          : MAP_FAILED;
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  shared_.reset(static_cast<NbdSlots*>(mapped), [](NbdSlots* slots) { munmap(slots, sizeof *slots); });
  for (NbdSlots::Slot& slot : shared_->slots) sem_init(&slot.done, /*pshared=*/1, 0);
  shared_->size = client.description().size;
  shared_->writable = !client.read_only();
  shared_->max_zeroing = kMaxZeroing;
  lent_ = node.share(std::as_writable_bytes(std::span(shared_->data)), memory_.get());

  spawn(socket, plugin);
  while (!shared_->ready && nbdkit_.runs()) std::this_thread::sleep_for(std::chrono::milliseconds(2));
  if (failed()) throw client.failure("nbdkit does not start; install the package nbdkit");
  if (!client.is_writer() && !client.take({})) throw client.failure(client.refusal());
}

// It gets a process group of its own, so that Ctrl-C reaches only this process.
void NbdDisk::spawn(const NbdSocket& socket, const std::filesystem::path& plugin) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  std::vector<UniqueFd> copies;
  for (const auto& [own, theirs] : {std::pair(socket.descriptor(), NbdSlots::kListener),
                                    {memory_.get(), NbdSlots::kMemory},
                                    {bell_.get(), NbdSlots::kBell}}) {
    const UniqueFd& copy = copies.emplace_back(fcntl(own, F_DUPFD_CLOEXEC, NbdSlots::kBell + 1));
    posix_spawn_file_actions_adddup2(&actions, copy.get(), theirs);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  std::array<std::string, 4> words{
      "sh", "-c",
      R"(command -v nbdkit >/dev/null && LISTEN_FDS=1 LISTEN_PID=$$ exec nbdkit --exit-with-parent --threads 32 "$0")",
      plugin};
  const std::array<char*, 5> arguments{words[0].data(), words[1].data(), words[2].data(), words[3].data()};
  posix_spawn(&nbdkit_.id, "/bin/sh", &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
}

bool NbdDisk::turn(bool stopping) {
  if (stopping || failed()) hurry();
  const std::uint64_t posted = !stopping && shared_->posted != 0 ? shared_->posted.exchange(0) : 0;
  for (std::uint64_t rest = posted; rest != 0; rest &= rest - 1) {
    const std::size_t index = std::countr_zero(rest);
    const Request& request = shared_->slots[index].request;
    const bool has_data = request.verb == Verb::read || request.verb == Verb::write;
    const std::span<std::byte> data = std::span(shared_->data[index]).first(has_data ? request.length : 0);
    client().submit(
        {request.verb, request.flags, request.offset, request.length, {&data, has_data ? 1U : 0U}, index});
  }
  const bool worked = client().turn();
  for (const Result& result : client().results()) {
    if (result.fault) complain("an NBD client", explain(result.fault));
    NbdSlots::Slot& slot = shared_->slots[result.context];
    slot.error = result.fault ? EIO : 0;
    sem_post(&slot.done);
  }
  if (shared_->size != client().description().size) shared_->size = client().description().size;
  return worked || posted != 0;
}

void NbdDisk::sleep(service::Waiter& waiter, bool stopping, int other) {
  pmd_glue::clear(bell_);
  if (nbdkit_.runs() && (stopping || shared_->posted == 0)) waiter.sleep(bell_.get(), other);
}

}  // namespace tagwire::volume
