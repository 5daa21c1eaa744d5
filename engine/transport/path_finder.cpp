// Opens rails and lanes, checks them, and takes silent ones out of use.
#include "engine/transport/path_finder.hpp"

#include <cmath>

namespace tagwire::transport {
namespace {

using namespace std::chrono_literals;
using State = Path::State;

// A session is busy once this many acknowledgements have ended frames.
constexpr std::uint8_t kBusy = 16;
constexpr Duration kReviewPeriod = 20ms;
// A rail that carries nothing is checked this often. One that has never worked gets a quarter of the checks.
constexpr Duration kCheckPeriod = 200ms;
constexpr std::uint8_t kMissesToGiveUp = Path::Standing::kMissesToGiveUp;

// Each check that finds no lane makes the wait for the next a sixteenth longer.
constexpr Duration kShortestScouting = 1ms;
constexpr Duration kLongestScouting = 4s;
constexpr double kPacketsPerScout = 32;
// A lane then has to show again that it has a queue of its own, in up to that many checks.
constexpr Duration kLease = 2s;
constexpr std::uint8_t kChecksToRenew = 8;
// That leaves room for the rails of two links on each side, and one more.
constexpr std::size_t kLanesBesideRails = 3;

bool is_rail(const Path& path) { return !path.standing.lane; }

// A stamp is the time of its check, with the source port in the low byte.
constexpr std::uint64_t kPortBits = 0xff;

}  // namespace

PathFinder::PathFinder(SessionContext& context, const Remote& remote, PathSet& paths, bool agreed)
    : context_(context), remote_(remote), paths_(paths), next_review_(agreed ? context.now : kNever) {}

// The first path may die before the peer has announced them, so until then those of an earlier session stand
// in.
const wire::Addresses* PathFinder::peer_addresses() const {
  if (paths_.several() && paths_.peer_addresses()->version != 0) return paths_.peer_addresses();
  const AddressBook::Entry* const known = context_.addresses.find(remote_.peer->dial.remote);
  return known != nullptr && known->key_hash == remote_.key_hash ? &known->addresses : nullptr;
}

bool PathFinder::has_rails() const { return context_.config.links->count > 1 || peer_addresses() != nullptr; }

bool PathFinder::allows(const Ip& ip) const {
  return context_.config.credentials.allows(remote_.public_key, ip);
}

bool PathFinder::review() {
  if (reviews_ < kBusy) return ++reviews_, false;
  next_review_ = context_.now + kReviewPeriod;
  if (has_rails()) open_rails();
  paths_.for_each([this](Path& path) { is_rail(path) ? tend_rail(path) : tend_lane(path); });
  choose_lead();
  scout();
  return paths_.any([](const Path& path) { return path.standing.owes_check; });
}

// Where there is no room for every pair, links and addresses in the same place of their lists go first.
void PathFinder::open_rails() {
  const AddressPair& first = paths_.first().ends();
  const wire::Addresses* const announced = peer_addresses();
  const wire::Addresses peer = announced != nullptr ? *announced : wire::Addresses{.all = {first.remote.ip}};
  for (std::size_t shift = 0; shift < peer.all.size(); ++shift) {
    for (std::size_t index = 0; index < peer.all.size(); ++index) {
      const AddressPair ends{.remote = {peer.all[index], remote_.ends.remote.port},
                             .link = static_cast<std::uint8_t>((index + shift) % peer.all.size())};
      if (ends.remote.ip && (context_.config.links->towards(ends.remote.ip) & (1U << ends.link)) != 0 &&
          !paths_.any([&](const Path& path) { return is_rail(path) && path.runs_along(ends); }) &&
          allows(ends.remote.ip))
        open(ends, /*lane=*/false);
    }
  }
}

// With no id left, it takes that of an idle lane, or of a rail to an address that the peer does not announce.
Path* PathFinder::open(const AddressPair& ends, bool lane) {
  Path* path = paths_.add(ends, context_.datagram_for(remote_, ends), context_.config.max_window,
                          crypto::random_number(context_.config.entropy), context_.user, context_.now);
  if (path == nullptr && !lane && paths_.several()) {
    path = paths_.find_if([this](const Path& old) {
      return old.id() != 0 && !old.live() && old.sent.idle() &&
             (old.standing.lane || !paths_.peer_addresses()->has(old.ends().remote.ip));
    });
  }
  if (path != nullptr) aim(*path, ends, lane);
  return path;
}

void PathFinder::aim(Path& path, const AddressPair& ends, bool lane) const {
  path.move_to(ends, context_.datagram_for(remote_, ends));
  path.standing = {.state = State::untried,
                   .lane = lane,
                   .owes_check = true,
                   .token = crypto::random_number(context_.config.entropy)};
}

void PathFinder::tend_rail(Path& path) {
  Path::Standing& standing = path.standing;
  const Time now = context_.now;
  if (path.live()) {
    // Its data shows that it works.
    if (!path.sent.idle() || now < standing.answered_at + kCheckPeriod) return void(standing.misses = 0);
    if (now < standing.due) return;
    if (standing.misses >= kMissesToGiveUp) take_down(path, State::down);
  }
  if (now >= standing.due) standing.owes_check = allows(path.ends().remote.ip);
}

void PathFinder::tend_lane(Path& lane) {
  const auto sound_rail = [&](const Path& path) {
    return is_rail(path) && path.live() && path.runs_along(lane.ends());
  };
  Path* const rail = paths_.find_if(sound_rail);
  if (!lane.live() || rail == nullptr) return;
  if (rail->congestion.lossy() && !lane.congestion.lossy() && context_.now >= rail->standing.due) {
    rail->ports.use(unused_port(*rail));
    rail->start_afresh(context_.datagram_for(remote_, rail->ends()));
    rail->standing.due = context_.now + kLease;
    context_.stats.route_changes.add();
  }
  if (context_.now < lane.standing.due) return;
  take_down(lane, State::untried);
  if (!lane.congestion.lossy()) lane.standing.misses = 0;
  vain_scouts_ = 0;
  next_scouting_ = context_.now;
}

void PathFinder::scout() {
  const auto is_crowded = [](const Path& path) {
    return is_rail(path) && path.live() && path.congestion.crowded();
  };
  if (context_.now < next_scouting_) return void(next_review_ = std::min(next_review_, next_scouting_));
  // The rails take turns.
  const std::size_t start = last_port_ % wire::kMaxPaths;
  const Path* rail = paths_.find_if([&](const Path& path) { return path.id() >= start && is_crowded(path); });
  if (rail == nullptr) rail = paths_.find_if(is_crowded);
  if (rail == nullptr) return;

  const auto is_free = [](const Path& path) { return path.standing.lane && !path.live(); };
  Path* lane = paths_.find_if(
      [&](const Path& path) { return is_free(path) && path.standing.misses < kChecksToRenew; });
  if (lane == nullptr) {
    lane = paths_.find_if([&](const Path& path) { return is_free(path) && path.sent.idle(); });
    std::size_t lanes = 0;
    paths_.for_each([&](const Path& path) { lanes += path.standing.lane ? 1 : 0; });
    if (lane == nullptr && (lanes < kLanesBesideRails || !has_rails()))
      lane = open(rail->ends(), /*lane=*/true);
    if (lane == nullptr) return;
    if (!lane->runs_along(rail->ends()) || lane->ends().remote != rail->ends().remote)
      aim(*lane, rail->ends(), /*lane=*/true);
    lane->ports.use(unused_port(*rail));
    lane->standing.misses = kChecksToRenew;
  }
  lane->standing.owes_check = true;

  const Duration gap = std::chrono::duration_cast<Duration>(
      std::chrono::duration<double>(kPacketsPerScout * static_cast<double>(rail->mtu.datagram()) /
                                    std::max(rail->congestion.rate() + paths_.rate_beside(*rail), 1.0)));
  const Duration least = std::max({kShortestScouting, 2 * rail->round_trip.smoothed(), gap});
  next_scouting_ =
      context_.now + std::min(std::chrono::duration_cast<Duration>(least * std::pow(1.0625, vain_scouts_)),
                              kLongestScouting);
  next_review_ = std::min(next_review_, next_scouting_);
  vain_scouts_ = std::min<std::uint8_t>(vain_scouts_ + 1, 160);
}

std::uint8_t PathFinder::unused_port(const Path& along) {
  for (;;) {
    last_port_ = static_cast<std::uint8_t>((last_port_ % SourcePortPicker::kSparePorts) + 1);
    if (!paths_.any([&](const Path& path) {
          return path.runs_along(along.ends()) && path.ports.port() == last_port_;
        }))
      return last_port_;
  }
}

// A rail that is out of use tries the endpoint's own port first, and a spare one just after it.
std::uint8_t PathFinder::write_check(Path& path, std::byte* out) const {
  Path::Standing& standing = path.standing;
  const bool searches = is_rail(path) && !path.live();
  const std::uint8_t port = searches ? SourcePortPicker::port_for_try(standing.misses) : path.ports.port();
  if (standing.token == 0) standing.token = crypto::random_number(context_.config.entropy);
  const auto time = static_cast<std::uint64_t>(context_.now.time_since_epoch().count());
  wire::write_pair(out, wire::FrameType::check, 0, standing.token, (time & ~kPortBits) | port);
  standing.owes_check = false;
  // The count goes on through the spare ports without ever looking small.
  standing.misses = static_cast<std::uint8_t>(standing.misses == 255 ? 128 : standing.misses + 1);
  const bool hopeless = standing.state == State::untried && standing.misses > kMissesToGiveUp;
  const Duration wait = (searches && port == 0) || standing.misses < kMissesToGiveUp
                            ? kReviewPeriod
                            : kCheckPeriod * (hopeless ? 4 : 1);
  if (is_rail(path)) standing.due = context_.now + std::max(wait, paths_.lead().round_trip.bound());
  return port;
}

bool PathFinder::read_check(const AddressPair& from, std::uint8_t flags, Inflow& inflow, ConstBytes body) {
  const auto check = wire::read_check(body);
  // A host may answer ARP on one NIC for the address of another, and that is no second way to it.
  const bool is_first = &inflow == paths_.inflow(0);
  if (!check || (!is_first && context_.config.links->owner_of(from.local).value_or(from.link) != from.link &&
                 !paths_.first().runs_along(from)))
    return false;
  if (!allows(from.remote.ip)) {
    context_.instruments.refusals.note(from.remote.ip, Status::not_allowed);
    return false;
  }
  inflow.owed_echo = check;
  Path* back = is_first
                   ? &paths_.first()
                   : paths_.find_if([&](const Path& path) { return is_rail(path) && path.runs_along(from); });
  if ((flags & wire::kFromSparePort) == 0 && !is_first) {
    // A NAT may have given the peer another address than it knows of, or another port than before.
    if (back == nullptr) back = open(from, /*lane=*/false);
    if (back != nullptr && back->id() != 0 && back->ends().remote != from.remote) {
      const State state = back->standing.state;
      aim(*back, from, /*lane=*/false);
      if (state != State::untried) back->standing.state = State::down;
      choose_lead();
    }
  }
  inflow.way_back = back != nullptr ? back->id() : 0;
  if (back != nullptr && !back->live() && (flags & wire::kFromSparePort) == 0) {
    // The endpoints' own ports get through, so the echo and the next check use ours.
    back->ports.use(0);
    back->standing.misses &= 0xfe;
    back->standing.owes_check = true;
  }
  return true;
}

// Its check must have overtaken the others' data, by more than an acknowledgement may be late. A path that
// losses hold back has no queue to overtake, and one that carries little may have none.
bool PathFinder::has_own_queue(const Path& lane, Time checked_at) const {
  const Time overtaken = checked_at - ((context_.now - checked_at) / 16);
  const auto is_sibling = [&](const Path& path) {
    return path.live() && path.runs_along(lane.ends()) && !path.congestion.lossy();
  };
  double fastest = 0;
  paths_.for_each(
      [&](const Path& path) { fastest = std::max(fastest, is_sibling(path) ? path.congestion.rate() : 0); });
  return !paths_.any([&](const Path& path) {
    return is_sibling(path) && 4 * path.congestion.rate() >= fastest && !path.sent.still_carries(overtaken);
  });
}

bool PathFinder::read_echo(ConstBytes body) {
  const auto echo = wire::read_check(body);
  if (!echo || echo->token == 0) return false;
  Path* const path = paths_.find_if([&](const Path& each) { return each.standing.token == echo->token; });
  const Time now = context_.now;
  const Time checked_at(Duration(echo->stamp & ~kPortBits));
  const auto port = static_cast<std::uint8_t>(echo->stamp & kPortBits);
  if (path == nullptr || checked_at > now || checked_at < now - context_.config.peer_timeout ||
      port > SourcePortPicker::kSparePorts || !allows(path->ends().remote.ip))
    return false;

  Path::Standing& standing = path->standing;
  standing.answered_at = now;
  if (standing.lane && !path->live()) {
    if (port != path->ports.port() || !has_own_queue(*path, checked_at)) return false;
    if (standing.misses > kChecksToRenew) path->start_afresh(context_.datagram_for(remote_, path->ends()));
    standing.due = now + kLease;
    vain_scouts_ = 0;
  } else if (!path->live()) {
    path->ports.use(port);
  }
  path->round_trip.sample(now - checked_at);
  standing.misses = 0;
  standing.owes_check = false;
  if (path->live()) return false;
  standing.state = State::live;
  path->probes.reset();
  choose_lead();
  return true;
}

void PathFinder::check_beside(const Path& silent) {
  if (!agreed()) return;
  if (has_rails()) open_rails();
  paths_.for_each([&](Path& path) {
    // Only a check makes the peer follow a further rail to a new port.
    const bool may_have_moved = path.id() != 0 && path.probes.count() > 1;
    const bool has_probes = path.live() && (&path == &silent || !path.sent.idle());
    if ((has_probes && !may_have_moved) || !(is_rail(path) || path.live())) return;
    // A peer that is off its core must not add to a live path's misses.
    if (path.live()) path.standing.misses = 0;
    path.standing.owes_check = allows(path.ends().remote.ip);
  });
}

bool PathFinder::blame(Path& path) {
  const auto answered = [&](const Path& other) {
    return &other != &path && other.live() && other.standing.answered_at > path.probes.last_asked();
  };
  if (path.probes.count() == 0 || !paths_.any(answered)) return false;
  take_down(path, is_rail(path) ? State::down : State::untried);
  path.standing.owes_check = is_rail(path);
  path.probes.reset();
  return true;
}

void PathFinder::take_down(Path& path, State state) {
  if (path.live() && state == State::down) context_.stats.path_failures.add();
  path.standing.state = state;
  path.standing.misses = is_rail(path) ? 0 : kChecksToRenew;
  path.release();
  choose_lead();
}

// The lead stays, unless another path is plainly better.
void PathFinder::choose_lead() {
  const auto rank = [](const Path& path) {
    return std::tuple(path.live(), !path.congestion.lossy(), is_rail(path));
  };
  paths_.for_each([&](Path& path) {
    const Path& lead = paths_.lead();
    if (rank(path) > rank(lead) || (rank(path) == rank(lead) && path.healthy() &&
                                    2 * path.round_trip.smoothed() < lead.round_trip.least()))
      paths_.set_lead(path);
  });
}

std::byte* PathFinder::write_addresses(std::byte* out, std::uint64_t packet) {
  const pmd_glue::OwnLinks& links = *context_.config.links;
  wire::Addresses own{.version = telling_version_ = links.version};
  for (std::size_t index = 0; index < links.count; ++index)
    own.all[index] = links.all[index].for_peer(remote_.ends.remote.ip).ip().with_scope(0);
  telling_in_ = packet;
  return wire::write_addresses(out, own);
}

bool PathFinder::addresses_were_lost() const {
  if (!owes_addresses()) return false;
  const Path* const path = telling_in_ != kNoPacket ? paths_.find(wire::path_of(telling_in_)) : nullptr;
  return path == nullptr || !path->live() || path->sent.has_passed(telling_in_);
}

void PathFinder::read_addresses(ConstBytes body) {
  auto addresses = wire::read_addresses(body);
  PathSet::More* const more = addresses ? paths_.more() : nullptr;
  if (more == nullptr || addresses->version <= more->addresses.version) return;
  const Ip& first = remote_.ends.remote.ip;
  for (Ip& ip : addresses->all) {
    if (ip.is_v4() != first.is_v4() || ip.is_multicast() || ip.is_link_local() ||
        ip.is_loopback() != first.is_loopback())
      ip = {};
  }
  more->addresses = *addresses;
  context_.addresses.learn(remote_.peer->dial.remote, remote_.key_hash, *addresses);
}

}  // namespace tagwire::transport
