// `memif:PATH`: DPDK over shared memory, between two processes. The first to open PATH listens on it.
//
// DPDK's driver unmaps the rings from its own thread when the control socket closes, with no lock against
// a burst, so the death of one process could crash the other. The driver therefore never holds the real
// socket. It talks to a private one, the polling thread relays the few control messages, and a hang-up is
// passed on only after polling has stopped. That also lets either side reconnect, which the driver can't.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/socket.h>

#include <filesystem>
#include <optional>
#include <system_error>
#include <thread>

#include <fmt/format.h>

#include "pmd_glue/dpdk/eth_port.hpp"
#include "pmd_glue/dpdk/port_driver.hpp"
#include "pmd_glue/os/unix_socket.hpp"

namespace tagwire::pmd_glue {
namespace {

using namespace std::chrono_literals;

// The memif message that ends the set-up. The server sends it.
constexpr std::uint16_t kConnected = 7;
// What a socket address has room for, with the prefix and suffixes below.
constexpr std::size_t kMaxName = 64;
constexpr std::uint32_t kServerIp = 0x7f000001;
constexpr std::uint32_t kClientIp = 0x7f000002;

class Memif final : public PortDriver {
 public:
  explicit Memif(const DriverOptions& options);
  ~Memif() override;

  Port& port() override { return *port_; }
  void tend(Time now) override;
  const char* watch() override { return nullptr; }

 private:
  enum class State : std::uint8_t {
    alone,
    joining,  // relaying the set-up
    joined,
    parting,  // waiting for the driver to let go of the rings
  };

  bool choose_role();
  void join();
  void pump(const UniqueFd& from, const UniqueFd& to);
  void part();
  void finish_parting();

  UniqueFd folder_;
  std::string path_;
  std::string driver_path_;
  UniqueFd listener_;  // of the server
  UniqueFd peer_;
  UniqueFd driver_;
  std::optional<EthPort> port_;
  State state_ = State::alone;
  Time next_look_;
};

Memif::Memif(const DriverOptions& options) : PortDriver(options) {
  has_neighbours = false;
  const std::filesystem::path path = "." / std::filesystem::path(options.argument);
  const std::string name = path.filename();
  if (name.empty() || name.size() > kMaxName || name.find_first_of(",=[]") != std::string::npos) {
    throw LinkError(
        LinkError::Kind::configuration, options.link,
        fmt::format("the socket's name is not usable; choose one of 1 to {} bytes, without , = [ ]",
                    kMaxName));
  }
  // By way of the folder's descriptor, the path is short and absolute, whatever the working directory.
  folder_ = UniqueFd(::open(path.parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  path_ = fmt::format("/proc/self/fd/{}/{}", folder_.get(), name);
  if (!folder_ || !choose_role()) {
    const std::string cause =
        errno == EADDRINUSE ? "a file is in the way" : std::generic_category().message(errno);
    throw LinkError(
        LinkError::Kind::system, options.link,
        "cannot make a socket there (" + cause + "); choose a free path in a folder that you can write");
  }
  flock(folder_.get(), LOCK_UN);
  const bool server = static_cast<bool>(listener_);
  addresses.add(options.ip ? options.ip : Ip::v4(server ? kServerIp : kClientIp));
  set_carrier(false);

  driver_path_ = server ? path_ + ".dpdk" : fmt::format("{}.{}", path_, gettid());
  remove_socket(driver_path_);
  // The client sizes the rings for both. A frame that is longer than its buffers is never sent, since
  // the peers agree on the smaller MTU.
  const std::size_t room = frame_room_for(mtu);
  port_.emplace(PortSpec{
      .link = options.link,
      .device = EthPort::unique_name("net_memif"),
      .arguments =
          fmt::format("role={},socket={},socket-abstract=no,bsize={},rsize={},mac=02:00:00:00:00:0{}",
                      server ? "server" : "client", driver_path_, room, room > 2048 ? 8 : 10, server ? 1 : 2),
      .cpus = options.cpus,
      .pool = {.frame_room = room},
      .queues = 1});
  server ? port_->open() : port_->set_up();
}

Memif::~Memif() {
  if (state_ == State::joining || state_ == State::joined) part();
  for (int tries = 0; state_ == State::parting && tries < 2000; ++tries) {
    finish_parting();
    if (state_ == State::parting) std::this_thread::sleep_for(500us);
  }
  port_.reset();
  if (listener_) remove_socket(path_);
}

bool Memif::choose_role() {
  // Two processes that start together take turns, by a lock on the folder.
  for (int tries = 0; flock(folder_.get(), LOCK_EX | LOCK_NB) != 0 && tries < 1000; ++tries) {
    std::this_thread::sleep_for(1ms);
  }
  peer_ = connect_unix(path_);
  if (peer_ || errno == EAGAIN) return true;
  if (errno != ECONNREFUSED && errno != ENOENT) return false;
  remove_socket(path_);
  listener_ = listen_unix(path_);
  return static_cast<bool>(listener_);
}

void Memif::tend(Time now) {
  if (now < next_look_) return;
  if (state_ == State::alone) join();
  if (state_ == State::joining) {
    pump(driver_, peer_);
    pump(peer_, driver_);
  } else if (state_ == State::joined) {
    // After the set-up, the only thing left to say is goodbye.
    std::uint16_t type = 0;
    if (relay(peer_, {}, type) != Relayed::nothing) part();
  }
  if (state_ == State::parting) finish_parting();
  next_look_ = now + (state_ == State::joined ? 10ms : (state_ == State::alone ? 1ms : 0ms));
}

void Memif::join() {
  if (!peer_) peer_ = listener_ ? accept_unix(listener_) : connect_unix(path_);
  if (!peer_) return;
  if (listener_) {
    driver_ = connect_unix(driver_path_);
  } else {
    const UniqueFd listener = listen_unix(driver_path_);
    if (listener && port_->start()) driver_ = accept_unix(listener);
    remove_socket(driver_path_);
  }
  if (driver_) {
    state_ = State::joining;
  } else {
    peer_.reset();
  }
}

void Memif::pump(const UniqueFd& from, const UniqueFd& to) {
  std::uint16_t type = 0;
  while (state_ == State::joining) {
    const Relayed relayed = relay(from, to, type);
    if (relayed == Relayed::nothing) return;
    if (relayed == Relayed::hang_up) return part();
    if (type == kConnected) {
      state_ = State::joined;
      set_carrier(true);
    }
  }
}

void Memif::part() {
  set_carrier(false);
  peer_.reset();
  shutdown(driver_.get(), SHUT_WR);
  state_ = State::parting;
}

// The driver closes its end when it has unmapped the rings.
void Memif::finish_parting() {
  std::uint16_t type = 0;
  if (relay(driver_, {}, type) != Relayed::hang_up) return;
  driver_.reset();
  if (!listener_) port_->stop();
  state_ = State::alone;
}

}  // namespace

std::unique_ptr<PortDriver> open_memif(const DriverOptions& options) {
  return std::make_unique<Memif>(options);
}

}  // namespace tagwire::pmd_glue
