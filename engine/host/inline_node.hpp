#pragma once

#include <tagwire/tagwire.hpp>

#include "engine/core/core.hpp"
#include "engine/host/backoff.hpp"
#include "engine/host/fast_clock.hpp"
#include "engine/host/flush_worker.hpp"
#include "engine/host/stand_in.hpp"
#include "pmd_glue/link.hpp"

namespace tagwire::host {

// Inline mode: a link and the cores of its endpoints, turned by whichever of them the caller polls, or
// by the stand-in while it polls none.
class InlineNode {
 public:
  struct Attachment {
    std::unique_ptr<core::Core> core;
    std::uint16_t port = 0;
    std::uint64_t serial = 0;  // never reused, as a port is
    pmd_glue::UniqueFd ready;  // readable while there are completions, once the caller has asked for it
    bool signalled = false;
  };

  explicit InlineNode(const NodeOptions& options);
  static InlineNode& of(const Node& node) { return *node.node_; }

  [[nodiscard]] NodeInfo info() const;
  [[nodiscard]] Counters counters();
  [[nodiscard]] std::uint32_t ip() const { return link_->ip(); }
  [[nodiscard]] Security security() const { return credentials_.security; }
  [[nodiscard]] int link_descriptor() const { return link_descriptor_; }
  [[nodiscard]] StandIn& stand_in() { return stand_in_; }
  Attachment& attach(const EndpointOptions& options);
  rma::Medium& map_file(const std::string& path, std::uint64_t size);
  void unmap(const rma::Medium& medium);

  // All below needs this.
  StandIn::Presence enter() { return StandIn::Presence(stand_in_); }

  // For the bring-up tools, which measure the bare link.
  [[nodiscard]] pmd_glue::Link& link() { return *link_; }

  void detach(Attachment& attachment);
  Time now() { return clock_.now(); }

  // One turn of every core. Returns whether a packet came or went. With `linger`, a turn that has nothing
  // to do keeps looking at the link for a microsecond or so, which is the quickest way to see a packet.
  bool turn(bool linger);
  // Sends what one core has queued.
  void transmit_now(Attachment& attachment);
  // Brings the endpoints' descriptors up to date.
  void signal_completions();
  // How long to wait after a turn that found nothing.
  Duration pause(Time wake_by);

 private:
  void deliver(std::span<pmd_glue::Datagram> datagrams);
  bool transmit(Attachment& attachment, core::Core::Urge at_least);
  bool exchange_flushes();
  Duration turn_for_caller();

  FastClock clock_;
  std::string link_name_;
  transport::Credentials credentials_;
  std::unique_ptr<pmd_glue::Link> link_;
  int link_descriptor_;
  Backoff backoff_;
  Time drained_at_ = clock_.now();  // what arrives later may have waited since then
  bool slept_on_link_ = false;
  rma::Media media_;
  std::optional<FlushWorker> flusher_;  // from the first mapped file on
  std::uint64_t last_serial_ = 0;
  std::vector<std::unique_ptr<Attachment>> attachments_;  // by port
  std::size_t first_ = 0;  // to transmit, so that none is always last at a busy link
  StandIn stand_in_;       // last, so that its thread ends first
};

}  // namespace tagwire::host
