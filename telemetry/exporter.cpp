// Starts the CivetWeb server, and answers its HTTP requests.
#include "telemetry/exporter.hpp"

#include <civetweb.h>
#include <netinet/in.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <future>
#include <system_error>

#include <fmt/format.h>

namespace tagwire::telemetry {
namespace {

// Returns 0 or an errno value.
int with_socket(const pmd_glue::UdpAddress& at, int (*use)(int, const sockaddr*, socklen_t)) {
  const auto address = pmd_glue::SocketAddress::of(at);
  const int trial = socket(address.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
  if (trial < 0) return errno;
  const int on = 1;
  setsockopt(trial, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  const int error = use(trial, &address.any, address.size()) == 0 ? 0 : errno;
  close(trial);
  return error;
}

}  // namespace

Exporter::Exporter(const pmd_glue::UdpAddress& at, Routes routes) : at_(at), routes_(std::move(routes)) {
  // The plus asks for every address of both families.
  const std::string listen = at.ip || at.ip.is_v4() ? at.to_string() : fmt::format("+{}", at.port);
  // With no document root it serves no file.
  std::array<const char*, 7> options{"listening_ports",    listen.c_str(), "num_threads", "4",
                                     "request_timeout_ms", "2000",         nullptr};
  mg_callbacks callbacks{};
  callbacks.begin_request = answer;
  callbacks.log_message = [](const mg_connection*, const char*) { return 1; };

  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  server_ = mg_start(&callbacks, this, options.data());
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (server_ != nullptr) return;
  const int error = with_socket(at, bind);
  throw std::system_error(error != 0 ? error : EAGAIN, std::generic_category());
}

// The server looks for the wish to stop only every two seconds, or when somebody connects.
Exporter::~Exporter() {
  const auto stopped = std::async(std::launch::async | std::launch::deferred, mg_stop, server_);
  while (stopped.wait_for(std::chrono::milliseconds(5)) == std::future_status::timeout)
    with_socket(at_, connect);
  stopped.wait();
}

int Exporter::answer(mg_connection* connection) {
  const mg_request_info& request = *mg_get_request_info(connection);
  const Routes& routes = static_cast<const Exporter*>(request.user_data)->routes_;
  const auto route = routes.find(std::string_view(request.local_uri != nullptr ? request.local_uri : ""));
  const std::string_view method = request.request_method;
  int status = method != "GET" && method != "HEAD" ? 405 : 404;
  Page page{.text = "get /metrics, /healthz or /readyz\n"};
  if (status == 404 && route != routes.end()) {
    try {
      page = route->second();
    } catch (const std::exception& error) {
      page = {false, error.what()};
    }
    status = page.ok ? 200 : 503;
  }
  const std::string response = fmt::format(
      "HTTP/1.1 {} {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\nContent-Length: {}\r\n"
      "Connection: close\r\n\r\n{}",
      status, mg_get_response_code_text(connection, status), page.text.size(),
      method == "HEAD" ? "" : page.text);
  mg_write(connection, response.data(), response.size());
  return status;
}

}  // namespace tagwire::telemetry
