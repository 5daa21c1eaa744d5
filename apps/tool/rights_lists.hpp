// The lists of `--readers`, `--adders` and `--writers`, and the log of what they refuse.
#pragma once

#include "apps/service/members.hpp"
#include "apps/service/rights.hpp"
#include "engine/transport/allow_list.hpp"

namespace tagwire::tool {

// Each is a file in the format of an allow-list, or empty.
struct RightsFiles {
  std::string readers;
  std::string adders;
  std::string writers;
};

// With no list, everybody may do everything. With any, a client may do only what a list gives it.
class RightsLists final : public service::Guard {
 public:
  // Throws `Error`.
  RightsLists(RightsFiles files, service::Log log);
  // Call it before the first request.
  void serve(service::Members& members) { members_ = &members; }
  // If a file is bad, it logs that and changes nothing.
  void reload();

  service::Rights rights_of(const Peer& client) override;
  void on_refusal(const Peer& client, std::string_view wish) override;
  std::string name_of(const Peer& client) override;

 private:
  struct Lists {
    transport::AllowList readers;
    transport::AllowList adders;
    transport::AllowList writers;
  };
  // Asking for a client's key may take a trip to the daemon.
  struct Known {
    Peer peer;
    service::Rights rights;
    service::Clock::time_point quiet_until;
  };

  [[nodiscard]] bool restricts() const { return !(files_.readers + files_.adders + files_.writers).empty(); }
  [[nodiscard]] Lists read() const;
  Known& place_of(const Peer& client) { return known_[client.identity() % known_.size()]; }

  RightsFiles files_;
  service::Log log_;
  bool restricts_ = restricts();
  Lists lists_ = read();
  service::Members* members_ = nullptr;
  std::vector<Known> known_{1024};
  service::Clock::time_point log_full_until_;
};

}  // namespace tagwire::tool
