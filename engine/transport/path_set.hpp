// The paths of one session, in both directions, and the choice of a path for each burst.
#pragma once

#include <boost/container/static_vector.hpp>

#include "engine/transport/path.hpp"

namespace tagwire::transport {

// What has come on one of the peer's paths.
struct Inflow {
  explicit Inflow(ReceivedPackets::Pool& ranges) : received(ranges) {}

  ReceivedPackets received;
  // Acknowledgements go back the way that their packets came, so that a dead link silences no other.
  std::uint8_t way_back = 0;
  bool owes_advice = false;  // these two go with the next acknowledgement
  std::optional<wire::Check> owed_echo;
};

// Each side has up to 8 paths of its own. The first is that of the handshake, and most sessions have no
// other.
//
// One live path is the *lead*, and carries all that its window lets through. The rest goes in whole bursts to
// the path with the most room. So a session that the network does not hold back stays on one path.
class PathSet {
 public:
  // What only a session with further paths or addresses has.
  struct More {
    explicit More(const PathSet& of) : owner(&of) {}

    const PathSet* owner;
    boost::container::static_vector<Path*, wire::kMaxPaths - 1> paths;  // by id, from 1
    std::array<Inflow*, wire::kMaxPaths - 1> inflows{};                 // likewise
    wire::Addresses addresses;                                          // the peer's
  };

  // For all the sessions of an endpoint.
  struct Store {
    explicit Store(std::size_t sessions)
        : ranges(ReceivedPackets::kSharedRanges + (sessions * ReceivedPackets::kOwnRanges)),
          paths(sessions * (wire::kMaxPaths - 1)),
          inflows(sessions * (wire::kMaxPaths - 1)),
          more(sessions) {}

    ReceivedPackets::Pool ranges;
    base::Pool<Path> paths;
    base::Pool<Inflow> inflows;
    base::Pool<More> more;
  };

  // What an operator is told of a path.
  enum class Health : std::uint8_t {
    unused,
    up,
    down,  // a rail that has stopped working, or one that has never worked on a link with no other
  };

  // Where the next burst goes, and what it may hold.
  struct Turn {
    Path* path = nullptr;    // null if its link is behind
    bool fills = true;       // with the user's frames
    bool has_room = true;    // for data, if the path's window has
    bool is_errand = false;  // data may be waiting for another path
  };

  template <class... Args>
  explicit PathSet(Store& store, Args&&... of_first)
      : store_(store), first_(0, std::forward<Args>(of_first)...), first_inflow_(store.ranges) {}
  PathSet(const PathSet&) = delete;
  PathSet& operator=(const PathSet&) = delete;
  ~PathSet();

  [[nodiscard]] bool several() const { return more_ != nullptr; }
  [[nodiscard]] Path& first() { return first_; }
  [[nodiscard]] const Path& first() const { return first_; }
  [[nodiscard]] Path& lead() const { return *lead_; }
  void set_lead(Path& path) { lead_ = &path; }
  // The next live path in turn becomes the lead.
  void pass_lead();

  // These are null if there is none.
  [[nodiscard]] Path* find(std::size_t id) {
    if (id == 0) return &first_;
    return several() && id <= more_->paths.size() ? more_->paths[id - 1] : nullptr;
  }
  [[nodiscard]] Inflow* inflow(std::size_t id) {
    if (id == 0) return &first_inflow_;
    return several() ? more_->inflows[id - 1] : nullptr;
  }
  [[nodiscard]] const wire::Addresses* peer_addresses() const {
    return several() ? &more_->addresses : nullptr;
  }

  // These are null if there is no room.
  More* more();
  Inflow* add_inflow(std::size_t id);
  template <class... Args>
  Path* add(Args&&... args) {
    if (more() == nullptr || more_->paths.size() == more_->paths.capacity()) return nullptr;
    Path* const path = store_.paths.create(more_->paths.size() + 1, std::forward<Args>(args)...);
    if (path != nullptr) more_->paths.push_back(path);
    return path;
  }

  template <class Visit>
  void for_each(Visit visit) {
    visit(first_);
    if (!several()) return;
    for (Path* path : more_->paths) visit(*path);
  }
  template <class Visit>
  void for_each(Visit visit) const {
    const_cast<PathSet*>(this)->for_each([&](const Path& path) { visit(path); });
  }
  template <class Visit>
  void for_each_inflow(Visit visit) {
    visit(first_inflow_);
    if (!several()) return;
    for (Inflow* inflow : more_->inflows) {
      if (inflow != nullptr) visit(*inflow);
    }
  }
  // The first path that passes the test, or null.
  template <class Test>
  [[nodiscard]] Path* find_if(Test test) {
    Path* found = nullptr;
    for_each([&](Path& path) { found = found == nullptr && test(std::as_const(path)) ? &path : found; });
    return found;
  }
  template <class Test>
  [[nodiscard]] bool any(Test test) const {
    return const_cast<PathSet*>(this)->find_if(test) != nullptr;
  }

  [[nodiscard]] Health health_of(const Path& path) const;
  [[nodiscard]] bool idle() const { return first_.sent.idle() && (!several() || others_are_idle()); }
  // Whether an acknowledgement on this path may let more data go.
  [[nodiscard]] bool waits_for(const Path& path) const { return path.held_back() || lacks_room_; }
  // Of the acknowledgements, and of each path but for its probes.
  [[nodiscard]] Time deadline() const;
  [[nodiscard]] bool timer_suffices(Time due, Time now) const {
    return !several() && due <= first_inflow_.received.ack_deadline() && first_.timer_suffices(due, now);
  }

  // The rest is for a session with several.

  [[nodiscard]] Path& way_back(const Inflow& inflow);
  // Whether that inflow's acknowledgement may go on this path.
  [[nodiscard]] bool leads_back(const Inflow& inflow, const Path& path, Bursts bursts);
  // Probes and checks go first, then acknowledgements that are due, and then data.
  Turn next_turn(Bursts bursts, bool searches_mtu, Time now, telemetry::Counter& stalls);
  // The rate of the other paths that are at work, in bytes per second.
  [[nodiscard]] double rate_beside(const Path& path) const;

 private:
  [[nodiscard]] bool others_are_idle() const;
  [[nodiscard]] bool has_room_on(const Path& path) const;
  Turn turn_for_data(Bursts bursts, Time now, telemetry::Counter& stalls);

  Store& store_;
  More* more_ = nullptr;
  Path* lead_ = &first_;
  bool lacks_room_ = false;
  Path first_;
  Inflow first_inflow_;
};

}  // namespace tagwire::transport
