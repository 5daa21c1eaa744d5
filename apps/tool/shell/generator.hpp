// The shell's traffic generator, which keeps probes in flight to one peer.
#pragma once

#include <thread>

#include "apps/tool/diagnose/inspection.hpp"
#include "apps/tool/probes.hpp"
#include "pmd_glue/os/quiet_thread.hpp"

namespace tagwire::tool {

// It has a thread and an endpoint of its own.
class Generator {
 public:
  // Throws `Error` if the peer does not answer.
  Generator(Node& node, const Peer& peer, std::size_t size, std::size_t depth)
      : data_(node.allocate(size)), endpoint_(node.endpoint(kProbing)) {
    must_succeed({.status = probe(endpoint_, peer), .peer = peer});
    // Ctrl-C must reach the thread that reads the terminal.
    const pmd_glue::BlockedSignals blocked;
    thread_ = std::jthread([this, peer, depth](const std::stop_token& stop) { run(stop, peer, depth); });
  }

  Json stop() {
    thread_ = {};
    const Counters counters = endpoint_.counters();
    return {{"operations", operations_},
            {"bytes", operations_ * data_.bytes().size()},
            {"seconds", elapsed_},
            {"ops_per_s", static_cast<double>(operations_) / elapsed_},
            {"packets_sent", counters.at("packets_sent")},
            {"packets_resent", counters.at("packets_resent")},
            {"status", name(status_)}};
  }

 private:
  void run(const std::stop_token& stop, const Peer& peer, std::size_t depth) {
    const auto start = Clock::now();
    std::array<Completion, 64> batch;
    for (std::size_t open = 0; !stop.stop_requested() && status_ == Status::ok;) {
      for (; open < depth && post_probe(endpoint_, peer, data_.bytes());) ++open;
      for (const Completion& done : std::span(batch).first(endpoint_.wait(batch, 20ms))) {
        --open;
        status_ = outcome_of_probe(done);
        operations_ += status_ == Status::ok ? 1 : 0;
      }
    }
    elapsed_ = seconds(Clock::now() - start);
  }

  SharedBuffer data_;
  Endpoint endpoint_;
  std::uint64_t operations_ = 0;
  double elapsed_ = 0;
  Status status_ = Status::ok;
  std::jthread thread_;
};

}  // namespace tagwire::tool
