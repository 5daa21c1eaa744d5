// Binds, enables and closes an endpoint, and polls its engine and dispatches the completions.
#include "apps/libfabric/rdm_endpoint.hpp"

#include <rdma/fi_collective.h>

#include "apps/libfabric/atomics.hpp"
#include "apps/libfabric/memory_region.hpp"
#include "apps/libfabric/notices.hpp"
#include "apps/libfabric/places.hpp"

namespace tagwire::fabric {
namespace {

// The engine holds an operation back to share a packet, until the next poll. A program that only injects may
// not poll for long, so the first few of a run go out at once, unless its last run was long too.
constexpr unsigned kShortRun = 4;
constexpr unsigned kLongestRun = 256;
// How long a call is told to try again after the daemon has crashed.
constexpr std::chrono::seconds kDaemonPatience{10};

}  // namespace

RdmEndpoint::RdmEndpoint(Domain& owner, const fi_info& info, void* context)
    : fid_ep{make_fid<RdmEndpoint>(FI_CLASS_EP, context),
             nullptr,
             nullptr,
             &message_table(),
             &rma_table(),
             &tagged_table(),
             &atomic_table(),
             nullptr},
      domain(owner),
      caps(complete_caps(info.caps)),
      transmit_flags(info.tx_attr != nullptr ? info.tx_attr->op_flags : 0),
      receive_flags(info.rx_attr != nullptr ? info.rx_attr->op_flags : 0),
      engine_(open_endpoint(
          owner.node(), SocketAddress::read(info.src_addr, info.src_addrlen).value_or(UdpAddress{}).port)) {
  static fi_ops_ep table{sizeof table,
                         Method<&RdmEndpoint::cancel>::call,
                         Method<&RdmEndpoint::get_option>::call,
                         Method<&RdmEndpoint::set_option>::call,
                         kUnsupported,
                         kUnsupported,
                         kUnsupported,
                         kUnsupported};
  static fi_ops_cm names{sizeof names,
                         Method<&RdmEndpoint::set_name>::call,
                         Method<&RdmEndpoint::get_name>::call,
                         kUnsupported,
                         kUnsupported,
                         kUnsupported,
                         kUnsupported,
                         kUnsupported,
                         kUnsupported,
                         kUnsupported};
  static fi_ops_collective collectives{sizeof collectives, kUnsupported, kUnsupported, kUnsupported,
                                       kUnsupported,       kUnsupported, kUnsupported, kUnsupported,
                                       kUnsupported,       kUnsupported, kUnsupported, kUnsupported};
  ops = &table;
  cm = &names;
  collective = &collectives;
  owner.endpoints.push_back(this);
}

RdmEndpoint::~RdmEndpoint() {
  const auto held = domain->lock();
  if (engine_) shut_down();
}

void RdmEndpoint::shut_down() {
  enabled_ = false;
  while (!observers.empty()) observers.back()->forget(*this);
  for (const auto& [key, region] : domain->regions) region->forget(*this);
  std::erase(domain->endpoints, this);
  // The program has nothing else to wait on for what it has injected, so that gets time to arrive.
  for (const Posting& posting : postings_.all) {
    if (posting.operation && posting.copy == nullptr && posting.flags != (FI_ATOMIC | FI_WRITE))
      engine_->cancel(posting.operation);
  }
  engine_->close();
  while (const std::size_t count = engine_->poll(batch_)) {
    for (const Completion& done : std::span(batch_).first(count)) tell_user(done, domain->node());
  }
  engine_.reset();
}

int RdmEndpoint::bind(struct fid* other, std::uint64_t flags) {
  const auto held = domain->lock();
  if (other->fclass == FI_CLASS_EQ) {
    events_.bind(object_of<EventQueue>(other));
    return 0;
  }
  if (enabled_) return -FI_EOPBADSTATE;
  if (other->fclass != FI_CLASS_AV) return reporter.bind(*domain, other, flags);
  if (addresses_ || object_of<AddressVector>(other).domain.get() != domain.get()) return -FI_EINVAL;
  addresses_.bind(object_of<AddressVector>(other));
  return 0;
}

int RdmEndpoint::enable() {
  if (enabled_) return 0;
  if (!engine_) return -FI_EOPBADSTATE;
  if (!addresses_) return -FI_ENOAV;
  if (!reporter.covers(caps)) return -FI_ENOCQ;
  if ((caps & FI_SOURCE) != 0) reporter.sources = addresses_.get();
  for (Observer* observer : reporter.observers()) observer->watch(*this);
  for (const auto& [key, region] : domain->regions) {
    if (const int error = region->open_on(*this); error != 0) return error;
  }
  enabled_ = true;
  return 0;
}

int RdmEndpoint::change_flags(int command, std::uint64_t& flags) {
  const std::uint64_t side = flags & (FI_TRANSMIT | FI_RECV);
  if (side != FI_TRANSMIT && side != FI_RECV) return -FI_EINVAL;
  std::uint64_t& own = side == FI_TRANSMIT ? transmit_flags : receive_flags;
  if (command == FI_GETOPSFLAG) {
    flags = own;
  } else if ((flags & ~(side | (side == FI_TRANSMIT ? kTransmitFlags : kReceiveFlags))) != 0) {
    return -FI_EBADFLAGS;
  } else {
    own = flags & ~side;
  }
  return 0;
}

int RdmEndpoint::control(int command, void* argument) {
  const auto held = domain->lock();
  if (command == FI_GETOPSFLAG || command == FI_SETOPSFLAG)
    return change_flags(command, *static_cast<std::uint64_t*>(argument));
  return command == FI_ENABLE ? enable() : -FI_ENOSYS;
}

int RdmEndpoint::open_ops(const char* name, std::uint64_t /*flags*/, void** out, void* /*context*/) {
  if (std::string_view(name) != FI_TAGWIRE_OPS) return -FI_ENOSYS;
  *out = &target_table();
  return 0;
}

int RdmEndpoint::get_option(int level, int name, void* value, std::size_t* size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  const auto held = domain->lock();
  return copy_out(&min_free, sizeof min_free, value, *size);
}

int RdmEndpoint::set_option(int level, int name, const void* value, std::size_t size) {
  if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
  if (size != sizeof min_free) return -FI_EINVAL;
  const auto held = domain->lock();
  std::memcpy(&min_free, value, size);
  return 0;
}

int RdmEndpoint::set_name(void* address, std::size_t size) {
  const auto held = domain->lock();
  const auto wanted = SocketAddress::read(address, size);
  if (enabled_ || !engine_) return -FI_EOPBADSTATE;
  if (!wanted || (wanted->ip && wanted->ip != from_address(engine_->address()).ip)) return -FI_EADDRNOTAVAIL;
  if (wanted->port != engine_->address().port) engine_ = open_endpoint(domain->node(), wanted->port);
  return 0;
}

int RdmEndpoint::get_name(void* address, std::size_t* size) {
  const auto held = domain->lock();
  if (!engine_) return -FI_EOPBADSTATE;
  const auto own = SocketAddress::of(from_address(engine_->address()));
  return copy_out(&own, own.size(), address, *size);
}

ssize_t RdmEndpoint::cancel(void* context) {
  const auto held = domain->lock();
  for (const Posting& posting : postings_.all) {
    if (!posting.operation || posting.context != context || context == nullptr || posting.dropped) continue;
    engine_->cancel(posting.operation);
    progress();
    break;
  }
  return 0;
}

std::optional<ConstBuffers> RdmEndpoint::copy_for(Posting& posting, const Segments<const std::byte>& data) {
  if (data.size > kInjectSize) return std::nullopt;
  std::byte* out = room_for(posting).data();
  for (const auto segment : data.list()) out = std::ranges::copy(segment, out).out;
  return std::span(*posting.copy).first(data.size);
}

void RdmEndpoint::end(Posting& posting) {
  if (posting.copy != nullptr) copies_.give_back(*posting.copy);
  posting.operation = {};
  postings_.give_back(posting);
}

ssize_t RdmEndpoint::refuse(Posting& posting, Status status) {
  end(posting);
  if (status == Status::daemon_lost) {
    const auto now = std::chrono::steady_clock::now();
    if (!daemon_due_) daemon_due_ = now + kDaemonPatience;
    progress();
    return !daemon_due_ || now < *daemon_due_ ? -FI_EAGAIN : -errno_of(status);
  }
  if (status == Status::try_again) progress();
  return -errno_of(status);
}

ssize_t RdmEndpoint::conclude_transmit(Posting& posting, const Operation& operation,
                                       std::uint64_t call_flags) {
  const bool awaited = posting.reports;
  if (const ssize_t error = conclude(posting, operation); error != 0) return error;
  if (++unpolled_ == kLongestRun) {
    progress();
  } else if (!awaited && unpolled_ <= kShortRun && earlier_unpolled_ <= kShortRun &&
             (call_flags & FI_MORE) == 0) {
    engine_->flush();
  }
  return 0;
}

Status RdmEndpoint::prepare_fenced(Posting& posting, const Peer& peer, std::uint64_t call_flags) {
  if ((call_flags & (FI_MATCH_COMPLETE | FI_COMMIT_COMPLETE)) == 0) return Status::ok;
  if ((caps & FI_FENCE) == 0 ||
      ((call_flags & FI_MATCH_COMPLETE) != 0 && sent_unmatched.contains(peer.address())))
    return Status::not_supported;
  if ((call_flags & FI_COMMIT_COMPLETE) == 0) return Status::ok;
  const Status status =
      (caps & FI_RMA_PMEM) != 0 ? uncommitted_.commit(*engine_, peer.address()) : Status::not_supported;
  posting.vouches_below = uncommitted_.next_number();
  return status;
}

void RdmEndpoint::note_uncommitted(const Peer& peer, Key key, Range range) {
  if ((caps & FI_FENCE) == 0 || (caps & FI_RMA_PMEM) == 0) return;
  uncommitted_.add(peer.address(), key, range);
  // Those that find no room now stay for the next time.
  if (uncommitted_.full()) static_cast<void>(uncommitted_.commit(*engine_, std::nullopt));
}

void RdmEndpoint::progress() {
  if (unpolled_ > 0) earlier_unpolled_ = std::exchange(unpolled_, 0);
  if (reporter.full()) return;
  for (Completion& done : std::span(batch_).first(engine_->poll(batch_))) dispatch(done);
}

// An injected message has no context, and Open MPI crashes on an error entry without one. So the receives
// that wait for that peer fail in its place. False if there is none.
bool RdmEndpoint::fail_receives_from(const Completion& done) {
  bool told = false;
  for (Posting& posting : postings_.all) {
    if (!posting.operation || posting.source != done.peer.address()) continue;
    if (posting.failure == Status::ok && !engine_->cancel(posting.operation)) continue;
    posting.failure = done.status;
    told = true;
  }
  return told;
}

void RdmEndpoint::on_daemon(Status news) {
  if (news != Status::ok) {
    loss_untold_ = !std::exchange(receive_failed_, false);
    return;
  }
  daemon_due_.reset();
  for (const auto& [key, region] : domain->regions) {
    if (enabled_) region->open_on(*this);
  }
}

void RdmEndpoint::dispatch(Completion& done) {
  if (done.kind == Kind::daemon) return on_daemon(done.status);
  if (done.kind == Kind::commit) return uncommitted_.on_committed(done);
  Posting& posting = Posting::of(done);
  if (done.status != Status::ok) {
    tell_user(done, domain->node());
    receive_failed_ |= done.status == Status::daemon_lost && (posting.flags & FI_RECV) != 0;
    if (posting.failure != Status::ok) done.status = posting.failure;
    posting.dropped |= posting.injected && done.status != Status::declined && fail_receives_from(done);
  }
  if (posting.vouches_below != 0) {
    const Status earlier = uncommitted_.take_verdict(done.peer.address(), posting.vouches_below);
    if (done.status == Status::ok) done.status = earlier;
  }
  switch (done.kind) {
    case Kind::receive:
      reporter.report_receive(posting, done);
      if (posting.min_free > 0) return;
      break;
    case Kind::release: reporter.report_release(posting, done); break;
    case Kind::target: reporter.report_target(posting, done); break;
    case Kind::access: return reporter.report_access(posting, done);
    case Kind::region:
      if (done.status == Status::ok) reporter.report_access(posting, done);
      if (posting.region != nullptr) posting.region->forget(*this);
      break;
    case Kind::atomic:
      if (posting.copy != nullptr && done.status == Status::ok) scatter_results(*posting.copy, posting.size);
      [[fallthrough]];
    default: reporter.report_transmit(posting, done);
  }
  end(posting);
}

}  // namespace tagwire::fabric
