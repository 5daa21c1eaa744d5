// The public API on a protocol engine with no link, for tests that move the packets and the time themselves.
#pragma once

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

  protocol::Engine& engine;

 private:
  struct Backend final : backends::EndpointBackend {
    Backend(const protocol::Setup& setup, Time now) : EndpointBackend({}), engine(setup, now) {}

    Operation post(base::WorkRequest& request) override { return engine.post(request, request.work.verb); }
    Status query(const base::WorkRequest& question, base::Answer& answer) override {
      return engine.query(question, answer) ? Status::ok : Status::not_supported;
    }
    std::size_t poll(std::span<tw_completion> out, std::optional<Duration> /*timeout*/) override {
      return names.reap(engine, out);
    }
    int descriptor() override { return -1; }
    bool prepare_wait() override { return !engine.has_completions(); }

    protocol::Engine engine;
    backends::PeerNames names;
  };
};

}  // namespace tagwire
