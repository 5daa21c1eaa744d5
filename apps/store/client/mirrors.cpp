// Sends a batch to a group, checks the answers, and repeats it for those that have lost it.
#include "apps/store/client/mirrors.hpp"

namespace tagwire::store {
namespace {

// How often a batch starts, if restarts keep interrupting it.
constexpr int kMaxAttempts = 10;

}  // namespace

void Mirror::fail(const std::string& problem) {
  if (!failed()) problem_ = problem;
}

void Mirror::fail(Fault fault) {
  if (!failed()) lost_batch_ = fault.problem == Problem::forgotten;
  fail(explain(fault));
}

void Mirror::fail_as_nonsense() {
  fail("the server's answer does not add up; check that both run the same version");
}

void Mirror::recover() {
  if (std::exchange(lost_batch_, false)) problem_.clear();
}

Group working(Group group) {
  std::erase_if(group, std::mem_fn(&Mirror::failed));
  return group;
}

bool Sender::send(const Record& record, const Group& part) {
  for (Mirror* mirror : part) {
    const auto [found, is_new] = open_.try_emplace(mirror);
    Open& open = found->second;
    if (is_new) {
      mirror->begin_batch();
      open.out = RecordWriter(mirror->buffer());
    }
    if (record.is_change() && !record.has(Record::kMore)) open.changed.emplace_back(record.name);
    for (Piece rest = record.piece; !mirror->failed();) {
      if (!open.out.has_room()) {
        mirror->send(open.out.size(), /*last=*/false);
        open.out = RecordWriter(mirror->buffer());
      }
      const std::size_t room = open.out.room_for_data(record).size();
      if (rest.data.size() <= room) {
        Record last = record;
        last.piece = rest;
        open.out.add(last);
        break;
      }
      open.out.add({record.verb, static_cast<std::uint16_t>(record.flags | Record::kMore), record.name,
                    std::nullopt, Fault(), Piece{rest.hole, rest.data.first(room)}});
      rest = {0, rest.data.subspan(room)};
    }
  }
  return !std::ranges::all_of(part, &Mirror::failed);
}

// They take turns, so that all their disks work at once. A mirror fails unless it answers each change once.
void Sender::finish(const std::function<void(Mirror&, const Record&)>& consume) {
  std::erase_if(group_, [this](Mirror* mirror) { return !open_.contains(mirror); });
  for (Mirror* mirror : group_) mirror->send(open_[mirror].out.size(), /*last=*/true);
  const auto is_done = [&](Mirror* mirror) {
    Open& open = open_[mirror];
    const std::optional<Mirror::Chunk> chunk = mirror->receive();
    const auto take = [&](Record record) {
      if (record.is_change() == open.changed.empty() ||
          (record.is_change() && open.answered == open.changed.size()))
        mirror->fail_as_nonsense();
      if (mirror->failed()) return;
      if (record.is_change()) record.name = open.changed[open.answered++];
      consume(*mirror, record);
    };
    if (chunk && (!read_records(chunk->bytes, take) || (!chunk->more && open.answered < open.changed.size())))
      mirror->fail_as_nonsense();
    return mirror->failed() || !chunk->more;
  };
  while (!group_.empty()) std::erase_if(group_, is_done);
}

void run(Group group, const Job& job) {
  group = working(group);
  for (int attempt = 1; !group.empty(); ++attempt) {
    Sender sender(group);
    job.produce(sender);
    sender.finish(job.consume);
    std::erase_if(group, std::not_fn(&Mirror::lost_batch));
    if (group.empty() || attempt == kMaxAttempts || !job.may_repeat()) return;
    std::ranges::for_each(group, &Mirror::recover);
  }
}

std::vector<std::string> change_all(const Group& group, const std::vector<Record>& records,
                                    Observer& observer) {
  std::vector<std::string> failed;
  in_batches(records, &Record::weight, [&](std::span<const Record> part) {
    run(group, {[part](Sender& sender) {
                  for (const Record& record : part) sender.send(record);
                },
                [&](Mirror& mirror, const Record& answer) {
                  if (!answer.fault) return;
                  observer.error(answer.name, &mirror, explain(answer.fault));
                  failed.emplace_back(answer.name);
                }});
  });
  return failed;
}

}  // namespace tagwire::store
