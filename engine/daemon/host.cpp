#include "engine/daemon/host.hpp"

#include <linux/sockios.h>
#include <sys/ioctl.h>

#include <fmt/format.h>

#include "engine/base/text.hpp"
#include "engine/daemon/control.hpp"
#include "engine/host/credentials.hpp"
#include "engine/host/links.hpp"

namespace tagwire::daemon {
namespace {

using namespace std::chrono_literals;
using Kind = Request::Kind;

constexpr std::size_t kMaxOrphans = 256;
constexpr auto kOrphanTime = 2s;
constexpr std::size_t kMaxName = 32;
constexpr std::uint16_t kFirstUnprivilegedPort = 1024;

Error refusal(const std::string& why) { return {Error::Kind::system, why}; }

bool watch(const pmd_glue::UniqueFd& set, int socket) {
  epoll_event event{.events = EPOLLIN, .data = {.fd = socket}};
  return epoll_ctl(set.get(), EPOLL_CTL_ADD, socket, &event) == 0;
}

// Replies that pile up unread would hold descriptors that no quota counts.
bool has_unread_reply(int socket) {
  int bytes = 0;
  return ioctl(socket, SIOCOUTQ, &bytes) != 0 || bytes > 0;
}

}  // namespace

Host::Host(Settings settings, Log log)
    : settings_(std::move(settings)),
      log_(std::move(log)),

      door_(settings_.socket, settings_.group),
      cores_(settings_.node),
      ready_(epoll_create1(EPOLL_CLOEXEC)),
      monitor_(cores_.info(), cores_.shards(),
               {[this](telemetry::Report& report) { census_.add_metrics(report); },
                [this] { return admitting_.load(); }}) {
  try {
    monitor_.serve(settings_.node.metrics);
  } catch (const Error& error) {
    if (!settings_.metrics_optional) throw;
    log_(Severity::warning, error.what());
  }
  door_.open();
  if (!watch(ready_, door_.descriptor())) throw host::no_descriptor();
}

Duration Host::patience() const { return orphans_.empty() ? Duration::max() : 2ms; }

void Host::serve() {
  std::array<epoll_event, 64> events;
  const int count = std::max(epoll_wait(ready_.get(), events.data(), events.size(), 0), 0);
  bool knocked = false;
  // Those that have left go first, since a newcomer may want their port or their place.
  std::ranges::partition(std::span(events).first(count),
                         [](epoll_event event) { return (event.events & EPOLLHUP) != 0; });
  for (const epoll_event& event : std::span(events).first(count)) {
    const auto found = clients_.find(int{event.data.fd});
    knocked |= found == clients_.end();
    if (found != clients_.end() && ((event.events & EPOLLHUP) != 0 || !answer(found->second)))
      dismiss(found->second);
  }
  if (knocked) welcome();

  const Time now = Time::clock::now();
  std::erase_if(orphans_,
                [now](const Orphan& orphan) { return orphan.tenancy->closed() || now >= orphan.deadline; });
  while (orphans_.size() > kMaxOrphans) orphans_.pop_front();
}

void Host::note(Severity severity, const Client& client, const std::string& event) const {
  log_(severity, fmt::format("client {} ({}pid {}, user {}) {}", client.number,
                             client.name.empty() ? "" : client.name + ", ", client.credentials.pid,
                             client.credentials.uid, event));
}

std::optional<std::string> Host::objection(const Door::Visitor& visitor) const {
  if (auto objection = door_.objection(visitor)) return objection;
  const Quotas& quotas = settings_.quotas;
  if (clients_.size() >= quotas.clients)
    return fmt::format("it has {} clients already; end some, or raise max_clients", clients_.size());
  const auto same_user = [&](const auto& each) {
    return each.second.credentials.uid == visitor.credentials.uid;
  };
  if (std::ranges::count_if(clients_, same_user) < quotas.clients_per_user) return std::nullopt;
  return fmt::format("this user has {} clients already; end some, or raise max_clients_per_user",
                     quotas.clients_per_user);
}

void Host::welcome() {
  std::optional<Door::Visitor> visitor = door_.accept();
  if (!visitor) return;
  const auto why = objection(*visitor);
  Client client{std::move(*visitor), ++last_number_};
  const int socket = client.socket.get();
  if (why) {
    send_message(socket, write_refusal(refusal(*why)));
    census_.refused();
    note(Severity::warning, client, "is refused: " + *why);
  } else if (watch(ready_, socket)) {
    clients_.emplace(socket, std::move(client));
  }
}

// False if the client is to go.
bool Host::answer(Client& client) {
  const int socket = client.socket.get();
  const auto text = receive_message(socket, kMaxRequest);
  if (!text || has_unread_reply(socket)) return false;
  try {
    const Request request = read_request(*text);
    if ((request.kind == Kind::attach) == (client.memory.mapping != nullptr))
      throw refusal("a client attaches first, and once; report this, with the library's version");
    Reply reply;
    switch (request.kind) {
      case Kind::attach: return attach(client, request);
      case Kind::open: return open_endpoint(client, request.endpoint);
      case Kind::release: release(client, request.endpoint.port); break;
      case Kind::status: reply = {.info = cores_.info(), .counters = cores_.counters()}; break;
      case Kind::command: reply.text = command(client, request.text); break;
    }
    return send_message(socket, write_reply(request.kind, reply));
  } catch (const Error& error) {
    return send_message(socket, write_refusal(error));
  } catch (const std::bad_alloc&) {
    return send_message(socket, write_refusal(refusal("it is out of memory; end some of its clients")));
  }
}

bool Host::attach(Client& client, const Request& request) {
  if (request.version == 0) throw refusal("the client names no version of the protocol; upgrade its library");
  const std::uint64_t size = settings_.quotas.memory_mib << 20;
  const pmd_glue::UniqueFd file = queues::make_sealed_file("tagwire-memory", size);
  client.memory.mapping = queues::map_shared(file, size);
  client.memory.window = {reinterpret_cast<std::uintptr_t>(client.memory.mapping.get()), size};
  client.name = base::printable(request.text.substr(0, kMaxName));
  census_.attached(client.name);
  note(Severity::detail, client, "has attached");

  const NodeOptions& node = settings_.node;
  Reply reply{.version = std::min(request.version, kClientProtocol),
              .info = cores_.info(),
              .dscp = node.dscp,
              .vlan = node.vlan,
              .gateway = node.gateway,
              .memory = size};
  const transport::Credentials& credentials = cores_.credentials();
  if (credentials.security == Security::gcm)
    reply.key_fingerprints.push_back(fingerprint_of(credentials.cluster_key));
  if (credentials.second_key) reply.key_fingerprints.push_back(fingerprint_of(*credentials.second_key));
  return send_message(client.socket.get(), write_reply(Kind::attach, reply), std::array{file.get()});
}

bool Host::open_endpoint(Client& client, EndpointOptions options) {
  const Quotas& quotas = settings_.quotas;
  if (!admitting_) throw refusal("it is stopping; attach again when it is back");
  if (client.endpoints.size() >= quotas.endpoints)
    throw refusal(fmt::format("this client has {} endpoints already; close one, or raise client_endpoints",
                              quotas.endpoints));
  if (options.port != 0 && options.port < kFirstUnprivilegedPort && !client.owner)
    throw refusal(fmt::format("UDP port {} is for root; choose one from 1024 up", options.port));
  options.max_operations = std::min(options.max_operations, quotas.operations);
  options.max_peers = std::min(options.max_peers, quotas.peers);
  options.unexpected_bytes = std::min(options.unexpected_bytes, quotas.unexpected_mib << 20);
  // A server that has been killed gets its port back at once.
  std::erase_if(orphans_,
                [&](const Orphan& orphan) { return orphan.tenancy->attachment.port == options.port; });

  queues::Handles handles;
  cores::Cores::Tenancy tenancy = cores_.admit(options, client.memory, handles);
  client.endpoints.emplace(handles.address.port, std::move(tenancy));
  return send_message(
      client.socket.get(),
      write_reply(Kind::open, {.address = handles.address, .max_operations = handles.max_operations}),
      std::array{handles.file.get(), handles.doorbell.get(), handles.completions.get(),
                 handles.service.get()});
}

std::string Host::command(const Client& client, const std::string& line) {
  const auto describe = [](const Client& each) {
    monitor::Client described{
        each.number,          each.name,  static_cast<std::uint32_t>(each.credentials.pid),
        each.credentials.uid, each.owner, {},
        each.memory};
    for (const auto& [port, tenancy] : each.endpoints) described.ports.insert(port);
    return described;
  };
  std::vector<monitor::Client> all;
  all.reserve(clients_.size());
  for (const auto& [socket, each] : clients_) all.push_back(describe(each));
  std::ranges::sort(all, {}, &monitor::Client::number);
  std::string answer = inspector_.run(describe(client), line, std::move(all));
  // What changes the traffic, or looks into it, leaves a trace.
  if (!line.starts_with("show ") && !line.starts_with("flow list") && line != "capture stop")
    note(client.owner ? Severity::record : Severity::warning, client, "ran: " + line.substr(0, 200));
  return answer;
}

void Host::release(Client& client, std::uint16_t port) {
  report_faults(client);
  client.faulted.erase(port);
  if (client.endpoints.erase(port) == 0)
    throw refusal(
        fmt::format("this client has no endpoint on port {}; report this, with the library's version", port));
}

void Host::report_faults() {
  for (auto& [socket, client] : clients_) report_faults(client);
}

void Host::report_faults(Client& client) {
  for (const auto& [port, tenancy] : client.endpoints) {
    if (tenancy->fault() == nullptr || !client.faulted.insert(port).second) continue;
    census_.faulted();
    note(Severity::warning, client, fmt::format("lost its endpoint on port {}: {}", port, tenancy->fault()));
  }
}

void Host::dismiss(Client& client) {
  while (!client.endpoints.empty()) {
    auto& [port, tenancy] = *client.endpoints.begin();
    if (tenancy->closed() || tenancy->fault() != nullptr) {
      release(client, port);
      continue;
    }
    cores::PollingCore& core = core_of(tenancy);
    core.call([&core, &tenant = *tenancy] {
      core.shard().wake(tenant.attachment);
      tenant.abandon();
    });
    orphans_.push_back({std::move(tenancy), Time::clock::now() + kOrphanTime});
    client.endpoints.erase(client.endpoints.begin());
  }
  inspector_.forget(client.number);
  if (client.memory.mapping) census_.left(client.name);
  note(Severity::detail, client, "has left");
  epoll_ctl(ready_.get(), EPOLL_CTL_DEL, client.socket.get(), nullptr);
  clients_.erase(client.socket.get());
}

void Host::reload() {
  NodeOptions node = settings_.node;
  // Named, so that one which has gone is not made anew.
  if (cores_.credentials().security == Security::gcm && host::chosen_key_file(node).empty())
    node.key_file = host::user_key_path();
  transport::Credentials fresh = host::load_credentials(node);
  // Peers know the node by it, and sessions are bound to it.
  if (!settings_.node.node_key_file.empty() &&
      fresh.identity.public_key != cores_.credentials().identity.public_key)
    log_(Severity::warning, "the node key has changed; restart to use it");
  fresh.identity = cores_.credentials().identity;
  cores_.set_credentials(fresh);
}

bool Host::busy() {
  bool any = false;
  cores_.on_tenants([&](cores::Tenant& tenant) { any |= tenant.attachment.core->busy(); });
  return any;
}

void Host::retire() {
  cores_.on_tenants([](cores::Tenant& tenant) { tenant.service.retire(); });
}

bool Host::retired() {
  bool all = true;
  cores_.on_tenants([&](cores::Tenant& tenant) { all &= tenant.closed(); });
  return all;
}

}  // namespace tagwire::daemon
