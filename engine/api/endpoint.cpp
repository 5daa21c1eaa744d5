// The C API's calls on an endpoint. Each operation is translated and checked here, and then goes to the back
// end.
#include <sstream>

#include "engine/api/handles.hpp"
#include "engine/api/structs.hpp"
#include "engine/api/translate.hpp"
#include "engine/base/aliases.hpp"
#include "engine/base/stats.hpp"
#include "engine/ops/check.hpp"

namespace tagwire::api {
namespace {

using base::Answer;
using base::fail;

using Sleeps = tw_endpoint::Sleeps;

// Runs `call(backend)` if the endpoint can be used.
template <class Call>
tw_status with_backend(tw_endpoint* endpoint, Call call) {
  if (endpoint == nullptr) return base::fail_on_null();
  if (endpoint->inherited())
    return fail(TW_CLOSED, "this endpoint was opened before a fork; open another in the child");
  return base::guarded([&]() -> tw_status {
    std::optional<Waiter::Call> locked;
    if (endpoint->waiter) [[unlikely]]
      locked.emplace(*endpoint->waiter);
    return call(*endpoint->backend);
  });
}

// TW_NOT_FOUND, with the reason `if_not`, if the answer is no.
tw_status ask(tw_endpoint* endpoint, const Work& work, tw_peer peer, Answer& answer, const char* if_not) {
  return with_backend(endpoint, [&](backends::EndpointBackend& backend) -> tw_status {
    base::WorkRequest question;
    question.work = work;
    if (const base::Refusal refusal = set_peer(peer, question)) return fail(refusal);
    if (const Status status = backend.query(question, answer); status != Status::ok)
      return fail(static_cast<tw_status>(status));
    return answer.yes ? tw_status{TW_OK} : fail(TW_NOT_FOUND, if_not);
  });
}

constexpr const char* kNotClaimed = "no claimed message has this id; use each id from tw_claim once";
constexpr const char* kNoSession = "there is no session with this peer; an operation to it starts one";

tw_status find_message(tw_endpoint* endpoint, const Work& question, tw_peer peer, tw_message* message) {
  if (message == nullptr) return base::fail_on_null();
  if (const base::Refusal refusal = check_size<tw_message>(message->size)) return fail(refusal);
  if (!ops::is_one_or_any(tw_detail::from_c(peer))) return fail(ops::kNoPeer);
  Answer answer;
  const tw_status status =
      ask(endpoint, question, peer, answer, "no waiting message matches; poll, and look again");
  if (status != TW_OK) return status;
  tw_completion found = answer.message.completion(0);
  if (base::has_handle(found.peer.address)) {
    base::AddressTable& table = base::AddressTable::of_process();
    const std::uint32_t number =
        table.hold(std::bit_cast<base::Host>(answer.sender), base::AddressTable::Holder::library);
    table.release(number, base::AddressTable::Holder::library);
    found.peer.address = TW_ADDRESS_IPV4(number, found.peer.address);
  }
  write_struct(tw_message{message->size, found.has_immediate, found.peer, found.tag, found.length,
                          found.immediate, found.offset},
               message, message->size);
  return TW_OK;
}

// Makes the checked descriptor of an operation, with a new tag or key if it needs one.
base::Refusal describe_work(tw_endpoint& endpoint, const tw_work& work, Verb verb,
                            base::WorkRequest& request) {
  if (const base::Refusal refusal = translate(work, verb, request)) return refusal;
  if (const base::Refusal refusal = ops::check(request, verb)) return refusal;
  if (base::traits_of(verb).role != base::VerbTraits::Role::opens || (work.flags & TW_OWN_TAG) != 0)
    return {};
  NamePicker& names = endpoint.names;
  if (verb == Verb::open_region) {
    request.work.name = names.key();
  } else {
    request.work.name =
        work.peer.address == TW_ANY_ADDRESS ? names.tag_for_any_peer() : names.tag_for_one_peer();
  }
  return {};
}

[[gnu::cold, gnu::noinline]] tw_status fail_to_post(Status status, std::uint32_t verb) {
  const bool stale = status == Status::invalid_argument && verb == TW_RECEIVE_CLAIMED;
  return fail(static_cast<tw_status>(status), stale ? kNotClaimed : nullptr);
}

[[gnu::cold, gnu::noinline]] void tell_aliases(backends::EndpointBackend& backend) {
  for (Answer answer; backend.aliases_told < base::Aliases::count(); ++backend.aliases_told) {
    base::WorkRequest question;
    question.work = {.verb = Verb::alias, .ip = base::kFirstEntry};
    question.set_host(base::Aliases::of_process().at(backend.aliases_told));
    backend.query(question, answer);
  }
}

[[gnu::flatten]] tw_status post(tw_endpoint* endpoint, const tw_work& work, tw_operation* operation) {
  return with_backend(endpoint, [&](backends::EndpointBackend& backend) -> tw_status {
    if (!base::is_operation(work.verb))
      return fail(TW_INVALID_ARGUMENT, "the verb is unknown; give one of enum tw_verb");
    base::WorkRequest request;
    const base::Refusal refusal = base::specialised(static_cast<Verb>(work.verb), [&](Verb verb) {
      return describe_work(*endpoint, work, verb, request);
    });
    if (refusal) return fail(refusal);
    if (backend.aliases_told != base::Aliases::count()) tell_aliases(backend);
    const Operation posted = backend.post(request);
    if (!posted) return fail_to_post(posted.status(), work.verb);
    if (operation != nullptr) *operation = {posted.handle(), request.work.name};
    return TW_OK;
  });
}

// For a caller that was built with another release's `tw_work`.
[[gnu::cold, gnu::noinline]] tw_status post_resized(tw_endpoint* endpoint, const tw_work* work,
                                                    tw_operation* operation) {
  tw_work own;
  const base::Refusal refusal = read_struct(work, own);
  return refusal ? fail(refusal) : post(endpoint, own, operation);
}

// For a caller that was built with another release's `tw_completion`. It gets up to 64 at a time.
[[gnu::cold, gnu::noinline]] std::size_t poll_resized(backends::EndpointBackend& backend, void* out,
                                                      std::size_t size, std::size_t capacity,
                                                      std::optional<Duration> timeout) {
  std::array<tw_completion, 64> batch;
  const std::size_t count = backend.poll(std::span(batch).first(std::min(capacity, batch.size())), timeout);
  for (std::size_t index = 0; index < count; ++index)
    write_struct(batch[index], static_cast<std::byte*>(out) + (index * size), size);
  return count;
}

std::size_t take(backends::EndpointBackend& backend, tw_completion* out, std::size_t size,
                 std::size_t capacity, std::optional<Duration> timeout) {
  return size == sizeof *out ? backend.poll({out, capacity}, timeout)
                             : poll_resized(backend, out, size, capacity, timeout);
}

// Leaves the descriptor readable if a completion is waiting, and else as soon as one comes.
void prepare_descriptor(backends::EndpointBackend& backend) {
  if (Answer answer; !backend.prepare_wait()) backend.query({.work = {.verb = Verb::sync}}, answer);
}

// After a poll that has found nothing. Completions that come meanwhile are taken.
[[gnu::noinline]] std::size_t prepare_sleep(backends::EndpointBackend& backend, tw_completion* out,
                                            std::size_t size, std::size_t capacity) {
  if (capacity == 0) return prepare_descriptor(backend), 0;
  std::size_t count = 0;
  while (count == 0 && !backend.prepare_wait()) count = take(backend, out, size, capacity, std::nullopt);
  return count;
}

[[gnu::noinline]] tw_status wait_unlocked(tw_endpoint& endpoint, tw_completion* out, std::size_t size,
                                          std::size_t capacity, std::size_t& count, Duration timeout) {
  const auto look = [&] {
    count = take(*endpoint.backend, out, size, capacity, std::nullopt);
    return capacity > 0 ? count > 0 : !endpoint.backend->prepare_wait();
  };
  return endpoint.waiter->wait(timeout, std::ref(look)) ? tw_status{TW_OK} : fail(TW_INTERRUPTED);
}

[[gnu::always_inline]] inline tw_status poll(tw_endpoint* endpoint, tw_completion* out, std::size_t size,
                                             std::size_t capacity, std::size_t* count,
                                             std::optional<Duration> timeout) {
  if (count != nullptr) *count = 0;
  if (count == nullptr || (out == nullptr && capacity > 0)) return base::fail_on_null();
  if (const base::Refusal refusal = check_size<tw_completion>(size)) return fail(refusal);
  return with_backend(endpoint, [&](backends::EndpointBackend& backend) {
    tw_status status = TW_OK;
    if (timeout && endpoint->waiter) [[unlikely]] {
      status = wait_unlocked(*endpoint, out, size, capacity, *count, *timeout);
    } else {
      *count = take(backend, out, size, capacity, timeout);
    }
    if (*count == 0 && endpoint->sleeps == Sleeps::after_empty_polls)
      *count = prepare_sleep(backend, out, size, status == TW_OK ? capacity : 0);
    return status;
  });
}

}  // namespace
}  // namespace tagwire::api

using namespace tagwire;
using namespace tagwire::api;

tw_status tw_post(tw_endpoint* endpoint, const tw_work* work, tw_operation* operation) {
  if (work == nullptr) return base::fail_on_null();
  return work->size == sizeof *work ? post(endpoint, *work, operation)
                                    : post_resized(endpoint, work, operation);
}

tw_status tw_poll(tw_endpoint* endpoint, tw_completion* completions, size_t size, size_t capacity,
                  size_t* count) {
  return api::poll(endpoint, completions, size, capacity, count, std::nullopt);
}

tw_status tw_wait(tw_endpoint* endpoint, tw_completion* completions, size_t size, size_t capacity,
                  size_t* count, int64_t timeout_ns) {
  return api::poll(endpoint, completions, size, capacity, count, Duration(timeout_ns));
}

// It notes no message, which a signal handler must not.
tw_status tw_interrupt(tw_endpoint* endpoint) {
  if (endpoint == nullptr) return TW_INVALID_ARGUMENT;
  if (endpoint->inherited()) return TW_CLOSED;
  return endpoint->waiter && endpoint->waiter->interrupt() ? TW_OK : TW_NOT_SUPPORTED;
}

tw_status tw_flush(tw_endpoint* endpoint) {
  return with_backend(endpoint, [](backends::EndpointBackend& backend) {
    backend.flush();
    return TW_OK;
  });
}

tw_status tw_endpoint_get_descriptor(tw_endpoint* endpoint, int* descriptor) {
  if (descriptor == nullptr) return base::fail_on_null();
  return with_backend(endpoint, [&](backends::EndpointBackend& backend) {
    *descriptor = backend.descriptor();
    // The last poll may have come before this call.
    if (endpoint->sleeps == Sleeps::never) prepare_descriptor(backend);
    endpoint->sleeps = std::max(endpoint->sleeps, Sleeps::after_empty_polls);
    return TW_OK;
  });
}

tw_status tw_prepare_wait(tw_endpoint* endpoint) {
  return with_backend(endpoint, [&](backends::EndpointBackend& backend) {
    endpoint->sleeps = Sleeps::after_preparing;
    return backend.prepare_wait() ? tw_status{TW_OK}
                                  : fail(TW_TRY_AGAIN, "a completion is waiting; poll first");
  });
}

tw_status tw_cancel(tw_endpoint* endpoint, uint64_t id) {
  Answer answer;
  return ask(endpoint, {.verb = Verb::cancel, .name = id}, {}, answer,
             "it is too late to cancel, or the id is unknown; the operation's completion has its outcome");
}

tw_status tw_peek(tw_endpoint* endpoint, tw_peer peer, uint64_t tag, uint64_t ignore, tw_message* message) {
  return find_message(endpoint, {.verb = Verb::peek, .name = tag, .offset = ignore}, peer, message);
}

tw_status tw_claim(tw_endpoint* endpoint, tw_peer peer, uint64_t tag, uint64_t ignore, tw_message* message) {
  return find_message(endpoint, {.verb = Verb::claim, .name = tag, .offset = ignore}, peer, message);
}

tw_status tw_discard(tw_endpoint* endpoint, uint64_t id) {
  Answer answer;
  return ask(endpoint, {.verb = Verb::discard, .name = id}, {}, answer, kNotClaimed);
}

tw_status tw_peer_get_path(tw_endpoint* endpoint, tw_peer peer, tw_path* path) {
  if (path == nullptr) return base::fail_on_null();
  if (const base::Refusal refusal = check_size<tw_path>(path->size)) return fail(refusal);
  Answer answer;
  if (const tw_status status = ask(endpoint, {.verb = Verb::path}, peer, answer, kNoSession); status != TW_OK)
    return status;
  write_struct(
      tw_path{path->size, static_cast<std::uint32_t>(answer.mtu), answer.round_trip_ns, answer.window}, path,
      path->size);
  return TW_OK;
}

tw_status tw_peer_get_key(tw_endpoint* endpoint, tw_peer peer, uint8_t key[TW_PUBLIC_KEY_SIZE]) {
  if (key == nullptr) return base::fail_on_null();
  Answer answer;
  const tw_status status = ask(endpoint, {.verb = Verb::public_key}, peer, answer, kNoSession);
  if (status == TW_OK) std::ranges::copy(answer.public_key, key);
  return status;
}

tw_status tw_endpoint_get_key(tw_endpoint* endpoint, uint8_t key[TW_PUBLIC_KEY_SIZE]) {
  if (key == nullptr) return base::fail_on_null();
  Answer answer;
  const tw_status status = ask(endpoint, {.verb = Verb::own_key}, {}, answer, nullptr);
  if (status == TW_OK) std::ranges::copy(answer.public_key, key);
  return status;
}

tw_status tw_endpoint_get_address(const tw_endpoint* endpoint, tw_address* address) {
  if (endpoint == nullptr || address == nullptr) return base::fail_on_null();
  *address = tw_detail::to_c(endpoint->backend->address);
  return TW_OK;
}

tw_status tw_endpoint_get_counters(tw_endpoint* endpoint, tw_counter** counters) {
  if (counters == nullptr) return base::fail_on_null();
  *counters = nullptr;
  return with_backend(endpoint, [&](backends::EndpointBackend& backend) {
    // A daemon that is lost leaves them at zero.
    Counters all;
    for (const auto& field : base::Stats::kFields) all[field.name] = 0;
    Answer answer{};
    backend.query({.work = {.verb = Verb::counters}}, answer);
    std::istringstream lines(answer.text.data());
    for (std::string name; lines >> name;) lines >> all[name];
    *counters = pack_counters(all);
    return TW_OK;
  });
}

tw_status tw_endpoint_close(tw_endpoint* endpoint) {
  return with_backend(endpoint, [](backends::EndpointBackend& backend) {
    Answer answer;
    backend.query({.work = {.verb = Verb::close}}, answer);
    return TW_OK;
  });
}

void tw_endpoint_free(tw_endpoint* endpoint) {
  if (endpoint == nullptr || endpoint->inherited()) return;
  const std::unique_ptr<tw_endpoint> owned(endpoint);
  const auto held = hold(endpoint->node_lock);
  endpoint->backend.reset();
}
