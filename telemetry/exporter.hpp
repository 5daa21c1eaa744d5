// The HTTP server for the metrics and health pages.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "pmd_glue/ip/ip.hpp"

struct mg_context;     // NOLINT(readability-identifier-naming): CivetWeb's name
struct mg_connection;  // NOLINT(readability-identifier-naming)

namespace tagwire::telemetry {

// It runs on threads of its own that take no signals. The server is the one that prometheus-cpp uses, whose
// own `Exposer` has no room for health routes.
class Exporter {
 public:
  struct Page {
    bool ok = true;  // or status 503
    std::string text;
  };
  using Routes = std::map<std::string, std::function<Page()>, std::less<>>;

  // It listens for TCP at the address. Throws `std::system_error`.
  Exporter(const pmd_glue::UdpAddress& at, Routes routes);
  Exporter(const Exporter&) = delete;
  Exporter& operator=(const Exporter&) = delete;
  ~Exporter();

 private:
  static int answer(mg_connection* connection);

  pmd_glue::UdpAddress at_;
  Routes routes_;
  mg_context* server_ = nullptr;
};

}  // namespace tagwire::telemetry
