// Brings the endpoints to rest, and leaves each with its client for the next daemon.
#include <fmt/format.h>

#include "engine/daemon/control_server.hpp"
#include "engine/ipc/control_socket.hpp"

namespace tagwire::daemon {

using pollers::ServedEndpoint;

void ControlServer::drain() {
  admitting_ = false;
  epoll_ctl(ready_.get(), EPOLL_CTL_DEL, listener_.descriptor(), nullptr);
  listener_.close();
  cores_.on_endpoints([](ServedEndpoint& served) {
    served.can_pass_on() ? served.attachment.engine->drain() : served.attachment.engine->close();
  });
}

// A new receive may start a transfer, whose sender must still be there. So all stop together, or none does.
bool ControlServer::drained() {
  bool all = true;
  cores_.on_endpoints([&](ServedEndpoint& served) {
    all &= !served.can_pass_on() || served.attachment.engine->drained();
    served.service.park(all);
  });
  if (!all) cores_.on_endpoints([](ServedEndpoint& served) { served.service.park(false); });
  return all;
}

void ControlServer::suspend() {
  cores_.on_endpoints([](ServedEndpoint& served) {
    served.service.park(true);
    if (served.can_pass_on()) served.attachment.engine->suspend();
  });
}

bool ControlServer::suspended() {
  bool all = true;
  cores_.on_endpoints(
      [&](const ServedEndpoint& served) { all &= !served.attachment.engine->has_sessions(); });
  return all;
}

void ControlServer::hand_over() {
  for (auto& [socket, client] : clients_) {
    // Each message counts against this until the client has read it.
    const int room = 8 << 20;
    setsockopt(socket, SOL_SOCKET, SO_SNDBUF, &room, sizeof room);
    ipc::send_message(socket, ipc::write_farewell(0));
    for (const auto& [number, lease] : client.endpoints) hand_over(client, number, lease);
  }
  while (!clients_.empty()) drop_client(clients_.begin()->second);
}

void ControlServer::hand_over(Client& client, std::uint32_t number,
                              const pollers::PollerPool::Lease& lease) try {
  std::optional<pollers::Inheritance> inheritance;
  core_of(lease).call([&] {
    if (lease->attachment.engine->suspended()) inheritance = lease->pass_on();
  });
  if (!inheritance) return;
  const std::vector<pmd_glue::UniqueFd> files = seal_.close(std::move(*inheritance));
  std::array<int, HandoverSeal::kDescriptors> numbers{};
  std::ranges::transform(files, numbers.begin(), &pmd_glue::UniqueFd::get);
  if (!ipc::send_message(client.socket.get(), ipc::write_farewell(number), numbers))
    throw std::system_error(errno, std::generic_category());
} catch (const std::exception& error) {
  note(Severity::warning, client,
       fmt::format("lost its endpoint on port {}: {}", lease->attachment.port, error.what()));
}

}  // namespace tagwire::daemon
