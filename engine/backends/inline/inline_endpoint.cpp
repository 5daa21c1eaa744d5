// Posts, polls and waits by calling the engine directly, while the progress thread is kept out.
#include "engine/backends/inline/inline_endpoint.hpp"

#include "engine/base/address_table.hpp"
#include "engine/runtime/links.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::backends {

// Keeps the progress thread out, and the endpoint awake, for the length of a call.
struct InlineEndpoint::Entry {
  explicit Entry(InlineEndpoint& endpoint) : guard(&endpoint.node_.progress_thread()) {
    endpoint.shard_.wake(endpoint.attachment_);
  }
  ProgressThread::CallGuard guard;
};

InlineEndpoint::InlineEndpoint(InlineNode& node, runtime::Attachment attachment)
    : EndpointBackend({base::number_of({node.shard().link().address().ip}), attachment.port}),
      node_(node),
      shard_(node_.shard()),
      attachment_(std::move(attachment)) {
  const auto guard = node_.enter();
  shard_.attach(attachment_);
}

InlineEndpoint::~InlineEndpoint() {
  const Entry entry(*this);
  unlist<InlineNode::Signal>(signal_);
  engine().cancel_all();
  close_engine();
  shard_.detach(attachment_);
}

Operation InlineEndpoint::post(WorkRequest& request) {
  const Entry entry(*this);
  const Work& work = request.work;
  // The engine's time is that of the last turn, which a timeout must not count from.
  if (work.timeout != Duration::zero()) engine().set_time(shard_.now());
  const Operation operation = engine().post(request, work.verb);
  // A lone operation goes out at once. With others under way it waits for the next poll, to share a packet.
  if (operation && base::traits_of(work.verb).role == base::VerbTraits::Role::initiates &&
      engine().last_was_lone())
    shard_.transmit_now(attachment_);
  return operation;
}

Status InlineEndpoint::query(const WorkRequest& question, Answer& answer) {
  // Any thread may read the counters, so the progress thread need not stop for that.
  std::optional<Entry> entry;
  if (question.work.verb != Verb::counters) entry.emplace(*this);
  if (question.work.verb == Verb::close) {
    close_engine();
    node_.signal_completions();
  }
  return engine().query(question, answer) ? Status::ok : Status::not_supported;
}

void InlineEndpoint::flush() {
  const Entry entry(*this);
  if (engine().wants_to_transmit(protocol::Engine::Urge::now)) shard_.transmit_now(attachment_);
}

int InlineEndpoint::descriptor() {
  const Entry entry(*this);
  if (!signal_.ready) {
    signal_.engine = &engine();
    signal_.ready = pmd_glue::make_bell();
    if (!signal_.ready) throw runtime::no_descriptor();
    node_.add_signal(signal_);
  }
  return signal_.ready.get();
}

bool InlineEndpoint::prepare_wait() {
  if (!signal_.ready) descriptor();
  {
    const Entry entry(*this);
    node_.signal_completions();
    if (engine().has_completions()) return false;
  }
  node_.progress_thread().call();
  return true;
}

template <class Condition>
void InlineEndpoint::turn_until(Condition done, Duration timeout) {
  const Time deadline = after(shard_.now(), std::max(timeout, Duration::zero()));
  for (;;) {
    const bool active = shard_.turn(/*linger=*/!done());
    if (done() || shard_.now() >= deadline) return;
    node_.signal_completions();
    if (!active) pmd_glue::idle_for(shard_.pause(deadline), shard_.link().descriptor());
  }
}

std::size_t InlineEndpoint::poll(std::span<tw_completion> completions, std::optional<Duration> timeout) {
  const Entry entry(*this);
  // More arrivals would only lengthen a backlog, and find no buffer where the caller has yet to post the
  // next.
  if (!completions.empty() && engine().completions() >= completions.size() && shard_.turned_lately()) {
    shard_.transmit_all();
  } else if (timeout) {
    turn_until([this] { return engine().has_completions(); }, *timeout);
  } else {
    moved_packets = shard_.turn(/*linger=*/false);
  }
  const std::size_t count = names_.reap(engine(), completions);
  node_.signal_completions();
  node_.progress_thread().note_turn();
  return count;
}

void InlineEndpoint::close_engine() {
  engine().set_time(shard_.now());
  engine().close();
  turn_until([this] { return engine().closed(); }, Duration::max());
}

}  // namespace tagwire::backends
