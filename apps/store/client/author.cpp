// Computes a put's checksum on the way, and withdraws a put whose source fails.
#include "apps/store/client/author.hpp"

namespace tagwire::store {

// A file may have changed between two attempts, and then the later replaces the earlier.
Record Author::last_record(Put& put, Facts facts) const {
  const Version version = version_of(std::move(facts));
  if (put.sent && put.sent->id != version.id) put.replaced.add_id_of(*put.sent);
  put.sent = version;
  return {Verb::put, put.flags, put.name, Record::About{version, put.replaced}};
}

bool Author::send(Sender& sender, const Group& group, Put& put, Facts facts, const Source& source) {
  checksum_.reset();
  for (bool last = false;;) {
    const std::optional<Piece> piece = source.read(*buffer_, last);
    if (!piece) break;
    checksum_.add(*piece);
    if (last && source.is_whole && !source.is_whole(checksum_.value())) break;
    if (last) {
      facts.size = checksum_.size();
      facts.checksum = checksum_.value();
      Record record = last_record(put, std::move(facts));
      record.piece = *piece;
      sender.send(record, group);
      return true;
    }
    const auto flags = static_cast<std::uint16_t>(put.flags | Record::kMore);
    if (!sender.send({.verb = Verb::put, .flags = flags, .name = put.name, .piece = *piece}, group)) break;
  }
  sender.send({.verb = Verb::put, .name = put.name, .fault = {Problem::withdrawn}}, group);
  return false;
}

void Author::send_without_bytes(Sender& sender, const Group& group, Put& put, Facts facts) const {
  Record record = last_record(put, std::move(facts));
  record.flags |= Record::kKeep;
  sender.send(record, group);
}

}  // namespace tagwire::store
