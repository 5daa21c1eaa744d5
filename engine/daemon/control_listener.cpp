// Creates the control socket, accepts connections, and checks each client's user and groups.
#include "engine/daemon/control_listener.hpp"

#include <fcntl.h>
#include <grp.h>
#include <sys/file.h>
#include <sys/stat.h>

#include <algorithm>
#include <charconv>
#include <filesystem>

#include <fmt/format.h>

#include "engine/ipc/control_messages.hpp"
#include "engine/ipc/control_socket.hpp"
#include "pmd_glue/os/unix_socket.hpp"

namespace tagwire::daemon {
namespace {

using pmd_glue::UniqueFd;

constexpr auto kNobody = static_cast<uid_t>(-1);

UniqueFd spare_descriptor() { return UniqueFd(::open("/", O_PATH | O_CLOEXEC)); }

std::vector<gid_t> groups_of(const ControlListener::Connection& connection) {
  socklen_t size = 0;
  getsockopt(connection.socket.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(connection.socket.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0)
    groups.clear();
  groups.push_back(connection.credentials.gid);
  return groups;
}

}  // namespace

gid_t ControlListener::find_group(const std::string& group) {
  if (const struct group* entry = getgrnam(group.c_str())) return entry->gr_gid;
  gid_t number = 0;
  const auto [end, error] = std::from_chars(group.data(), group.data() + group.size(), number);
  if (error == std::errc() && end == group.data() + group.size()) return number;
  throw Error(Error::Kind::configuration,
              fmt::format("there is no group '{}'; make it with `groupadd --system {}`", group, group));
}

ControlListener::ControlListener(std::string path, std::string group, Disposer disposer)
    : disposer_(std::move(disposer)), path_(std::move(path)), group_name_(std::move(group)) {
  ipc::socket_address(path_);
  if (!group_name_.empty()) group_ = find_group(group_name_);
  const std::string folder = std::filesystem::path(path_).parent_path();
  if (mkdir(folder.c_str(), 0755) == 0) chmod(folder.c_str(), 0755);
  // The file stays, since removing it could let two daemons each lock their own.
  lock_ = UniqueFd(::open((path_ + std::string(ipc::kLockSuffix)).c_str(),
                          O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600));
  if (!lock_) fail("write beside it");
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0)
    throw Error(
        Error::Kind::system,
        fmt::format("socket {}: another daemon has it; stop that one, or choose another path", path_));
  pmd_glue::remove_socket(path_);
  show_life();
}

void ControlListener::show_life() const { futimens(lock_.get(), nullptr); }

void ControlListener::fail(const std::string& step) const {
  throw Error(Error::Kind::system,
              fmt::format("socket {}: cannot {} ({}); choose a free path in a folder that you can write",
                          path_, step, std::generic_category().message(errno)));
}

void ControlListener::open() {
  const sockaddr_un address = ipc::socket_address(path_);
  UniqueFd fd(socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (bind(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) fail("make it");
  socket_ = std::move(fd);
  if (chmod(path_.c_str(), 0666) != 0 || listen(socket_.get(), SOMAXCONN) != 0) fail("open it");
  spare_ = spare_descriptor();
}

void ControlListener::close() {
  if (!socket_) return;
  pmd_glue::remove_socket(path_);
  disposer_.close(kNobody, std::move(socket_));
}

std::optional<ControlListener::Connection> ControlListener::accept() {
  if (!spare_) spare_ = spare_descriptor();
  Connection connection{.socket = pmd_glue::accept_unix(socket_)};
  if (!connection.socket && (errno == EMFILE || errno == ENFILE)) {
    spare_.reset();
    UniqueFd visitor = pmd_glue::accept_unix(socket_);
    ipc::send_message(visitor.get(),
                      ipc::write_refusal(
                          {Error::Kind::system, "it has no descriptor left; raise its limit on open files"}));
    if (visitor) disposer_.close(kNobody, std::move(visitor));
  }
  socklen_t size = sizeof connection.credentials;
  if (getsockopt(connection.socket.get(), SOL_SOCKET, SO_PEERCRED, &connection.credentials, &size) != 0)
    return std::nullopt;
  connection.owner = connection.credentials.uid == 0 || connection.credentials.uid == geteuid();
  return connection;
}

std::optional<std::string> ControlListener::refusal_for(const Connection& connection) const {
  if (connection.owner) return std::nullopt;
  if (!group_) {
    return fmt::format(
        "user {} may not attach, only root and the daemon's own; set `group` in its configuration",
        connection.credentials.uid);
  }
  if (std::ranges::count(groups_of(connection), *group_) > 0) return std::nullopt;
  return fmt::format("user {} is not in group {}; join it with `usermod -aG {} USER`, and log in again",
                     connection.credentials.uid, group_name_, group_name_);
}

}  // namespace tagwire::daemon
