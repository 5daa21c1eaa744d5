// Answers each kind of control message, enforces the quotas, and cleans up after a client that leaves.
#include "engine/daemon/control_server.hpp"

#include <linux/sockios.h>
#include <malloc.h>
#include <sys/ioctl.h>

#include <fmt/format.h>

#include "engine/base/text.hpp"
#include "engine/daemon/passed_identity.hpp"
#include "engine/ipc/control_socket.hpp"
#include "engine/runtime/credentials.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::daemon {
namespace {

using namespace std::chrono_literals;
using Kind = ipc::Request::Kind;

constexpr std::size_t kMaxOrphans = 256;
constexpr auto kOrphanTime = 2s;
constexpr std::size_t kMaxName = 32;
constexpr std::uint16_t kFirstUnprivilegedPort = 1024;

Error refusal(const std::string& why) { return {Error::Kind::system, why}; }

int last_of(std::span<const pmd_glue::UniqueFd> files) { return files.empty() ? -1 : files.back().get(); }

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

ControlServer::ControlServer(Settings settings, Log log)
    : settings_(std::move(settings)),
      log_(std::move(log)),

      listener_(settings_.socket, settings_.group, disposer_),
      seal_(settings_.socket),
      cores_(settings_.node, &seal_.node_key()),
      ready_(epoll_create1(EPOLL_CLOEXEC)),
      monitor_(cores_.info(), cores_.shards(),
               {[this](telemetry::Report& report) { metrics_.add_metrics(report); },
                [this] { return admitting_.load(); }}) {
  try {
    monitor_.serve(settings_.node.metrics);
  } catch (const Error& error) {
    if (!settings_.metrics_optional) throw;
    log_(Severity::warning, error.what());
  }
  open_responder();
  listener_.open();
  if (!watch(ready_, listener_.descriptor())) throw runtime::no_descriptor();
}

// If the port is taken, that is logged once, and it is tried again at each tick.
void ControlServer::open_responder() try {
  if (settings_.answers_pings && admitting_) responder_.open();
  responder_failed_ = false;
} catch (const Error& error) {
  if (!std::exchange(responder_failed_, true))
    log_(Severity::warning,
         fmt::format("it answers no ping until UDP port {} is free: {}", kPingPort, error.what()));
}

Duration ControlServer::patience() const { return orphans_.empty() ? Duration::max() : 2ms; }

void ControlServer::serve() {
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
      drop_client(found->second);
  }
  if (knocked) accept_client();

  if (orphans_.empty()) return;
  const Time now = Time::clock::now();
  std::erase_if(orphans_,
                [now](const Orphan& orphan) { return orphan.lease->closed() || now >= orphan.deadline; });
  while (orphans_.size() > kMaxOrphans) orphans_.pop_front();
  // The heap would otherwise stay as large as the most that ever lingered at once.
  if (orphans_.empty()) malloc_trim(0);
}

void ControlServer::note(Severity severity, const Client& client, const std::string& event) const {
  log_(severity, fmt::format("client {} ({}pid {}, user {}) {}", client.number,
                             client.name.empty() ? "" : client.name + ", ", client.credentials.pid,
                             client.credentials.uid, event));
}

std::optional<std::string> ControlServer::refusal_for(const ControlListener::Connection& connection) const {
  if (auto refusal_for = listener_.refusal_for(connection)) return refusal_for;
  const Quotas& quotas = settings_.quotas;
  if (disposer_.backlog(connection.credentials.uid) >= quotas.clients_per_user + kMaxOrphans)
    return "closing a descriptor from this user blocks; end the program that sent it";
  if (clients_.size() >= quotas.clients)
    return fmt::format("it has {} clients already; end some, or raise max_clients", clients_.size());
  const auto same_user = [&](const auto& each) {
    return each.second.credentials.uid == connection.credentials.uid;
  };
  if (std::ranges::count_if(clients_, same_user) < quotas.clients_per_user) return std::nullopt;
  return fmt::format("this user has {} clients already; end some, or raise max_clients_per_user",
                     quotas.clients_per_user);
}

void ControlServer::accept_client() {
  std::optional<ControlListener::Connection> connection = listener_.accept();
  if (!connection) return;
  const auto why = refusal_for(*connection);
  Client client{std::move(*connection), ++last_number_};
  const int socket = client.socket.get();
  if (why) {
    ipc::send_message(socket, ipc::write_refusal(refusal(*why)));
    metrics_.refused();
    note(Severity::warning, client, "is refused: " + *why);
  } else if (watch(ready_, socket)) {
    clients_.emplace(socket, std::move(client));
    return;
  }
  hang_up(client);
}

void ControlServer::hang_up(ControlListener::Connection& connection) {
  shutdown(connection.socket.get(), SHUT_RDWR);
  disposer_.close(connection.credentials.uid, std::move(connection.socket));
}

// False if the client is to go.
bool ControlServer::answer(Client& client) {
  std::vector<pmd_glue::UniqueFd> files;
  const auto text = ipc::receive_request(client.socket.get(), files);
  const bool stays = text && !has_unread_reply(client.socket.get()) && answer(client, *text, files);
  const uid_t user = client.credentials.uid;
  for (pmd_glue::UniqueFd& file : files) disposer_.close(user, std::move(file));
  return stays &&
         (files.empty() || disposer_.backlog(user) < settings_.quotas.clients_per_user + kMaxOrphans);
}

bool ControlServer::answer(Client& client, const std::string& text,
                           std::span<const pmd_glue::UniqueFd> files) {
  const int socket = client.socket.get();
  try {
    const ipc::Request request = ipc::read_request(text);
    if ((request.kind == Kind::attach) == (client.memory != nullptr))
      throw refusal("a client attaches first, and once; report this, with the library's version");
    ipc::Reply reply;
    switch (request.kind) {
      case Kind::attach: return attach(client, request);
      case Kind::open: return open_endpoint(client, request, files);
      case Kind::release:
        release(client, ipc::number_of(request.endpoint.port, request.endpoint.member));
        break;
      case Kind::status: reply = {.info = cores_.info(), .counters = cores_.counters()}; break;
      case Kind::share: reply.area = share(client, last_of(files), request); break;
      case Kind::unshare: unshare(client, request.area.value_or(ipc::kMaxAreas)); break;
      case Kind::command: reply.text = command(client, request.text); break;
    }
    return ipc::send_message(socket, ipc::write_reply(request.kind, reply));
  } catch (const Error& error) {
    return ipc::send_message(socket, ipc::write_refusal(error));
  } catch (const std::bad_alloc&) {
    return ipc::send_message(socket,
                             ipc::write_refusal(refusal("it is out of memory; end some of its clients")));
  }
}

bool ControlServer::attach(Client& client, const ipc::Request& request) {
  client.name = base::printable(request.text.substr(0, kMaxName));
  if (request.version != ipc::kClientProtocol) {
    const Error mismatch = ipc::version_mismatch(request.version, ipc::kClientProtocol);
    metrics_.refused();
    note(Severity::warning, client, fmt::format("is refused: {}", mismatch.what()));
    return ipc::send_message(client.socket.get(), ipc::write_refusal(mismatch));
  }
  client.memory = std::make_shared<pollers::ClientMemory>();
  metrics_.attached(client.number, client.name);
  note(Severity::detail, client, "has attached");

  const NodeOptions& node = settings_.node;
  const pmd_glue::LinkStatus link = cores_.shards().front()->link().status();
  ipc::Reply reply{.version = ipc::kClientProtocol,
                   .info = cores_.info(),
                   .dscp = node.dscp,
                   .vlan = node.vlan,
                   .gateway = node.gateway,
                   .interface = link.interface,
                   .interface_mtu = link.interface_mtu,
                   .memory = settings_.quotas.memory_mib << 20};
  const transport::Credentials& credentials = cores_.credentials();
  if (credentials.security == Security::gcm)
    std::ranges::transform(credentials.cluster_keys, std::back_inserter(reply.key_fingerprints),
                           runtime::fingerprint_of);
  return ipc::send_message(client.socket.get(), ipc::write_reply(Kind::attach, reply));
}

std::uint64_t ControlServer::share(Client& client, int file, const ipc::Request& request) {
  const Range range = request.range;
  const std::size_t page = ipc::check_sealed_file(file, range);
  const std::uint64_t quota = settings_.quotas.memory_mib;
  if (range.length > std::min((quota << 20) - client.memory->size(), std::uint64_t{1} << ipc::kAreaShift))
    throw refusal(
        fmt::format("this client may share {} MiB in all; free some, or raise client_memory_mib", quota));
  std::shared_ptr<std::byte> mapping = ipc::map_shared(file, range);
  std::byte* const start = mapping.get();
  auto unmap = [mapping = std::move(mapping), disposer = disposer_, user = client.credentials.uid](
                   std::byte*) mutable { disposer.dispose(user, std::move(mapping)); };
  if (const auto area = client.memory->add({start, std::move(unmap)}, range.length, page, request.area))
    return *area;
  throw refusal(
      fmt::format("this client shares {} areas already; use fewer and larger ones", ipc::kMaxAreas));
}

void ControlServer::unshare(Client& client, std::uint64_t area) {
  const ConstBytes bytes = client.memory->close(area);
  if (bytes.empty())
    throw refusal("this client shares no such area; report this, with the library's version");
  bool used = inspector_.captures_into(bytes);
  for (const auto& [number, lease] : client.endpoints)
    core_of(lease).call([&, &engine = *lease->attachment.engine] { used |= engine.uses(bytes); });
  if (!used) return client.memory->remove(area);
  client.memory->reopen(area);
  throw refusal("an operation still uses that memory; wait for its completion before you free it");
}

void ControlServer::make_way(const Client& client, const EndpointOptions& options) {
  for (const auto& [socket, other] : clients_) {
    const auto has_port = [&](const auto& each) { return each.second->attachment.port == options.port; };
    if (options.members > 1 && other.credentials.uid != client.credentials.uid &&
        std::ranges::any_of(other.endpoints, has_port))
      throw refusal(fmt::format("another user has UDP port {}; choose another", options.port));
  }
  // A server that has been killed gets its port back at once.
  std::erase_if(orphans_,
                [&](const Orphan& orphan) { return orphan.lease->attachment.port == options.port; });
  if (options.port == kPingPort) responder_.close();
}

bool ControlServer::open_endpoint(Client& client, const ipc::Request& request,
                                  std::span<const pmd_glue::UniqueFd> files) {
  const runtime::Identity identity = take_identity(last_of(files), request);
  EndpointOptions options = request.endpoint;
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
  make_way(client, options);

  ipc::Handles handles;
  pollers::PollerPool::Lease lease;
  try {
    std::optional<pollers::Inheritance> inheritance;
    if (request.continues) inheritance = seal_.open(files);
    lease =
        cores_.admit(options, {.memory = client.memory, .inheritance = inheritance ? &*inheritance : nullptr},
                     handles, identity);
  } catch (const Error& error) {
    if (request.continues)
      note(Severity::warning, client,
           fmt::format("lost its endpoint on port {}: {}", options.port, error.what()));
    throw;
  }
  metrics_.add_endpoint(client.number, *lease);
  client.endpoints.emplace(ipc::number_of(handles.address.port, options.member), std::move(lease));
  const std::array ends{handles.file.get(), handles.doorbell.get(), handles.completions.get(),
                        handles.service.get()};
  return ipc::send_message(client.socket.get(),
                           ipc::write_reply(Kind::open, {.address = handles.address,
                                                         .max_operations = handles.max_operations,
                                                         .max_peers = options.max_peers,
                                                         .unexpected_bytes = options.unexpected_bytes}),
                           std::span(ends).first(request.continues ? 0 : ends.size()));
}

std::string ControlServer::command(const Client& client, const std::string& line) {
  const auto describe = [this](const Client& each) {
    const ClientMetrics::Traffic traffic = metrics_.traffic_of(each.number);
    monitor::Client described{
        each.number,          each.name,      static_cast<std::uint32_t>(each.credentials.pid),
        each.credentials.uid, each.owner,     {},
        each.memory,          traffic.copied, traffic.direct};
    for (const auto& [number, lease] : each.endpoints) described.ports.insert(lease->attachment.port);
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

void ControlServer::release(Client& client, std::uint32_t number) {
  report_faults(client);
  client.faulted.erase(number);
  const auto held = client.endpoints.extract(number);
  if (!held) throw refusal("this client has no such endpoint; report this, with the library's version");
  metrics_.remove_endpoint(client.number, *held.mapped());
}

void ControlServer::tick() {
  listener_.show_life();
  open_responder();
  for (auto& [socket, client] : clients_) report_faults(client);
}

void ControlServer::report_faults(Client& client) {
  for (const auto& [number, lease] : client.endpoints) {
    if (lease->fault() == nullptr || !client.faulted.insert(number).second) continue;
    metrics_.faulted();
    note(Severity::warning, client,
         fmt::format("lost its endpoint on port {}: {}", lease->attachment.port, lease->fault()));
  }
}

void ControlServer::drop_client(Client& client) {
  while (!client.endpoints.empty()) {
    auto& [number, lease] = *client.endpoints.begin();
    if (lease->closed() || lease->fault() != nullptr) {
      release(client, number);
      continue;
    }
    pollers::PollingCore& core = core_of(lease);
    core.call([&core, &served = *lease] {
      core.shard().wake(served.attachment);
      served.abandon();
    });
    metrics_.remove_endpoint(client.number, *lease);
    orphans_.push_back({std::move(lease), Time::clock::now() + kOrphanTime});
    client.endpoints.erase(client.endpoints.begin());
  }
  inspector_.forget(client.number);
  metrics_.left(client.number);
  note(Severity::detail, client, "has left");
  const int socket = client.socket.get();
  epoll_ctl(ready_.get(), EPOLL_CTL_DEL, socket, nullptr);
  hang_up(client);
  clients_.erase(socket);
}

void ControlServer::reload() {
  NodeOptions node = settings_.node;
  // Named, so that one which has gone is not made anew.
  if (cores_.credentials().security == Security::gcm && runtime::chosen_key_file(node).empty())
    node.key_file = runtime::user_key_path();
  transport::Credentials fresh = runtime::load_credentials(node);
  // Peers know the node by it, and sessions are bound to it.
  if (!settings_.node.node_key_file.empty() &&
      fresh.identity.public_key != cores_.credentials().identity.public_key)
    log_(Severity::warning, "the node key has changed; restart to use it");
  fresh.identity = cores_.credentials().identity;
  cores_.set_credentials(fresh);
}

}  // namespace tagwire::daemon
