// The HTTP server for the metrics and health pages.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "pmd_glue/ip/ip.hpp"

struct MHD_Daemon;  // NOLINT(readability-identifier-naming): libmicrohttpd's name

namespace tagwire::telemetry {

// It runs on threads of its own that take no signals. The server that comes with prometheus-cpp has no room
// for health routes, and Debian builds it without IPv6.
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
  Routes routes_;
  MHD_Daemon* server_ = nullptr;
};

}  // namespace tagwire::telemetry
