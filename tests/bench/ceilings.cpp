// The most that a socket or a core can move with Tagwire's cipher, and no protocol. It prints bytes per
// second.
//
//   ceilings receive ADDRESS DATAGRAM   with   ceilings send ADDRESS DATAGRAM
//       UDP in runs of 64 KiB, with GSO and GRO.
//   ceilings serve ADDRESS SIZE   with   ceilings get ADDRESS SIZE DEPTH
//       Storage reads at MTU 1500: requests and their answers, on connected sockets. The path must lose
//       nothing.
//   ceilings core DATAGRAM
//       Two threads pass packet buffers by pointer, as a NIC's DMA would.
//
// The sender encrypts straight from user memory. The receiver decrypts, checks, and only then copies.
#define LINUX
#include <arpa/inet.h>
#include <netinet/udp.h>
#include <sched.h>

#include <array>
#include <atomic>
#include <chrono>
#include <cstring>
#include <iostream>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include <intel-ipsec-mb.h>

namespace {

constexpr std::size_t kWindow = 4 << 20;
constexpr std::size_t kRun = 65507;
constexpr std::size_t kHeader = 16;
constexpr std::size_t kTag = 16;
constexpr double kSeconds = 0.5;

class Stopwatch {
 public:
  [[nodiscard]] double seconds() const {
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
  }

 private:
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

// One side's cipher and user memory.
class Side {
 public:
  // `header` is the associated data of each packet.
  explicit Side(std::size_t header = kHeader) : header_(header) {
    init_mb_mgr_auto(manager_, nullptr);
    IMB_AES128_GCM_PRE(manager_, nonce_.data(), &key_);
  }

  [[nodiscard]] std::size_t overhead() const { return header_ + kTag; }

  void seal(std::uint8_t* packet, std::size_t size) {
    const std::size_t body = size - overhead();
    gcm_context_data context;
    IMB_AES128_GCM_ENC(manager_, &key_, &context, packet + header_, next(body), body, nonce_.data(), packet,
                       header_, packet + header_ + body, kTag);
  }

  // With no `clear`, it decrypts in place.
  void open(std::uint8_t* packet, std::size_t size, std::uint8_t* clear = nullptr) {
    const std::size_t body = size - overhead();
    if (clear == nullptr) clear = packet + header_;
    gcm_context_data context;
    std::array<std::uint8_t, kTag> tag{};
    IMB_AES128_GCM_DEC(manager_, &key_, &context, clear, packet + header_, body, nonce_.data(), packet,
                       header_, tag.data(), kTag);
    if (std::memcmp(tag.data(), packet + header_ + body, kTag) != 0) throw std::runtime_error("a wrong tag");
    std::memcpy(next(body), clear, body);
  }

  [[nodiscard]] std::size_t moved() const { return moved_; }
  [[nodiscard]] double rate(const Stopwatch& watch) const {
    return static_cast<double>(moved_) / watch.seconds();
  }

 private:
  std::uint8_t* next(std::size_t size) { return &user_[std::exchange(moved_, moved_ + size) % kWindow]; }

  alignas(64) gcm_key_data key_{};
  IMB_MGR* manager_ = alloc_mb_mgr(0);
  std::size_t header_;
  std::size_t moved_ = 0;
  std::array<std::uint8_t, 16> nonce_{};
  std::vector<std::uint8_t> user_ = std::vector<std::uint8_t>(kWindow + kRun, 1);
};

// A socket that moves runs of datagrams of one size.
class Socket {
 public:
  Socket(bool connects, const std::string& ip, std::size_t datagram) : datagram_(datagram) {
    const sockaddr_in address{AF_INET, htons(14801), {inet_addr(ip.c_str())}, {}};
    const auto set = [this](int level, int name, std::size_t value) {
      const auto option = static_cast<int>(value);
      return setsockopt(fd_, level, name, &option, sizeof option) == 0;
    };
    if (!set(IPPROTO_UDP, UDP_SEGMENT, datagram) || !set(IPPROTO_UDP, UDP_GRO, 1) ||
        !set(SOL_SOCKET, SO_RCVBUFFORCE, 16 << 20) ||
        (connects ? connect : bind)(fd_, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0)
      throw std::runtime_error("cannot open the socket");
    if (!connects) await_peer();
  }

  void send(Side& side, std::size_t bytes) {
    while (bytes > 0) {
      std::size_t used = 0;
      for (std::size_t part = 0; bytes > 0 && used + datagram_ <= kRun; bytes -= part) {
        part = std::min(bytes, datagram_ - side.overhead());
        side.seal(&run_.at(used), part + side.overhead());
        used += part + side.overhead();
      }
      ::send(fd_, run_.data(), used, 0);
    }
  }

  // Takes one run, if one is there.
  void receive(Side& side) {
    const auto got =
        static_cast<std::size_t>(std::max<ssize_t>(recv(fd_, run_.data(), run_.size(), MSG_DONTWAIT), 0));
    for (std::size_t at = 0; at < got; at += datagram_)
      side.open(&run_.at(at), std::min(datagram_, got - at));
  }

 private:
  void await_peer() {
    std::cout << "listening\n" << std::flush;
    sockaddr peer{};
    socklen_t size = sizeof peer;
    if (recvfrom(fd_, run_.data(), run_.size(), MSG_PEEK, &peer, &size) < 0 || connect(fd_, &peer, size) != 0)
      throw std::runtime_error("cannot connect to the peer");
  }

  alignas(4096) std::array<std::uint8_t, 1 << 16> run_{};
  std::size_t datagram_;
  int fd_ = socket(AF_INET, SOCK_DGRAM, 0);
};

void stream(bool sends, const std::string& ip, std::size_t datagram) {
  Side side;
  Socket socket(sends, ip, datagram);
  const Stopwatch watch;
  while (watch.seconds() < kSeconds + (sends ? 0.2 : 0))
    sends ? socket.send(side, kRun / datagram * (datagram - side.overhead())) : socket.receive(side);
  if (!sends) std::cout << side.rate(watch) << '\n';
}

// A packet of a read has a request's id and an offset as associated data too.
constexpr std::size_t kReadHeader = 32;
constexpr std::size_t kReadDatagram = 1472;
constexpr std::size_t kRequest = 32;

// It runs until it is killed.
[[noreturn]] void serve(const std::string& ip, std::size_t size) {
  Side requests(kReadHeader);
  Side data(kReadHeader);
  Socket socket(/*connects=*/false, ip, kReadDatagram);
  for (std::size_t answered = 0;; answered = requests.moved()) {
    socket.receive(requests);
    socket.send(data, (requests.moved() - answered) / kRequest * size);
  }
}

void get(const std::string& ip, std::size_t size, std::size_t depth) {
  Side requests(kReadHeader);
  Side data(kReadHeader);
  Socket socket(/*connects=*/true, ip, kReadDatagram);
  const Stopwatch watch;
  while (watch.seconds() < kSeconds) {
    const std::size_t free = depth - ((requests.moved() / kRequest) - (data.moved() / size));
    if (4 * free >= depth) socket.send(requests, free * kRequest);
    socket.receive(data);
  }
  std::cout << data.rate(watch) << '\n';
}

// To the first or the last CPU that the process may use.
void pin(const cpu_set_t& allowed, bool first) {
  cpu_set_t one;
  CPU_ZERO(&one);
  for (std::size_t index = 0; index < CPU_SETSIZE && CPU_COUNT(&one) == 0; ++index) {
    const std::size_t cpu = first ? index : CPU_SETSIZE - 1 - index;
    if (CPU_ISSET(cpu, &allowed)) CPU_SET(cpu, &one);
  }
  sched_setaffinity(0, sizeof one, &one);
}

void between_cores(std::size_t datagram) {
  constexpr std::size_t kSlots = 128;
  constexpr std::size_t kBurst = 8;
  // The body starts a cache line.
  constexpr std::size_t kLead = 64 - kHeader;
  using Slot = std::array<std::uint8_t, 9216 + 64>;
  alignas(64) static std::array<Slot, kSlots> ring;
  alignas(64) static std::atomic<std::size_t> sent;
  alignas(64) static std::atomic<std::size_t> taken;
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);

  Side receiver;
  Side sender;
  std::jthread other([&](const std::stop_token& stop) {
    alignas(64) Slot clear;
    pin(allowed, /*first=*/false);
    for (std::size_t count = 0; !stop.stop_requested(); taken = count) {
      for (const std::size_t end = std::min(sent.load(), count + kBurst); count < end; ++count)
        receiver.open(&ring[count % kSlots][kLead], datagram, clear.data());
    }
  });
  pin(allowed, /*first=*/true);
  const Stopwatch watch;
  for (std::size_t count = 0; watch.seconds() < kSeconds; sent = count) {
    if (count + kBurst > taken + kSlots) continue;
    for (const std::size_t end = count + kBurst; count < end; ++count)
      sender.seal(&ring[count % kSlots][kLead], datagram);
  }
  other.request_stop();
  other.join();
  std::cout << receiver.rate(watch) << '\n';
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (words.at(0) == "core") {
    between_cores(std::stoul(words.at(1)));
  } else if (words.at(0) == "serve") {
    serve(words.at(1), std::stoul(words.at(2)));
  } else if (words.at(0) == "get") {
    get(words.at(1), std::stoul(words.at(2)), std::stoul(words.at(3)));
  } else {
    stream(words.at(0) == "send", words.at(1), std::stoul(words.at(2)));
  }
} catch (const std::exception& error) {
  std::cerr << "ceilings: " << error.what() << '\n';
  return 1;
}
