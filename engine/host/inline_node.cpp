#include "engine/host/inline_node.hpp"

#include <sys/eventfd.h>

#include "engine/host/credentials.hpp"
#include "rma/file_medium.hpp"

namespace tagwire::host {
namespace {

using Urge = core::Core::Urge;

// Bounds one turn, so that a long transfer leaves time for arrivals and completions.
constexpr std::size_t kPacketsPerTurn = pmd_glue::Link::kBurst;

constexpr int kLingerPolls = 64;

// How late a sleeping thread may be woken by a packet, as far as that is not taken for congestion.
constexpr Duration kWakeUp = std::chrono::microseconds(300);

static_assert(transport::Route::kSparePorts == pmd_glue::Link::kSparePorts);

template <class Call>
auto translating_errors(Call call) {
  try {
    return call();
  } catch (const pmd_glue::LinkError& error) {
    const bool configuration = error.kind == pmd_glue::LinkError::Kind::configuration;
    throw Error(configuration ? Error::Kind::configuration : Error::Kind::system, error.what());
  } catch (const std::bad_alloc&) {
    throw Error(Error::Kind::system, "out of memory or address space; lower max_operations and max_peers");
  }
}

std::string link_name(const NodeOptions& options) {
  const std::string name = options.link.empty() ? from_environment("TAGWIRE_LINK") : options.link;
  return name.empty() ? "udp" : name;
}

std::uint16_t port_of(const std::unique_ptr<InlineNode::Attachment>& attachment) { return attachment->port; }

}  // namespace

InlineNode::InlineNode(const NodeOptions& options)
    : link_name_(link_name(options)),
      credentials_(load_credentials(options)),
      link_(translating_errors([&] {
        return pmd_glue::Link::open(
            {link_name_, options.address, options.mtu, options.dscp, options.gateway, options.vlan});
      })),
      link_descriptor_(link_->descriptor()),
      backoff_(link_descriptor_ >= 0),
      stand_in_([this] { return turn_for_caller(); }, link_descriptor_) {}

NodeInfo InlineNode::info() const {
  return {.link = link_name_,
          .cipher = std::string(crypto::PacketKey::name_of(credentials_.security)),
          .ip = link_->ip(),
          .mtu = link_->mtu(),
          .public_key = credentials_.identity.public_key};
}

Counters InlineNode::counters() {
  const auto presence = enter();
  const pmd_glue::LinkCounters& frames = link_->counters();
  return {{"frames_sent", frames.sent},           {"frames_received", frames.received},
          {"frames_foreign", frames.foreign},     {"frames_fragmented", frames.fragmented},
          {"frames_malformed", frames.malformed}, {"frames_unsent", frames.unsent}};
}

InlineNode::Attachment& InlineNode::attach(const EndpointOptions& options) {
  const auto presence = enter();
  return *translating_errors([&] {
    const auto max_datagram = static_cast<std::uint32_t>(link_->mtu() - pmd_glue::kIpUdpOverhead);
    auto attachment = std::make_unique<Attachment>();
    attachment->core = std::make_unique<core::Core>(core::Setup{.options = options,
                                                                .credentials = credentials_,
                                                                .entropy = crypto::system_entropy,
                                                                .max_datagram = max_datagram,
                                                                .media = &media_},
                                                    now());
    attachment->serial = ++last_serial_;
    attachment->port = link_->bind(options.port);
    const auto place = std::ranges::lower_bound(attachments_, attachment->port, {}, port_of);
    return attachments_.insert(place, std::move(attachment))->get();
  });
}

rma::Medium& InlineNode::map_file(const std::string& path, std::uint64_t size) {
  std::shared_ptr<rma::Medium> medium;
  try {
    medium = rma::map_file(path, size);
  } catch (const std::runtime_error& error) {
    throw Error(Error::Kind::system, "file " + path + ": " + error.what());
  }
  const auto presence = enter();
  if (!flusher_) flusher_.emplace();
  media_.add(medium);
  return *medium;
}

void InlineNode::unmap(const rma::Medium& medium) {
  const auto presence = enter();
  media_.remove(medium);
}

bool InlineNode::exchange_flushes() {
  const bool any_done = flusher_->collect([this](const rma::FlushJob& job) {
    const auto owner = std::ranges::find(attachments_, job.owner, &Attachment::serial);
    if (owner != attachments_.end()) (*owner)->core->handle_flushed(job.ticket, job.succeeded);
  });
  for (const auto& each : attachments_) {
    while (each->core->wants_flush() && !flusher_->full()) {
      const ops::Flush flush = each->core->poll_flush();
      const auto* medium = media_.find(flush.range);
      flusher_->add({medium != nullptr ? *medium : nullptr, flush.range, each->serial, flush.ticket});
    }
  }
  flusher_->submit();
  return any_done;
}

void InlineNode::detach(Attachment& attachment) {
  const std::uint16_t port = attachment.port;
  link_->unbind(port);
  attachments_.erase(std::ranges::find(attachments_, port, port_of));
}

bool InlineNode::turn(bool linger) {
  // What the caller posted since the last turn goes first, and takes the waiting acknowledgements along.
  bool sent = false;
  if (++first_ >= attachments_.size()) first_ = 0;
  for (std::size_t count = attachments_.size(), index = first_; count > 0; --count, ++index) {
    Attachment& each = *attachments_[index < attachments_.size() ? index : index - attachments_.size()];
    if (!each.core->wants_to_transmit(Urge::can_wait)) continue;
    each.core->set_time(now());
    sent |= transmit(each, Urge::can_wait);
  }
  link_->flush();

  // On a link with a descriptor, each look is a system call.
  auto datagrams = link_->receive();
  for (int polls = linger && !sent && link_descriptor_ < 0 ? kLingerPolls : 0; polls > 0 && datagrams.empty();
       --polls) {
    datagrams = link_->receive();
  }
  const Time time = now();
  if (std::exchange(slept_on_link_, false)) drained_at_ = std::max(drained_at_, time - kWakeUp);
  for (const auto& each : attachments_) each->core->set_time(time, time - drained_at_);
  if (!link_->backlogged()) drained_at_ = time;
  deliver(datagrams);
  const bool flushed = flusher_ && exchange_flushes();

  for (const auto& each : attachments_) {
    each->core->run_timers();
    // A caller that gets completions is likely to post next, so acknowledgements wait for that.
    sent |= transmit(*each, each->core->has_completions() ? Urge::now : Urge::can_wait);
  }
  if (sent) link_->flush();
  const bool active = sent || flushed || !datagrams.empty();
  if (active) backoff_.reset();
  return active;
}

void InlineNode::deliver(std::span<pmd_glue::Datagram> datagrams) {
  for (const pmd_glue::Datagram& datagram : datagrams) {
    const auto found = std::ranges::lower_bound(attachments_, datagram.port, {}, port_of);
    if (found == attachments_.end() || (*found)->port != datagram.port) continue;
    (*found)->core->handle_packet({datagram.from.ip, datagram.from.port}, datagram.payload,
                                  datagram.congestion_mark);
  }
}

bool InlineNode::transmit(Attachment& attachment, Urge at_least) {
  std::size_t count = 0;
  for (; count < kPacketsPerTurn && attachment.core->wants_to_transmit(at_least); ++count) {
    const Bytes buffer = link_->reserve();
    const auto packet =
        buffer.empty() ? transport::Outgoing{} : attachment.core->poll_transmit(buffer, at_least);
    if (!packet) break;
    link_->commit(attachment.port, {packet.to.ip, packet.to.port}, packet.size, packet.source_port);
  }
  return count > 0;
}

void InlineNode::transmit_now(Attachment& attachment) {
  attachment.core->set_time(now());
  transmit(attachment, Urge::now);
  link_->flush();
  backoff_.reset();
}

void InlineNode::signal_completions() {
  for (const auto& each : attachments_) {
    if (!each->ready || each->signalled == each->core->has_completions()) continue;
    each->signalled = !each->signalled;
    eventfd_t ignored = 0;
    each->signalled ? eventfd_write(each->ready.get(), 1) : eventfd_read(each->ready.get(), &ignored);
  }
}

Duration InlineNode::pause(Time wake_by) {
  const Time time = now();
  for (const auto& each : attachments_) {
    wake_by = std::min(wake_by, each->core->next_deadline());
    // The link is behind, and no descriptor says when it has caught up.
    if (each->core->wants_to_transmit(Urge::can_wait))
      wake_by = std::min(wake_by, time + std::chrono::microseconds(100));
  }
  // Nor does one say when a flush is done.
  if (flusher_ && !flusher_->idle()) wake_by = std::min(wake_by, time + std::chrono::microseconds(50));
  const Duration pause = backoff_.next(time, wake_by);
  slept_on_link_ = pause > Backoff::kYield && link_descriptor_ >= 0;
  return pause;
}

Duration InlineNode::turn_for_caller() {
  const bool active = turn(/*linger=*/false);
  signal_completions();
  return active ? Backoff::kSpin : pause(kNever);
}

}  // namespace tagwire::host
