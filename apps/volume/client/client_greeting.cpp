// How a volume's client meets its server: it checks the volume, and claims it or resumes.
#include <fmt/format.h>

#include "apps/volume/client/client.hpp"

namespace tagwire::volume {
namespace {

// A writer whose daemon restarts fails a probe at once. It has this long to come back.
constexpr std::chrono::seconds kSilence{2};

}  // namespace

void Client::claim(const Past& guest) {
  refusal_ = objection_to(guest);
  if (read_only() || fenced()) return;
  // What the server has now may differ.
  refusal_.clear();
  claim_ = guest;
  next_ticket_ = service::random_id();
  is(State::ready) && sent_.empty() ? greet(Verb::describe) : caller_.interrupt("");
}

void Client::greet(Verb verb) {
  state_ = State::greeting;
  // The guest's own last attachment is not probed, since the guest has left it.
  const std::uint64_t ticket = verb == Verb::attach     ? next_ticket_
                               : claim_ && !is_writer() ? claim_->writer
                                                        : past_.writer;
  Request request{.verb = verb, .ticket = ticket, .offset = answer_.generation};
  if (verb == Verb::describe && !read_only() && !is_writer() && (claim_ || description_.size == 0) &&
      options_.role != Role::usurper)
    request.flags = Request::kProbe;
  if (options_.role == Role::benchmark) request.flags |= Request::kPassing;
  send(take_slot(request, /*own=*/true));
}

void Client::on_description(Verb verb) {
  if (description_.size == 0) {
    if (answer_.size == 0 || answer_.block_size == 0)
      return caller_.interrupt(explain({Problem::bad_request}));
    description_ = answer_;
    past_.volume = answer_.identity;
  }
  if (const std::string objection = objection_to_resuming(); !objection.empty()) {
    caller_.interrupt(objection);
    return caller_.back_off();
  }
  writer_silent_since_ = answer_.writer_is == Description::Writer::silent
                             ? std::min(writer_silent_since_, now_)
                             : service::Clock::time_point::max();
  const bool granted = answer_.epoch != answer_.identity;
  if (granted && verb == Verb::attach) {
    // The flush that comes with an attachment may have failed.
    refusal_ = objection_to(*claim_);
    past_ = {answer_.identity, next_ticket_, answer_.author, answer_.progress};
    claim_.reset();
  }
  if (is_writer() && answer_.writer != past_.writer && answer_.writer != next_ticket_) {
    state_ = State::fenced;
    passed_on_ = resting_ && unflushed_->empty();
    claim_.reset();
    return log_(fmt::format("{} has taken the volume, and has fenced this one", other_writer()));
  }
  if (claim_) return verb == Verb::attach ? greet(Verb::describe) : decide_on_claim();
  // A claim that was given up may have been granted all the same.
  if (is_writer() && !granted) {
    past_.writer = answer_.writer;
    return greet(Verb::resume);
  }
  resume();
}

void Client::decide_on_claim() {
  refusal_ = objection_to(*claim_);
  if (refusal_.empty() && !is_writer() && answer_.writer != next_ticket_) {
    if (role() == Role::heir && answer_.writer_is == Description::Writer::answers)
      return caller_.interrupt(fmt::format("the guest still runs at {}", other_writer()));
    refusal_ = objection_to_taking();
    if (role() != Role::usurper && role() != Role::benchmark &&
        answer_.writer_is == Description::Writer::silent && answer_.writer != claim_->writer &&
        now_ - writer_silent_since_ < kSilence)
      return caller_.interrupt("");
  }
  if (refusal_.empty()) return greet(Verb::attach);
  claim_.reset();
  is_writer() ? greet(Verb::resume) : resume();
}

void Client::resume() {
  description_.epoch = answer_.epoch;
  description_.size = answer_.size;
  if (is_writer()) {
    to_replay_ = unflushed_->newest_parts();
    // This tells the server that nothing is missing any more.
    if (answer_.may_have_lost_writes != 0) flush_by_ = now_;
  }
  state_ = State::replaying;
}

std::string Client::objection_to(const Past& guest) const {
  if (guest.volume != 0 && guest.volume != description_.identity)
    return "the running guest had another volume; give the address of its own, or restart the guest";
  if (guest.writer == 0 && role() == Role::heir && answer_.may_have_lost_writes != 0 &&
      answer_.writer_is != Description::Writer::answers)
    return "the server and its last writer were both lost, so writes that the guest has not flushed may be "
           "gone; restart the guest, and leave out --incoming";
  if (guest.writer == 0) return "";
  if (answer_.may_have_lost_writes != 0 && answer_.writer == guest.writer)
    return "the server and the guest's last `tagwire volume attach` were both lost, so writes that the guest "
           "has not flushed may be gone; restart the guest";
  if (answer_.progress < guest.progress)
    return "it is an older copy of the running guest's volume; give the address of the newest, or restart "
           "the guest";
  if (answer_.may_have_lost_writes != 0 || (answer_.author != guest.writer && answer_.author != guest.author))
    return "it has changed since the running guest last had it; restart the guest";
  return "";
}

std::string Client::objection_to_resuming() const {
  if (answer_.identity != description_.identity && answer_.serial == description_.serial)
    return "something else has written the volume; restart the guest and this command";
  if (answer_.identity != description_.identity || answer_.size < description_.size ||
      answer_.block_size != description_.block_size || (answer_.read_only != 0 && unflushed_))
    return "the server has another volume now, or has made it read-only for this client; serve it as before";
  if (answer_.progress < past_.progress)
    return "the server has an older copy of the volume now; serve the newest, or restart the guest and this "
           "command";
  return "";
}

std::string Client::objection_to_taking() const {
  using Writer = Description::Writer;
  if (answer_.writer_is == Writer::none || options_.role == Role::usurper) return "";
  const bool silent = answer_.writer_is == Writer::silent;
  if (role() != Role::benchmark) {
    if (silent || (role() == Role::heir && answer_.writer_is == Writer::rests)) return "";
    return fmt::format("it is in use by {}; stop that, or add --force to take it", other_writer());
  }
  return fmt::format(
      "it is in use by {}; {}", other_writer(),
      !silent ? "stop that first" : "that is silent, so if it is dead, attach to the volume and stop that");
}

std::string Client::other_writer() const {
  return answer_.writer_address[0] != '\0' ? text_of(answer_.writer_address) : "another writer";
}

}  // namespace tagwire::volume
