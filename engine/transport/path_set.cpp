// Makes and frees a session's further paths, and schedules bursts over them.
#include "engine/transport/path_set.hpp"

namespace tagwire::transport {
namespace {

bool is_behind(const Path& path, Bursts bursts) { return bursts[path.ends().link] == nullptr; }

bool has_errand(const Path& path, bool searches_mtu) {
  return path.standing.owes_check || path.probes.owed != ProbeTimer::Owed::nothing ||
         (searches_mtu && path.live() && path.mtu.wants_probe());
}

// Operations would wait longer for their pieces on such a path than for room on the lead.
bool is_far_slower(const Path& path, const Path& lead) {
  return path.round_trip.least() > (4 * lead.round_trip.smoothed()) + std::chrono::milliseconds(1);
}

std::size_t room_of(const Path& path) { return path.congestion.window() - path.sent.in_flight(); }

}  // namespace

PathSet::~PathSet() {
  if (!several()) return;
  for (Path* path : more_->paths) store_.paths.destroy(*path);
  for (Inflow* inflow : more_->inflows) {
    if (inflow != nullptr) store_.inflows.destroy(*inflow);
  }
  store_.more.destroy(*more_);
}

PathSet::More* PathSet::more() { return several() ? more_ : more_ = store_.more.create(*this); }

[[gnu::cold, gnu::noinline]] Inflow* PathSet::add_inflow(std::size_t id) {
  return more() != nullptr ? more_->inflows[id - 1] = store_.inflows.create(store_.ranges) : nullptr;
}

void PathSet::pass_lead() {
  Path* next = find_if([this](const Path& path) { return path.live() && path.id() > lead_->id(); });
  if (next == nullptr) next = find_if([](const Path& path) { return path.live(); });
  if (next != nullptr) lead_ = next;
}

[[gnu::noinline]] bool PathSet::others_are_idle() const {
  return !any([](const Path& path) { return !path.sent.idle(); });
}

PathSet::Health PathSet::health_of(const Path& path) const {
  if (path.live()) return Health::up;
  const auto on_its_link = [&](const Path& other) {
    return other.live() && other.ends().link == path.ends().link;
  };
  const bool down = !path.standing.lane && path.standing.misses >= Path::Standing::kMissesToGiveUp &&
                    (path.standing.state == Path::State::down || !any(on_its_link));
  return down ? Health::down : Health::unused;
}

Time PathSet::deadline() const {
  Time first = kNever;
  for_each([&](const Path& path) { first = std::min(first, path.deadline()); });
  const_cast<PathSet*>(this)->for_each_inflow(
      [&](const Inflow& inflow) { first = std::min(first, inflow.received.ack_deadline()); });
  return first;
}

Path& PathSet::way_back(const Inflow& inflow) {
  Path& way = *find(inflow.way_back);
  if (way.live()) return way;
  Path* const beside = find_if([&](const Path& path) { return path.live() && path.runs_along(way.ends()); });
  return beside != nullptr ? *beside : way;
}

bool PathSet::leads_back(const Inflow& inflow, const Path& path, Bursts bursts) {
  const Path& way = way_back(inflow);
  return &way == &path || (path.healthy() && (path.runs_along(way.ends()) || is_behind(way, bursts)));
}

// The peer's ring or socket holds what is not on the way, and `max_window` is for all paths together.
bool PathSet::has_room_on(const Path& path) const {
  std::size_t in_flight = 0;
  std::size_t waiting = 0;
  for_each([&](const Path& each) {
    in_flight += each.sent.in_flight();
    waiting += each.congestion.in_hosts(each.sent.in_flight());
  });
  return in_flight == path.sent.in_flight() ||
         (in_flight < path.congestion.max_window() && waiting < lead_->congestion.room());
}

PathSet::Turn PathSet::turn_for_data(Bursts bursts, Time now, telemetry::Counter& stalls) {
  lacks_room_ = false;
  if (lead_->healthy() && !is_behind(*lead_, bursts) && lead_->try_window(now, stalls) && has_room_on(*lead_))
    return {lead_};

  Path* const healthy = lead_->healthy() ? lead_ : find_if([](const Path& path) { return path.healthy(); });
  Path& main = healthy != nullptr ? *healthy : *lead_;
  Path* best = nullptr;
  bool behind = is_behind(main, bursts);
  for_each([&](Path& path) {
    if (&path == &main ? !main.live() : !path.healthy() || is_far_slower(path, main)) return path.release();
    if (!path.try_window(now, stalls)) return;
    if (is_behind(path, bursts)) {
      behind = true;
    } else if (!has_room_on(path)) {
      lacks_room_ = true;
    } else if (best == nullptr || room_of(path) > room_of(*best)) {
      best = &path;
    }
  });
  if (best != nullptr) return {best};
  return {.path = behind ? nullptr : &main, .fills = main.live(), .has_room = false};
}

[[gnu::noinline]] PathSet::Turn PathSet::next_turn(Bursts bursts, bool searches_mtu, Time now,
                                                   telemetry::Counter& stalls) {
  const Turn data = turn_for_data(bursts, now, stalls);
  Path* urgent = nullptr;
  for_each([&](Path& path) {
    if (&path == data.path || !has_errand(path, searches_mtu)) return;
    // A lane's check is to overtake the others' data, so it waits until their windows are full.
    if (path.standing.lane && !path.live() && path.probes.owed == ProbeTimer::Owed::nothing && data.has_room)
      return;
    if (!is_behind(path, bursts)) {
      urgent = &path;
    } else if (any([&](const Path& other) { return !is_behind(other, bursts); })) {
      // They count as lost, so that a link which never catches up is found out.
      path.standing.owes_check = false;
      if (std::exchange(path.probes.owed, {}) != ProbeTimer::Owed::nothing) path.probes.on_probe_sent(now);
    }
  });
  for_each_inflow([&](const Inflow& inflow) {
    if (urgent != nullptr || !inflow.received.ack_is_due()) return;
    if (data.path != nullptr && leads_back(inflow, *data.path, bursts)) return;
    urgent = find_if(
        [&](const Path& path) { return !is_behind(path, bursts) && leads_back(inflow, path, bursts); });
  });
  if (urgent == nullptr) return data;
  // While a path is healthy, the copy that goes with a probe takes that one.
  const bool fills = urgent->live() && urgent->probes.owed != ProbeTimer::Owed::nothing &&
                     !any([](const Path& path) { return path.healthy(); });
  return {.path = urgent, .fills = fills, .has_room = false, .is_errand = true};
}

double PathSet::rate_beside(const Path& path) const {
  double rate = 0;
  for_each([&](const Path& other) {
    if (&other != &path && other.live() && (!other.sent.idle() || other.held_back()))
      rate += other.congestion.rate();
  });
  return rate;
}

}  // namespace tagwire::transport
