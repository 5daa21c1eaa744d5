// Starts the libmicrohttpd server, and answers its HTTP requests.
#include "telemetry/exporter.hpp"

#include <microhttpd.h>
#include <unistd.h>

#include <csignal>
#include <system_error>

namespace tagwire::telemetry {
namespace {

constexpr unsigned kMaxConnections = 64;
constexpr unsigned kIdleSeconds = 2;

// :: takes both families.
int listen_at(const pmd_glue::UdpAddress& at) {
  const auto address = pmd_glue::SocketAddress::of(at);
  const int listener = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  const int on = 1;
  const int off = 0;
  if (listener >= 0) {
    setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    setsockopt(listener, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    if (bind(listener, &address.any, address.size()) == 0 && listen(listener, kMaxConnections) == 0)
      return listener;
  }
  const int error = errno;
  close(listener);
  throw std::system_error(error, std::generic_category());
}

MHD_Result answer(void* context, MHD_Connection* connection, const char* path, const char* method,
                  const char* /*version*/, const char* /*body*/, std::size_t* /*size*/, void** /*state*/) {
  const auto& routes = *static_cast<const Exporter::Routes*>(context);
  const auto route = routes.find(std::string_view(path));
  unsigned status = method != std::string_view("GET") && method != std::string_view("HEAD") ? 405 : 404;
  Exporter::Page page{.text = "get /metrics, /healthz or /readyz\n"};
  if (status == 404 && route != routes.end()) {
    try {
      page = route->second();
    } catch (const std::exception& error) {
      page = {false, error.what()};
    }
    status = page.ok ? 200 : 503;
  }
  MHD_Response* const response =
      MHD_create_response_from_buffer(page.text.size(), page.text.data(), MHD_RESPMEM_MUST_COPY);
  MHD_add_response_header(response, "Content-Type", "text/plain; version=0.0.4; charset=utf-8");
  const MHD_Result result = MHD_queue_response(connection, status, response);
  MHD_destroy_response(response);
  return result;
}

}  // namespace

Exporter::Exporter(const pmd_glue::UdpAddress& at, Routes routes) : routes_(std::move(routes)) {
  const int listener = listen_at(at);
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  // A page may wait for a core, so each connection has a thread.
  server_ = MHD_start_daemon(MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_THREAD_PER_CONNECTION | MHD_USE_ITC, 0,
                             nullptr, nullptr, answer, &routes_, MHD_OPTION_LISTEN_SOCKET, listener,
                             MHD_OPTION_CONNECTION_LIMIT, kMaxConnections, MHD_OPTION_CONNECTION_TIMEOUT,
                             kIdleSeconds, MHD_OPTION_END);
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (server_ == nullptr) throw std::system_error(EAGAIN, std::generic_category());
}

Exporter::~Exporter() { MHD_stop_daemon(server_); }

}  // namespace tagwire::telemetry
