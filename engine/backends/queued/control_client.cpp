// Connects to the daemon, sends a control request, and waits for the reply.
#include "engine/backends/queued/control_client.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <system_error>
#include <thread>

#include "pmd_glue/default_link.hpp"

namespace tagwire::backends {
namespace {

using namespace std::chrono_literals;
using ipc::Request;

static_assert(ipc::kDefaultSocket.starts_with(pmd_glue::kDaemonFolder));

std::string with_path(const std::string& link) {
  return link == "daemon" ? "daemon:" + std::string(ipc::kDefaultSocket) : link;
}
std::string path_in(const std::string& link) { return link.substr(link.find(':') + 1); }

bool was_there_lately(const std::string& link) {
  struct stat facts{};
  if (stat((path_in(link) + std::string(ipc::kLockSuffix)).c_str(), &facts) != 0) return false;
  return std::chrono::abs(std::chrono::system_clock::now() -
                          std::chrono::system_clock::from_time_t(facts.st_mtime)) < ipc::kRestartTime;
}

}  // namespace

ControlClient::ControlClient(const std::string& name, std::shared_ptr<DaemonWatch> shared)
    : link(with_path(name)), watch(std::move(shared)) {
  const sockaddr_un address = ipc::socket_address(path_in(link));
  const timeval patience{watch->patience() / 1s, watch->patience() % 1s / 1us};
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  if (TEMP_FAILURE_RETRY(
          connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0) {
    const int cause = errno;
    const std::string cure = cause == EACCES ? "ask for access to the socket's folder" : "start tagwired";
    const char* const other =
        link == with_path("daemon")
            ? ", or do without its keys and allow-list with --link udp or TAGWIRE_LINK=udp"
            : ", or check the socket's path";
    const std::string problem =
        "no daemon answers (" + std::generic_category().message(cause) + "); " + cure + other;
    if (cause == ENOENT || cause == ECONNREFUSED) throw Absent(error(problem));
    throw error(problem);
  }
  attached = call({.version = ipc::kClientProtocol, .text = program_invocation_short_name});
  // An older daemon does not refuse, but answers with its own version.
  if (attached.version != ipc::kClientProtocol)
    throw error(ipc::version_mismatch(ipc::kClientProtocol, attached.version).what());
}

std::shared_ptr<ControlClient> ControlClient::await(const std::string& link) {
  // A daemon that crashes again and again must not keep the caller for ever.
  for (const Time end = Time::clock::now() + (3 * ipc::kRestartTime);; std::this_thread::sleep_for(20ms)) {
    try {
      return std::make_shared<ControlClient>(link);
    } catch (const Absent&) {
      if (!was_there_lately(with_path(link)) || Time::clock::now() >= end) throw;
    }
  }
}

bool ControlClient::hung_up() const {
  pollfd entry{socket_.get(), POLLRDHUP, 0};
  return poll(&entry, 1, 0) > 0;
}

// A daemon removes its socket as it begins to stop.
bool ControlClient::going() const { return hung_up() || access(path_in(link).c_str(), F_OK) != 0; }

bool ControlClient::owes_reply() {
  const std::scoped_lock lock(mutex_);
  return unanswered_.has_value();
}

void ControlClient::hang_up() const { shutdown(socket_.get(), SHUT_RDWR); }

void ControlClient::send(const Request& request, std::span<const int> files) {
  const std::string question = ipc::write_request(request);
  if (question.size() > ipc::kMaxRequest)
    throw error("the request is too long; shorten it", Error::Kind::configuration);
  // If this fails, the daemon's reason may be waiting.
  if (!ipc::send_message(socket_.get(), question, files) && !hung_up())
    throw error("cannot send it a request (" + std::generic_category().message(errno) +
                "); raise the limit on open files");
  unanswered_ = request;
}

std::string ControlClient::receive(std::vector<pmd_glue::UniqueFd>& descriptors) {
  const Time deadline = Time::clock::now() + watch->patience();
  for (pollfd entry{socket_.get(), POLLIN, 0}; poll(&entry, 1, 100) <= 0;) {
    if (Time::clock::now() < deadline) continue;
    watch->set_silent(true);
    throw error("the daemon does not answer; check that it is not stopped, and see its log");
  }
  unanswered_.reset();
  watch->set_silent(false);
  auto text = ipc::receive_message(socket_.get(), ipc::kMaxReply, descriptors);
  if (!text || keep_farewell(*text, descriptors))
    throw Absent(error(std::string(describe(Status::daemon_lost))));
  return std::move(*text);
}

bool ControlClient::keep_farewell(std::string_view text, std::vector<pmd_glue::UniqueFd>& descriptors) {
  const std::optional<std::uint32_t> endpoint = ipc::read_farewell(text);
  if (endpoint) farewells_[*endpoint] = std::exchange(descriptors, {});
  return endpoint.has_value();
}

ControlClient::Farewells ControlClient::take_farewells() {
  const std::scoped_lock lock(mutex_);
  for (std::vector<pmd_glue::UniqueFd> descriptors;
       const auto text = ipc::receive_message(socket_.get(), ipc::kMaxReply, descriptors);
       descriptors.clear())
    keep_farewell(*text, descriptors);
  return std::exchange(farewells_, {});
}

void ControlClient::catch_up() {
  while (unanswered_ || !untold_.empty()) {
    if (!unanswered_) {
      send(untold_.front());
      untold_.pop_front();
    }
    const Request asked = unanswered_.value_or(Request{});
    const Request::Kind kind = asked.kind;
    std::vector<pmd_glue::UniqueFd> descriptors;
    const std::string text = receive(descriptors);
    try {
      const ipc::Reply late = ipc::read_reply(kind, text);
      if (kind == Request::Kind::open)
        untold_.push_back({.kind = Request::Kind::release,
                           .endpoint = {.port = late.address.port, .member = asked.endpoint.member}});
      if (kind == Request::Kind::share)
        untold_.push_back({.kind = Request::Kind::unshare, .area = late.area});
    } catch (const Error&) {
      // A refusal grants nothing.
      continue;
    }
  }
}

ipc::Reply ControlClient::call(const Request& request, std::vector<pmd_glue::UniqueFd>* descriptors,
                               std::span<const int> files) {
  const std::scoped_lock lock(mutex_);
  catch_up();
  send(request, files);
  std::vector<pmd_glue::UniqueFd> unwanted;
  const std::string text = receive(descriptors != nullptr ? *descriptors : unwanted);
  try {
    return ipc::read_reply(request.kind, text);
  } catch (const Error& refusal) {
    throw error(refusal.what(), refusal.kind(), refusal.number());
  }
}

void ControlClient::tell(const Request& request) {
  const std::scoped_lock lock(mutex_);
  untold_.push_back(request);
  try {
    catch_up();
  } catch (const Error&) {
    // A daemon that has gone holds nothing.
    if (hung_up()) untold_.clear();
  }
}

}  // namespace tagwire::backends
