// The pacer: it spaces a path's packets out in time.
#pragma once

#include "engine/transport/base_delay.hpp"

namespace tagwire::transport {

class Pacer {
 public:
  // Nanoseconds for each byte. With a `usual` of 0, only the window holds packets back.
  struct Pace {
    float usual = 0;
    float least = 0;
    // The window is so small that acknowledgements are too few to clock it. Each packet then waits for the
    // usual pace, and otherwise only one in a drain does.
    bool timed = false;
    // How far a sender that is late may catch up.
    std::chrono::duration<std::int32_t, std::micro> burst{250};
  };

  [[nodiscard]] const Pace& pace() const { return pace_; }
  [[nodiscard]] bool paces() const { return pace_.usual > 0; }
  void set(const Pace& pace, const BaseDelay& base);

  [[nodiscard]] Time next_send() const { return next_send_; }
  // How many bytes may go at once, beyond one packet. It is at most `window`.
  [[nodiscard]] std::size_t allowance(std::size_t window, const BaseDelay& base, Time now) const;
  // Call only if it `paces`.
  void on_sent(std::size_t bytes, const BaseDelay& base, Time now);

 private:
  Pace pace_;
  std::uint32_t last_bytes_ = 0;
  Time last_sent_;
  Time next_send_;
};

}  // namespace tagwire::transport
