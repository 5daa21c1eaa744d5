// The counters of one endpoint.
#pragma once

#include <array>

#include "telemetry/counter.hpp"

namespace tagwire::base {

// The names are public: docs/api.md says what each means.
struct Stats {
  using Counter = telemetry::Counter;

  Counter packets_sent;
  Counter packets_received;
  Counter packet_bytes_sent;
  Counter packet_bytes_received;
  Counter data_packets_sent;
  Counter data_packets_received;
  Counter bytes_sent;
  Counter bytes_received;
  Counter packets_lost;
  Counter packets_resent;
  Counter probes_sent;
  Counter credit_stalls;
  Counter window_stalls;
  Counter sessions_opened;
  Counter sessions_evicted;
  Counter mtu_fallbacks;
  Counter route_changes;
  Counter migrations;
  Counter path_failures;
  Counter dropped_malformed;
  Counter dropped_unauthentic;
  Counter dropped_replayed;
  Counter dropped_unknown_session;
  Counter dropped_no_room;
  Counter refused_wrong_key;
  Counter refused_wrong_security;
  Counter refused_not_allowed;
  Counter protocol_errors;
  Counter operations_refused;
  Counter operations_failed;
  Counter targets_completed;
  Counter targets_declined;
  Counter targets_aborted;
  Counter targets_revoked;
  Counter targets_expired;
  Counter targets_failed;
  Counter flushes_done;
  Counter flushes_failed;

  struct Field {
    const char* name;
    Counter Stats::* counter;
  };
  static constexpr auto kFields = std::to_array<Field>({
      {"packets_sent", &Stats::packets_sent},
      {"packets_received", &Stats::packets_received},
      {"packet_bytes_sent", &Stats::packet_bytes_sent},
      {"packet_bytes_received", &Stats::packet_bytes_received},
      {"data_packets_sent", &Stats::data_packets_sent},
      {"data_packets_received", &Stats::data_packets_received},
      {"bytes_sent", &Stats::bytes_sent},
      {"bytes_received", &Stats::bytes_received},
      {"packets_lost", &Stats::packets_lost},
      {"packets_resent", &Stats::packets_resent},
      {"probes_sent", &Stats::probes_sent},
      {"credit_stalls", &Stats::credit_stalls},
      {"window_stalls", &Stats::window_stalls},
      {"sessions_opened", &Stats::sessions_opened},
      {"sessions_evicted", &Stats::sessions_evicted},
      {"mtu_fallbacks", &Stats::mtu_fallbacks},
      {"route_changes", &Stats::route_changes},
      {"migrations", &Stats::migrations},
      {"path_failures", &Stats::path_failures},
      {"dropped_malformed", &Stats::dropped_malformed},
      {"dropped_unauthentic", &Stats::dropped_unauthentic},
      {"dropped_replayed", &Stats::dropped_replayed},
      {"dropped_unknown_session", &Stats::dropped_unknown_session},
      {"dropped_no_room", &Stats::dropped_no_room},
      {"refused_wrong_key", &Stats::refused_wrong_key},
      {"refused_wrong_security", &Stats::refused_wrong_security},
      {"refused_not_allowed", &Stats::refused_not_allowed},
      {"protocol_errors", &Stats::protocol_errors},
      {"operations_refused", &Stats::operations_refused},
      {"operations_failed", &Stats::operations_failed},
      {"targets_completed", &Stats::targets_completed},
      {"targets_declined", &Stats::targets_declined},
      {"targets_aborted", &Stats::targets_aborted},
      {"targets_revoked", &Stats::targets_revoked},
      {"targets_expired", &Stats::targets_expired},
      {"targets_failed", &Stats::targets_failed},
      {"flushes_done", &Stats::flushes_done},
      {"flushes_failed", &Stats::flushes_failed},
  });

  template <class Visit>
  void for_each(Visit visit) const {
    for (const Field& field : kFields) visit(field.name, this->*field.counter);
  }
  void add(const Stats& other) {
    for (const Field& field : kFields) (this->*field.counter).add((other.*field.counter).value());
  }
};
static_assert(sizeof(Stats) == Stats::kFields.size() * sizeof(Stats::Counter));

}  // namespace tagwire::base
