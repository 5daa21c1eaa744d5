// What offers a volume to its user: to QEMU, to this host's kernel, or to NBD clients.
#pragma once

#include "apps/volume/client/client.hpp"

namespace tagwire::volume {

class FrontEnd {
 public:
  // The most that one command discards or zeroes.
  static constexpr std::uint32_t kMaxZeroing = 256 << 20;

  FrontEnd(Client& client, Log log) : client_(client), log_(std::move(log)) {}
  virtual ~FrontEnd() = default;

  // Does what can be done without waiting, the client's turn too, and returns whether there was anything.
  virtual bool turn(bool stopping) = 0;
  // Once it has, no command is open.
  [[nodiscard]] virtual bool has_ended(bool stopping) = 0;
  // Sleeps until it has work, or until `other` is readable.
  virtual void sleep(service::Waiter& waiter, bool stopping, int other) = 0;

 protected:
  // A user must not be able to fill the log, so this says at most one line a second.
  void complain(std::string_view user, std::string_view reason) {
    ++errors_;
    if (const auto now = service::Clock::now(); now >= next_complaint_) {
      next_complaint_ = now + std::chrono::seconds(1);
      log_(fmt::format("I/O error {} for {}: {}", errors_, user, reason));
    }
  }
  // A server that is away must not hold up a stop. Call this in each turn of one, and after a second the open
  // commands time out.
  void hurry() {
    const auto now = service::Clock::now();
    if (!hurry_at_) hurry_at_ = now + std::chrono::seconds(1);
    if (now >= *hurry_at_) client_.time_out_now();
  }
  void end_hurry() { hurry_at_.reset(); }

  [[nodiscard]] Client& client() const { return client_; }
  void log(const std::string& line) const { log_(line); }

 private:
  Client& client_;
  Log log_;
  std::uint64_t errors_ = 0;
  service::Clock::time_point next_complaint_;
  std::optional<service::Clock::time_point> hurry_at_;
};

}  // namespace tagwire::volume
