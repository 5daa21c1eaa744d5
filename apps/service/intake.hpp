// A server's front: it receives requests, queues them by client, and lets the clients take turns.
#pragma once

#include <bitset>
#include <vector>

#include <boost/circular_buffer.hpp>

#include "apps/service/fault.hpp"
#include "apps/service/members.hpp"
#include "apps/service/protocol.hpp"

namespace tagwire::service {

// A request waits in its client's queue until the server has a buffer for it, and is then a job. A client
// that has a job gets more only while plenty are free. So those that freeze or die hold up no other.
//
// Its operations have the contexts from 2^63 up. Close the endpoints before this is destroyed.
template <class Request, class Problem>
class Intake {
 public:
  struct Limits {
    std::size_t clients = 0;  // with requests that wait or are at work
    std::size_t depth = 0;    // of a client's queue
    std::size_t jobs = 0;
    std::size_t share = 0;  // of those, for one client
  };

  // The record is free for another client once it has no request and no job.
  struct Client {
    Peer peer;
    boost::circular_buffer<Request> queue;
    std::size_t jobs = 0;
  };

  // `on_refusal` hears of each request that is refused, here or by `refuse`.
  Intake(Node& node, Members& members, const Service& service, Limits limits,
         std::function<void(Fault<Problem>)> on_refusal)
      : members_(members),
        service_(service),
        limits_(limits),
        on_refusal_(std::move(on_refusal)),
        memory_(node.allocate(members.all.size() * kBuffers * kBufferSize)) {
    clients_.reserve(limits.clients);
    post_buffers();
  }

  // Give it every completion. It returns false for one that is not its own.
  bool take(const Completion& done) {
    if (done.kind == Kind::daemon || done.context < kFirstContext) return false;
    const std::size_t index = done.context - kFirstContext;
    if (done.kind == Kind::release) {
      posted_.reset(index);
    } else if (done.status == Status::ok) {
      on_message(done, buffer(index).subspan(done.offset, done.length));
    }
    return true;
  }

  // Call it in each turn. It calls `start(client, request)` for one request of each client in turn, for as
  // long as `may_start(request)` agrees to any. Returns whether it has started one.
  template <class MayStart, class Start>
  bool start_jobs(MayStart may_start, Start start) {
    if (posted_.count() < members_.all.size() * kBuffers) post_buffers();
    bool started = false;
    for (std::size_t passed = 0; queued_ > 0 && passed < clients_.size();) {
      ++passed;
      Client& client = clients_[next_client_++ % clients_.size()];
      if (client.queue.empty() || !has_buffer_for(client) || !may_start(client.queue.front())) continue;
      const Request request = client.queue.front();
      client.queue.pop_front();
      --queued_;
      ++client.jobs;
      ++jobs_;
      start(client, request);
      started = true;
      passed = 0;
    }
    return started;
  }
  void end_job(Client& client) {
    --client.jobs;
    --jobs_;
  }

  // Give it the end of each of a job's operations. If the client has been lost, its requests need not wait
  // for buffers. Should it come back, it repeats them.
  void note_end(Client& client, Status status) {
    if (status != Status::peer_lost && status != Status::peer_closed && status != Status::peer_restarted &&
        status != Status::unreachable)
      return;
    for (const Request& request : client.queue) refuse(client.peer, request.target, {Problem::busy});
    queued_ -= client.queue.size();
    client.queue.clear();
  }

  // A `finish` fails only if the endpoint has closed, or the client has thousands of answers outstanding.
  void confirm(const Peer& client, Tag target) {
    static_cast<void>(members_.of(client).finish(client, target, 0));
  }
  void refuse(const Peer& client, Tag target, Fault<Problem> fault) {
    static_cast<void>(members_.of(client).finish(client, target, fault.code()));
    on_refusal_(fault);
  }

  // Forgets the requests that wait.
  void clear() {
    for (Client& client : clients_) client.queue.clear();
    queued_ = 0;
  }

 private:
  static constexpr std::size_t kBuffers = 4;  // for each member
  static constexpr std::size_t kBufferSize = 64 << 10;
  static constexpr std::uint64_t kFirstContext = std::uint64_t{1} << 63;

  // A quarter of the buffers is for clients that have none.
  [[nodiscard]] bool has_buffer_for(const Client& client) const {
    const std::size_t free = limits_.jobs - jobs_;
    return client.jobs == 0 ? free > 0
                            : limits_.share > client.jobs && free > (limits_.jobs / 4) + client.jobs;
  }

  [[nodiscard]] std::span<std::byte> buffer(std::size_t index) const {
    return memory_.bytes().subspan(index * kBufferSize, kBufferSize);
  }

  // Whatever has kept a buffer from being posted, such as a full endpoint or a lost daemon, the next turn
  // tries again. They take every tag, so that a client of the other service gets an answer.
  void post_buffers() {
    for (std::size_t index = 0; index < members_.all.size() * kBuffers; ++index) {
      if (posted_[index]) continue;
      posted_[index] = static_cast<bool>(members_.all[index / kBuffers].receive_many(
          service_.tag, buffer(index), {.ignore = ~std::uint64_t{0}, .context = kFirstContext + index}));
    }
  }

  void on_message(const Completion& done, std::span<const std::byte> message) {
    RequestHead head;
    if (message.size() < sizeof head || (done.tag != kStore.tag && done.tag != kVolume.tag))
      return on_refusal_({Problem::bad_request});
    std::memcpy(&head, message.data(), sizeof head);
    if (done.tag != service_.tag) {
      static_cast<void>(members_.of(done.peer).finish(done.peer, head.target, kOtherService));
      return on_refusal_({Problem::bad_request});
    }
    if (head.version != service_.version || message.size() != sizeof(Request))
      return refuse(done.peer, head.target, {Problem::bad_request});
    Client* const client = client_for(done.peer);
    if (client == nullptr || client->queue.full()) return refuse(done.peer, head.target, {Problem::busy});
    client->peer = done.peer;
    client->queue.push_back();
    std::memcpy(&client->queue.back(), message.data(), sizeof(Request));
    ++queued_;
  }

  Client* client_for(const Peer& peer) {
    Client* unused = nullptr;
    for (Client& client : clients_) {
      if (client.peer.identity() == peer.identity()) return &client;
      if (unused == nullptr && client.jobs + client.queue.size() == 0) unused = &client;
    }
    if (unused != nullptr || clients_.size() == limits_.clients) return unused;
    return &clients_.emplace_back(Client{.queue = boost::circular_buffer<Request>(limits_.depth)});
  }

  Members& members_;
  Service service_;
  Limits limits_;
  std::function<void(Fault<Problem>)> on_refusal_;
  SharedBuffer memory_;
  std::bitset<kBuffers * Members::kMost> posted_;
  std::vector<Client> clients_;
  std::size_t next_client_ = 0;
  std::size_t queued_ = 0;
  std::size_t jobs_ = 0;
};

}  // namespace tagwire::service
