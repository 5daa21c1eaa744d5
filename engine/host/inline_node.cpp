#include "engine/host/inline_node.hpp"

#include "engine/host/key_file.hpp"

namespace tagwire::host {
namespace {

using Urge = core::Core::Urge;

// Bounds one turn, so that a long transfer leaves time for arrivals and completions.
constexpr std::size_t kPacketsPerTurn = pmd_glue::Link::kBurst;

constexpr int kLingerPolls = 64;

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
  if (!options.link.empty()) return options.link;
  const char* name = secure_getenv("TAGWIRE_LINK");
  if (name != nullptr && *name != '\0') return name;
  throw Error(Error::Kind::configuration,
              "no link was given; use --link or TAGWIRE_LINK, as in af_packet:eth1");
}

}  // namespace

InlineNode::InlineNode(const NodeOptions& options)
    : link_name_(link_name(options)),
      credentials_{load_cluster_key(options.key_file),
                   crypto::KeyPair::from(crypto::random_secret(crypto::system_entropy))} {
  crypto::Gcm::require_support();
  link_ =
      translating_errors([&] { return pmd_glue::Link::open({link_name_, options.address, options.mtu}); });
}

NodeInfo InlineNode::info() const {
  return {.link = link_name_,
          .cipher = std::string(crypto::PacketKey::kCipherName),
          .ip = link_->ip(),
          .mtu = link_->mtu(),
          .public_key = credentials_.identity.public_key};
}

Counters InlineNode::counters() const {
  Counters counters;
  link_->for_each_counter([&](const char* name, std::uint64_t value) { counters[name] = value; });
  return counters;
}

InlineNode::Bound InlineNode::attach(const EndpointOptions& options) {
  return translating_errors([&] {
    auto core = std::make_unique<core::Core>(
        core::Setup{options, credentials_, crypto::system_entropy,
                    static_cast<std::uint32_t>(link_->mtu() - pmd_glue::kIpUdpOverhead)},
        now());
    const Bound bound{link_->bind(options.port), core.get()};
    entries_.insert(std::ranges::lower_bound(entries_, bound.port, {}, &Entry::port),
                    {bound.port, std::move(core)});
    return bound;
  });
}

void InlineNode::detach(std::uint16_t port) {
  link_->unbind(port);
  std::erase_if(entries_, [port](const Entry& entry) { return entry.port == port; });
}

bool InlineNode::turn(bool linger) {
  // What the caller posted since the last turn goes first, and takes the waiting acknowledgements along.
  bool sent = false;
  if (++first_ >= entries_.size()) first_ = 0;
  for (std::size_t count = entries_.size(), index = first_; count > 0; --count, ++index) {
    const Entry& entry = entries_[index < entries_.size() ? index : index - entries_.size()];
    if (!entry.core->wants_to_transmit(Urge::can_wait)) continue;
    entry.core->set_time(now());
    sent |= transmit({entry.port, entry.core.get()}, Urge::can_wait);
  }
  link_->flush();

  auto datagrams = link_->receive();
  for (int polls = linger && !sent ? kLingerPolls : 0; polls > 0 && datagrams.empty(); --polls) {
    datagrams = link_->receive();
  }
  const Time time = now();
  for (const Entry& entry : entries_) entry.core->set_time(time);
  deliver(datagrams);

  for (const Entry& entry : entries_) {
    entry.core->run_timers();
    // A caller that gets completions is likely to post next, so acknowledgements wait for that.
    sent |=
        transmit({entry.port, entry.core.get()}, entry.core->has_completions() ? Urge::now : Urge::can_wait);
  }
  if (sent) link_->flush();
  return sent || !datagrams.empty();
}

void InlineNode::deliver(std::span<pmd_glue::Datagram> datagrams) {
  for (const pmd_glue::Datagram& datagram : datagrams) {
    const auto entry = std::ranges::lower_bound(entries_, datagram.port, {}, &Entry::port);
    if (entry == entries_.end() || entry->port != datagram.port) continue;
    entry->core->handle_packet({datagram.from.ip, datagram.from.port}, datagram.payload,
                               datagram.congestion_mark);
  }
}

bool InlineNode::transmit(Bound endpoint, Urge at_least) {
  std::size_t count = 0;
  for (; count < kPacketsPerTurn && endpoint.core->wants_to_transmit(at_least); ++count) {
    const Bytes buffer = link_->reserve();
    const auto packet =
        buffer.empty() ? transport::Outgoing{} : endpoint.core->poll_transmit(buffer, at_least);
    if (!packet) break;
    link_->commit(endpoint.port, {packet.to.ip, packet.to.port}, packet.size);
  }
  return count > 0;
}

void InlineNode::transmit_now(Bound endpoint) {
  endpoint.core->set_time(now());
  transmit(endpoint, Urge::now);
  link_->flush();
}

Time InlineNode::next_deadline() const {
  Time deadline = kNever;
  for (const Entry& entry : entries_) deadline = std::min(deadline, entry.core->next_deadline());
  return deadline;
}

}  // namespace tagwire::host
