// A progress bar for transfers.
#pragma once

#include <unistd.h>

#include "apps/tool/calls.hpp"

namespace tagwire::tool {

// It is one line on standard error, if that is a terminal, and is wiped at the end.
class ProgressBar {
 public:
  explicit ProgressBar(Clock::time_point start) : start_(start) {}
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;
  ~ProgressBar() {
    if (shown_) std::fputs("\r\x1b[K", stderr);
  }

  [[nodiscard]] bool on_terminal() const { return on_terminal_; }

  void show(std::uint64_t done, std::optional<std::uint64_t> total) {
    const auto now = Clock::now();
    if (!on_terminal_ || now < next_) return;
    next_ = now + 100ms;
    shown_ = true;
    const double megabytes = static_cast<double>(done) / 1e6;
    std::string bar;
    if (total.value_or(0) > 0) {
      const std::uint64_t percent = std::min<std::uint64_t>(100, done * 100 / *total);
      bar = fmt::format("[{:<25}] {:3}%  ", std::string(percent / 4, '#'), percent);
    }
    std::fputs(
        fmt::format("\r{}{:.0f} MB, {:.0f} MB/s\x1b[K", bar, megabytes, megabytes / seconds(now - start_))
            .c_str(),
        stderr);
  }

 private:
  bool on_terminal_ = isatty(STDERR_FILENO) == 1;
  bool shown_ = false;
  Clock::time_point start_;
  Clock::time_point next_;
};

}  // namespace tagwire::tool
