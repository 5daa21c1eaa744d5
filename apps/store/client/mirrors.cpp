// Finds out which version each server speaks, runs a batch on a group, and repeats it after a restart.
#include "apps/store/client/mirrors.hpp"

#include <algorithm>
#include <list>

namespace tagwire::store {
namespace {

// How often a batch starts, if restarts keep interrupting it.
constexpr int kMaxAttempts = 10;
constexpr std::chrono::seconds kGrace{2};

bool interrupted(const Mirror* mirror) { return mirror->channel.outcome().interrupted; }

// One attempt at a batch. A mirror fails unless it answers each put and removal, in order, and no more.
void attempt_batch(const Group& group, const Mirrors::Batch& batch) {
  struct Open {
    Mirror* mirror = nullptr;
    std::unique_ptr<Exchange> exchange;
    std::size_t answered = 0;
  };
  std::list<Open> open;
  for (Mirror* mirror : group) open.push_back({mirror, Exchange::start(mirror->channel, mirror->version)});
  std::vector<std::string> changed;
  batch.produce([&](const Record& record) {
    if ((record.verb == Verb::put || record.verb == Verb::remove) && !record.has(Record::kMore))
      changed.emplace_back(record.name);
    for (const Open& each : open) each.exchange->send(record);
    return !std::ranges::all_of(group, &Mirror::failed);
  });
  for (const Open& each : open) each.exchange->end_sending();

  // Returns whether that mirror is done.
  const auto take_turn = [&](Open& each) {
    Mirror& mirror = *each.mirror;
    const bool more = each.exchange->receive([&](const Record& record) {
      if (!changed.empty() && (each.answered == changed.size() || record.name != changed[each.answered++]))
        mirror.channel.fail_as_nonsense();
      if (!mirror.failed()) batch.consume(mirror, record);
    });
    if (!more && each.answered < changed.size()) mirror.channel.fail_as_nonsense();
    return !more;
  };
  // They take turns, so that all their disks work at once.
  while (!open.empty()) open.remove_if(take_turn);
}

}  // namespace

Mirrors::Mirrors(Node& node, const std::vector<Address>& servers, service::Clock::duration timeout,
                 bool only_reads)
    : client_(node, servers, timeout) {
  for (Channel& channel : client_.channels()) mirrors_.push_back({channel, mirrors_.size()});
  greet(working(), only_reads);
}

Group Mirrors::working() {
  Group group;
  for (Mirror& mirror : mirrors_) {
    if (!mirror.failed()) group.push_back(&mirror);
  }
  return group;
}

void Mirrors::greet(const Group& group, bool impatient) {
  const auto busy = [](const Mirror* mirror) { return mirror->channel.busy(); };
  const auto is_plain = [](const Mirror* mirror) {
    return mirror->channel.outcome().fault.problem == Problem::bad_request;
  };
  const auto answered = [&](const Mirror* mirror) {
    return !busy(mirror) && (!mirror->failed() || is_plain(mirror));
  };
  Group left = group;
  for (int attempt = 0; attempt < kMaxAttempts && !left.empty(); ++attempt) {
    for (Mirror* mirror : left) {
      mirror->channel.begin(kBatchVersion);
      mirror->channel.request(Verb::hello);
    }
    for (auto end = service::Clock::time_point::max(); std::ranges::any_of(left, busy); client_.turn()) {
      const auto now = service::Clock::now();
      if (impatient && std::ranges::any_of(group, answered)) end = std::min(end, now + kGrace);
      for (Mirror* mirror : left) {
        if (now > end && busy(mirror)) mirror->channel.give_up();
      }
    }
    std::erase_if(left, std::not_fn(interrupted));
  }
  for (Mirror* mirror : group) {
    mirror->version = is_plain(mirror) ? kPlainVersion : kBatchVersion;
    if (is_plain(mirror)) mirror->channel.begin(kPlainVersion);
  }
}

void Mirrors::run(Group group, const Batch& batch) {
  for (int attempt = 1;; ++attempt) {
    std::erase_if(group, [](const Mirror* mirror) { return mirror->failed(); });
    if (group.empty()) return;
    attempt_batch(group, batch);
    std::erase_if(group, std::not_fn(interrupted));
    if (group.empty() || attempt == kMaxAttempts || !batch.may_repeat()) return;
    greet(group, /*impatient=*/false);
  }
}

}  // namespace tagwire::store
