#pragma once

#include "telemetry/counter.hpp"

namespace tagwire::base {

// What one endpoint counts. The names are public: docs/api.md says what each means.
struct Stats {
  using Counter = telemetry::Counter;

  Counter packets_sent;
  Counter packets_received;
  Counter data_packets_sent;
  Counter data_packets_received;
  Counter packets_lost;
  Counter probes_sent;
  Counter sessions_opened;
  Counter sessions_evicted;
  Counter mtu_fallbacks;
  Counter route_changes;
  Counter dropped_malformed;
  Counter dropped_unauthentic;
  Counter dropped_replayed;
  Counter dropped_unknown_session;
  Counter dropped_no_room;
  Counter protocol_errors;
  Counter operations_refused;

  template <class Visit>
  void for_each(Visit visit) const {
    visit("packets_sent", packets_sent);
    visit("packets_received", packets_received);
    visit("data_packets_sent", data_packets_sent);
    visit("data_packets_received", data_packets_received);
    visit("packets_lost", packets_lost);
    visit("probes_sent", probes_sent);
    visit("sessions_opened", sessions_opened);
    visit("sessions_evicted", sessions_evicted);
    visit("mtu_fallbacks", mtu_fallbacks);
    visit("route_changes", route_changes);
    visit("dropped_malformed", dropped_malformed);
    visit("dropped_unauthentic", dropped_unauthentic);
    visit("dropped_replayed", dropped_replayed);
    visit("dropped_unknown_session", dropped_unknown_session);
    visit("dropped_no_room", dropped_no_room);
    visit("protocol_errors", protocol_errors);
    visit("operations_refused", operations_refused);
  }
};

}  // namespace tagwire::base
