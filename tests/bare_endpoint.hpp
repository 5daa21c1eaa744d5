// The public API on a protocol engine with no link, for tests that move the packets and the time themselves.
#pragma once

#include <map>

#include "engine/api/handles.hpp"
#include "engine/backends/peer_names.hpp"
#include "engine/protocol/engine.hpp"

namespace tagwire {

// Calls take the product's own way, through the C API and its checks. None of them turns the engine.
class BareEndpoint : public Endpoint {
 public:
  BareEndpoint(const protocol::Setup& setup, Time now)
      : Endpoint(new tw_endpoint(std::make_unique<Backend>(setup, now), setup.entropy)),
        engine(static_cast<Backend&>(*native_handle()->backend).engine) {}

  [[nodiscard]] const base::Stats& stats() const { return engine.stats(); }

  // Puts a successor in the place of the engine, which has been saved. Operations keep their ids.
  void succeed(const protocol::Setup& setup, Time now, ops::Handover& saved) {
    auto& backend = static_cast<Backend&>(*native_handle()->backend);
    std::map<std::uint64_t, std::uint64_t> ids;
    for (const auto& [id, handle] : std::exchange(backend.handles, {})) ids[handle] = id;
    saved.on_operation = [&, stamp = backend.stamp](std::uint64_t /*context*/, std::uint64_t old,
                                                    std::uint64_t handle) {
      backend.handles[ids.contains(old) ? ids[old] : old ^ stamp] = handle;
    };
    backend.stamp += std::uint64_t{1} << 50;
    std::destroy_at(&engine);
    std::construct_at(&engine, setup, now)->restore(saved);
  }

  protocol::Engine& engine;

 private:
  struct Backend final : backends::EndpointBackend {
    Backend(const protocol::Setup& setup, Time now) : EndpointBackend({}), engine(setup, now) {}

    Operation post(base::WorkRequest& request) override {
      return stamp == 0 ? engine.post(request, request.work.verb) : post_to_successor(request);
    }
    [[gnu::noinline]] Operation post_to_successor(base::WorkRequest& request) {
      if (request.work.verb == base::Verb::send) request.work.offset = handle_of(request.work.offset);
      const Operation posted = engine.post(request, request.work.verb);
      return posted ? Operation(posted.handle() ^ stamp) : posted;
    }
    [[nodiscard]] std::uint64_t handle_of(std::uint64_t id) const {
      return handles.contains(id) ? handles.at(id) : (id != 0 ? id ^ stamp : 0);
    }
    Status query(const base::WorkRequest& asked, base::Answer& answer) override {
      base::WorkRequest question = asked;
      if (question.work.verb == base::Verb::cancel) question.work.name = handle_of(question.work.name);
      return engine.query(question, answer) ? Status::ok : Status::not_supported;
    }
    std::size_t poll(std::span<tw_completion> out, std::optional<Duration> /*timeout*/) override {
      return names.reap(engine, out);
    }
    int descriptor() override { return -1; }
    bool prepare_wait() override { return !engine.has_completions(); }

    protocol::Engine engine;
    backends::PeerNames names;
    std::uint64_t stamp = 0;                         // each engine numbers its operations from the start
    std::map<std::uint64_t, std::uint64_t> handles;  // of those that it has taken over, by their ids
  };
};

}  // namespace tagwire
