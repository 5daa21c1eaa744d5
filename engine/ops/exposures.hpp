// The targets and regions that a program has opened to peers: who may use each, and how it completes.
#pragma once

#include "engine/ops/context.hpp"
#include "rma/target_table.hpp"

namespace tagwire::ops {

struct OfTarget;

// A target or a region.
struct Exposed : rma::Target, ChannelMember {
  Memory memory;
  List<Hook<OfTarget>, OfTarget> accesses;  // in the order they began
  std::uint32_t waiting_commits = 0;
  Level level{};
  bool reports = false;
  bool needs_data = true;  // a `finish` that comes before any other operation declines it
  tw_completion outcome;   // as far as it is known

  [[nodiscard]] bool standing() const { return state() == rma::TargetState::standing; }
  // Whether that operation gets a completion of its own.
  [[nodiscard]] bool notifies(const wire::Head& request) const {
    return standing() &&
           (request.has(wire::kHasImmediate) || (reports && request.type != wire::FrameType::commit));
  }
};

class Exposures {
 public:
  explicit Exposures(Context& context);

  // Makes a target or a region. Null with the reason in `refusal`. One for a peer that has restarted is made
  // all the same, and the caller must end it with that status.
  Exposed* open(const WorkRequest& request, Status& refusal);

  // Null with the reason in `refusal`, and nothing changed. `arguments` are a commit's ranges.
  Exposed* claim(Channel& channel, const wire::Head& request, ConstBytes arguments, wire::Code& refusal);
  // Ends one claim. True when that was the target's last.
  bool release(Exposed& target) { return table_of(target).release(target); }
  // It must have no access left.
  void complete(Exposed& target, Status status);

  [[nodiscard]] std::uint64_t slot_of(Exposed& target) const { return pool_.handle_of(target); }
  [[nodiscard]] std::size_t size() const { return pool_.size(); }
  [[nodiscard]] Exposed* find(std::uint64_t slot) const { return pool_.find(slot); }
  template <class Visit>
  void for_each(Visit visit) {
    pool_.for_each(visit);
  }

  void save(Handover& to);
  void restore(Handover& from);

  // For the waiters and the deadlines, which only targets have.
  [[nodiscard]] rma::TargetTable& targets() { return targets_; }
  [[nodiscard]] const rma::TargetTable& targets() const { return targets_; }
  [[nodiscard]] const rma::TargetTable& regions() const { return regions_; }

 private:
  rma::TargetTable& table_of(const Exposed& target) {
    return target.outcome.kind == TW_KIND_REGION ? regions_ : targets_;
  }

  Context& context_;
  // The tables' lists run through these records, so they are destroyed after them.
  base::Pool<Exposed> pool_;
  rma::TargetTable targets_;
  rma::TargetTable regions_;
};

inline rma::PeerId id_of(const Channel& channel) { return rma::PeerId{channel.serial}; }

}  // namespace tagwire::ops
