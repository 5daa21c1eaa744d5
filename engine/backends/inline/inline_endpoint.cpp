#include "engine/backends/inline/inline_endpoint.hpp"

#include "engine/runtime/links.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::backends {

// For the length of each call.
struct InlineEndpoint::Entry {
  explicit Entry(InlineEndpoint& endpoint) : guard(&endpoint.node_->progress_thread()) {
    endpoint.shard_.wake(endpoint.attachment_);
  }
  ProgressThread::CallGuard guard;
};

InlineEndpoint::InlineEndpoint(std::shared_ptr<InlineNode> node, runtime::Attachment attachment)
    : EndpointBackend({node->shard().link().ip(), attachment.port}),
      node_(std::move(node)),
      shard_(node_->shard()),
      attachment_(std::move(attachment)) {
  const auto guard = node_->enter();
  shard_.attach(attachment_);
}

InlineEndpoint::~InlineEndpoint() {
  const Entry entry(*this);
  unlist<InlineNode::Signal>(signal_);
  engine().cancel_all();
  close_engine();
  shard_.detach(attachment_);
}

template <class Call>
auto InlineEndpoint::with_engine(Call call) {
  const Entry entry(*this);
  return call();
}

// A lone operation goes out at once. With others under way it waits for the next poll, to share a packet.
template <class Post>
Operation InlineEndpoint::start(const Peer& peer, Post post) {
  const Entry entry(*this);
  const Operation operation = post();
  if (operation && engine().is_lone(peer)) shard_.transmit_now(attachment_);
  return operation;
}

// The core's time is that of the last turn, which a timeout must not count from.
template <class Expose>
Target InlineEndpoint::arm(const TargetOptions& options, Expose expose) {
  const Entry entry(*this);
  if (options.timeout) engine().set_time(shard_.now());
  return expose();
}

Operation InlineEndpoint::send(const Peer& peer, std::optional<Tag> tag, const ConstBuffers& data,
                               const SendOptions& options) {
  return start(peer, [&] { return engine().send(peer, tag, data, options); });
}
Operation InlineEndpoint::receive(std::optional<Tag> tag, const Buffers& buffer,
                                  const ReceiveOptions& options) {
  return with_engine([&] { return engine().receive(tag, buffer, options); });
}
Operation InlineEndpoint::receive(const Message& claimed, const Buffers& buffer, std::uint64_t context) {
  return with_engine([&] { return engine().receive(claimed, buffer, context); });
}
Operation InlineEndpoint::receive_many(std::optional<Tag> tag, Bytes buffer,
                                       const ReceiveManyOptions& options) {
  return with_engine([&] { return engine().receive_many(tag, buffer, options); });
}
std::optional<Message> InlineEndpoint::peek(Tag tag, const ReceiveOptions& options, bool claim) {
  return with_engine([&] { return claim ? engine().claim(tag, options) : engine().peek(tag, options); });
}
bool InlineEndpoint::discard(const Message& claimed) {
  return with_engine([&] { return engine().discard(claimed); });
}
Target InlineEndpoint::expose(const Buffers& buffer, const TargetOptions& options) {
  return arm(options, [&] { return engine().expose(buffer, options); });
}
Target InlineEndpoint::expose_constant(const ConstBuffers& data, const TargetOptions& options) {
  return arm(options, [&] { return engine().expose_constant(data, options); });
}
Region InlineEndpoint::open_region(const Buffers& buffer, const RegionOptions& options) {
  return with_engine([&] { return engine().open_region(buffer, options); });
}
Region InlineEndpoint::open_constant_region(const ConstBuffers& data, const RegionOptions& options) {
  return with_engine([&] { return engine().open_constant_region(data, options); });
}
Operation InlineEndpoint::write(const Peer& peer, ops::Place place, const ConstBuffers& data,
                                const RmaOptions& options) {
  return start(peer, [&] { return engine().write(peer, place, data, options); });
}
Operation InlineEndpoint::read(const Peer& peer, ops::Place place, const Buffers& buffer,
                               const RmaOptions& options) {
  return start(peer, [&] { return engine().read(peer, place, buffer, options); });
}
Operation InlineEndpoint::atomic(const Peer& peer, ops::Place place, const Atomic& atomic,
                                 const RmaOptions& options) {
  return start(peer, [&] { return engine().atomic(peer, place, atomic, options); });
}
Operation InlineEndpoint::commit(const Peer& peer, Key key, std::span<const Range> ranges,
                                 const CommitOptions& options) {
  return start(peer, [&] { return engine().commit(peer, key, ranges, options); });
}
Operation InlineEndpoint::finish(const Peer& peer, Tag tag, std::uint32_t code,
                                 const FinishOptions& options) {
  return start(peer, [&] { return engine().finish(peer, tag, code, options); });
}
bool InlineEndpoint::cancel(const Operation& operation) {
  return with_engine([&] { return engine().cancel(operation); });
}
std::optional<PublicKey> InlineEndpoint::public_key(const Peer& peer) {
  return with_engine([&] { return engine().public_key(peer); });
}
std::optional<Path> InlineEndpoint::path(const Peer& peer) {
  return with_engine([&] { return engine().path(peer); });
}

Counters InlineEndpoint::counters() {
  Counters counters;
  engine().stats().for_each(
      [&](const char* name, const telemetry::Counter& counter) { counters[name] = counter.value(); });
  return counters;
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
    node_->add_signal(signal_);
  }
  return signal_.ready.get();
}

bool InlineEndpoint::prepare_wait() {
  waits_by_request_ = true;
  descriptor();
  {
    const Entry entry(*this);
    node_->signal_completions();
    if (engine().has_completions()) return false;
  }
  node_->progress_thread().call();
  return true;
}

template <class Done>
void InlineEndpoint::turn_until(Done done, Duration timeout) {
  const Time deadline = after(shard_.now(), std::max(timeout, Duration::zero()));
  for (;;) {
    const bool active = shard_.turn(/*linger=*/!done());
    if (done() || shard_.now() >= deadline) return;
    node_->signal_completions();
    if (!active) os::idle_for(shard_.pause(deadline), shard_.link().descriptor());
  }
}

std::size_t InlineEndpoint::poll(std::span<Completion> completions, std::optional<Duration> timeout) {
  std::size_t count = 0;
  {
    const Entry entry(*this);
    // More arrivals would only lengthen a backlog, and find no buffer where the caller has yet to post the
    // next.
    if (!completions.empty() && engine().completions() >= completions.size() && shard_.turned_lately()) {
      shard_.transmit_all();
    } else if (timeout) {
      turn_until([this] { return engine().has_completions(); }, *timeout);
    } else {
      shard_.turn(/*linger=*/false);
    }
    count = engine().reap(completions);
    node_->signal_completions();
    node_->progress_thread().note_turn();
  }
  // The caller may go to sleep now.
  if (count == 0 && signal_.ready && !waits_by_request_) node_->progress_thread().call();
  return count;
}

void InlineEndpoint::close() {
  const Entry entry(*this);
  close_engine();
  node_->signal_completions();
}

void InlineEndpoint::close_engine() {
  engine().set_time(shard_.now());
  engine().close();
  turn_until([this] { return engine().closed(); }, Duration::max());
}

}  // namespace tagwire::backends
