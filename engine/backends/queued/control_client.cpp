// Connects to the daemon, sends a control request, and waits for the reply.
#include "engine/backends/queued/control_client.hpp"

#include <poll.h>
#include <sys/socket.h>

#include <system_error>

namespace tagwire::backends {
namespace {

using ipc::Request;

constexpr int kAttachSeconds = 10;

}  // namespace

ControlClient::ControlClient(const std::string& name)
    : link(name == "daemon" ? "daemon:" + std::string(ipc::kDefaultSocket) : name) {
  const sockaddr_un address = ipc::socket_address(link.substr(link.find(':') + 1));
  const timeval patience{kAttachSeconds, 0};
  setsockopt(socket_.get(), SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  if (TEMP_FAILURE_RETRY(
          connect(socket_.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address)) != 0) {
    const char* cure = errno == EACCES ? "ask for access to the socket's folder"
                                       : "start tagwired, or check the socket's path";
    throw error("no daemon answers (" + std::generic_category().message(errno) + "); " + cure);
  }
  std::vector<pmd_glue::UniqueFd> descriptors;
  attached = call({.version = ipc::kClientProtocol, .text = program_invocation_short_name}, &descriptors);
  if (descriptors.empty()) throw error("cannot take its descriptor; raise the limit on open files");
  memory = std::move(descriptors[0]);
}

ipc::Reply ControlClient::call(const Request& request, std::vector<pmd_glue::UniqueFd>* descriptors) {
  const std::string question = ipc::write_request(request);
  if (question.size() > ipc::kMaxRequest)
    throw error("the request is too long; shorten it", Error::Kind::configuration);
  const std::scoped_lock lock(mutex_);
  // If this fails, the daemon's reason may be waiting.
  ipc::send_message(socket_.get(), question);
  pollfd entry{socket_.get(), POLLIN, 0};
  if (TEMP_FAILURE_RETRY(
          poll(&entry, 1, request.kind == Request::Kind::attach ? kAttachSeconds * 1000 : -1)) == 0)
    throw error("the daemon does not answer; check that it is not stopped, and see its log");
  const auto text = ipc::receive_message(socket_.get(), ipc::kMaxReply, descriptors);
  if (!text) throw error(std::string(describe(Status::daemon_lost)));
  try {
    return ipc::read_reply(request.kind, *text);
  } catch (const Error& refusal) {
    throw error(refusal.what(), refusal.kind());
  }
}

}  // namespace tagwire::backends
