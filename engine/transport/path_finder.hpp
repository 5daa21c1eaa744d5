// Finds a session's further paths, and tells which of them work.
#pragma once

#include "engine/transport/session_context.hpp"

namespace tagwire::transport {

// A *rail* is a path from one of this node's links to one of the peer's addresses. A busy session has them
// all, and a light one opens them when its first path falls silent.
//
// A *lane* is a further source port on a rail, which routers may hash to another of several equal links. It
// is used only if its check overtakes the data on all the rail's other paths, which no packet can do that
// shares their queue. So a session behind one bottleneck stays on one path.
//
// A path carries data once a check with a random token has been echoed, so a peer cannot turn the traffic on
// a third host. There is no timer here. Acknowledged data drives the checks, so a quiet session sends none.
class PathFinder {
 public:
  PathFinder(SessionContext& context, const Remote& remote, PathSet& paths, bool agreed);

  [[nodiscard]] bool review_is_due() const { return context_.now >= next_review_; }
  // These two return whether there is something to send.
  bool review();
  bool read_echo(ConstBytes body);
  // False if the check is refused.
  bool read_check(const AddressPair& from, std::uint8_t flags, Inflow& inflow, ConstBytes body);
  // Returns the source port that it is to leave from.
  std::uint8_t write_check(Path& path, std::byte* out) const;

  // That path has had no answer in time, so the other rails are asked whether the peer is there.
  void check_beside(const Path& silent);
  // Takes a path whose probe has gone unanswered out of use, and returns true, if another has been answered
  // meanwhile. A peer that is off its core silences them all.
  bool blame(Path& path);

  // This node's addresses go with each ping until one of those has been acknowledged.
  [[nodiscard]] bool owes_addresses() const { return told_version_ != own_version(); }
  std::byte* write_addresses(std::byte* out, std::uint64_t packet);
  void on_ack(const wire::Ack& ack) {
    if (telling_in_ != kNoPacket && ack.covers(telling_in_)) [[unlikely]] {
      told_version_ = telling_version_;
      telling_in_ = kNoPacket;
    }
  }
  // Whether it takes another ping.
  [[nodiscard]] bool addresses_were_lost() const;
  void read_addresses(ConstBytes body);

 private:
  static constexpr std::uint64_t kNoPacket = ~std::uint64_t{0};

  [[nodiscard]] bool agreed() const { return next_review_ != kNever; }
  [[nodiscard]] std::uint32_t own_version() const { return agreed() ? context_.config.links->version : 0; }
  // Null if none are known.
  [[nodiscard]] const wire::Addresses* peer_addresses() const;
  [[nodiscard]] bool has_rails() const;
  [[nodiscard]] bool allows(const Ip& ip) const;
  void open_rails();
  Path* open(const AddressPair& ends, bool lane);
  void aim(Path& path, const AddressPair& ends, bool lane) const;
  void tend_rail(Path& path);
  void tend_lane(Path& lane);
  void scout();
  std::uint8_t unused_port(const Path& along);
  [[nodiscard]] bool has_own_queue(const Path& lane, Time checked_at) const;
  void take_down(Path& path, Path::State state);
  void choose_lead();

  SessionContext& context_;
  const Remote& remote_;
  PathSet& paths_;
  Time next_review_;
  Time next_scouting_;
  std::uint64_t telling_in_ = kNoPacket;
  std::uint32_t telling_version_ = 0;
  std::uint32_t told_version_ = 0;
  std::uint8_t reviews_ = 0;      // up to the number that makes a session busy
  std::uint8_t vain_scouts_ = 0;  // in a row
  std::uint8_t last_port_ = 0;
};

}  // namespace tagwire::transport
