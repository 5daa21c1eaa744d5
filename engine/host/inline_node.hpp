#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/core/core.hpp"
#include "engine/host/fast_clock.hpp"
#include "pmd_glue/link.hpp"

namespace tagwire::host {

// Inline mode: a link and the cores of its endpoints, turned by whichever of them the caller polls.
class InlineNode {
 public:
  explicit InlineNode(const NodeOptions& options);

  // For the bring-up tools, which measure the bare link.
  static pmd_glue::Link& link_of(const Node& node) { return *node.node_->link_; }

  [[nodiscard]] NodeInfo info() const;
  [[nodiscard]] Counters counters() const;
  [[nodiscard]] std::uint32_t ip() const { return link_->ip(); }

  struct Bound {
    std::uint16_t port = 0;
    core::Core* core = nullptr;
  };
  Bound attach(const EndpointOptions& options);
  void detach(std::uint16_t port);

  Time now() { return clock_.now(); }

  // One turn of every core. Returns whether a packet came or went. With `linger`, a turn that has nothing
  // to do keeps looking at the link for a microsecond or so, which is the quickest way to see a packet.
  bool turn(bool linger);
  // Sends what one core has queued.
  void transmit_now(Bound endpoint);
  [[nodiscard]] Time next_deadline() const;

 private:
  struct Entry {
    std::uint16_t port;
    std::unique_ptr<core::Core> core;
  };

  void deliver(std::span<pmd_glue::Datagram> datagrams);
  bool transmit(Bound endpoint, core::Core::Urge at_least);

  FastClock clock_;
  std::string link_name_;
  transport::Credentials credentials_;
  std::unique_ptr<pmd_glue::Link> link_;
  std::vector<Entry> entries_;  // by port
  std::size_t first_ = 0;       // to transmit, so that none is always last at a busy link
};

}  // namespace tagwire::host
