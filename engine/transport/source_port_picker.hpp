// Chooses the source port of a session's or a handshake's packets, and with it their way through the network.
#pragma once

#include "engine/base/types.hpp"

namespace tagwire::transport {

// Routers choose among equal paths by a hash of the ports, so another port is another chance at a good path.
class SourcePortPicker {
 public:
  // With this many, four equal links each get one in 997 cases of 1,000.
  static constexpr std::uint8_t kSparePorts = 24;
  // How long a port may go unanswered. A peer is seldom off its core for longer, or away before its progress
  // thread starts.
  static constexpr Duration kPatience = std::chrono::milliseconds(50);

  // 0 for the endpoint's own port, and else that of a spare one. Every other change is back to its own,
  // which is the only one that a firewall may let through, and the only one that hears a `reject`.
  [[nodiscard]] std::uint8_t port() const { return port_; }
  [[nodiscard]] std::uint8_t changes() const { return changes_; }

  static std::uint8_t port_for_try(unsigned count) {
    return count % 2 == 0 ? 0 : static_cast<std::uint8_t>(1 + (count / 2 % kSparePorts));
  }
  void change() { use(port_for_try(++changes_)); }
  void use(std::uint8_t port) {
    port_ = port;
    if ((changes_ % 2 == 0) != (port == 0)) ++changes_;
    packets_ = lost_ = 0;
  }

  // True when the path has lost more than an eighth of a long run of packets.
  bool judge(std::size_t acked, std::size_t lost) {
    packets_ += static_cast<std::uint32_t>(acked + lost);
    lost_ += static_cast<std::uint32_t>(lost);
    if (packets_ < kRun) return false;
    const bool bad = lost_ > packets_ / 8;
    packets_ = lost_ = 0;
    return bad;
  }

 private:
  // Longer than a window, so that one overflow of a queue is not enough.
  static constexpr std::uint32_t kRun = 2048;

  std::uint32_t packets_ = 0;
  std::uint32_t lost_ = 0;
  std::uint8_t changes_ = 0;
  std::uint8_t port_ = 0;
};

}  // namespace tagwire::transport
