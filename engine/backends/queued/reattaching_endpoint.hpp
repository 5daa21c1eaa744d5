// An endpoint that is opened again when it has been lost with its daemon, and tells the program of both.
#pragma once

#include "engine/backends/queued/reattacher.hpp"

namespace tagwire::backends {

// It passes each call to the endpoint that it has on the present daemon.
class ReattachingEndpoint final : public EndpointBackend {
 public:
  // Throws `Error`.
  ReattachingEndpoint(Reattacher& reattacher, const std::shared_ptr<Holdings::Holding>& holding,
                      std::unique_ptr<QueueEndpoint> first);
  ~ReattachingEndpoint() override { reattacher_.remove(seat_); }

  Operation post(WorkRequest& request) override;
  Status query(const WorkRequest& question, Answer& answer) override;
  std::size_t poll(std::span<tw_completion> completions, std::optional<Duration> timeout) override;
  int descriptor() override;
  bool prepare_wait() override { return current_->prepare_wait(); }

 private:
  // Each daemon numbers operations and claimed messages from the start, so an id has the daemon's count in
  // its top bits. This adds them, or takes them off.
  [[nodiscard]] std::uint64_t stamp(std::uint64_t id) const { return id != 0 ? id ^ (epoch_ << 57) : 0; }
  std::optional<tw_status> take_news();
  void watch(int descriptor);

  Reattacher& reattacher_;
  Reattacher::Seat seat_;
  std::shared_ptr<Holdings::Holding> holding_;
  std::unique_ptr<QueueEndpoint> current_;
  pmd_glue::UniqueFd ready_;  // an epoll set, once the caller has asked for the descriptor
  std::uint64_t epoch_ = 0;
};

}  // namespace tagwire::backends
