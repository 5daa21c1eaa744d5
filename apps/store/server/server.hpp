// The object store's server, which serves a folder on an endpoint.
#pragma once

#include <list>
#include <map>
#include <unordered_map>

#include "apps/service/request_buffers.hpp"
#include "apps/store/server/disk_threads.hpp"
#include "apps/store/server/job.hpp"

namespace tagwire::store {

// A request takes a buffer from a fixed pool, has its chunk moved by tagged RMA and by a disk thread, and
// gives the buffer back. A client has only a few buffers at a time, so one that stalls holds up no other.
class Server {
 public:
  // `on_news` gets each completion of `Kind::daemon`.
  Server(Node& node, Endpoint& endpoint, Folder& folder, std::function<void(const Completion&)> on_news)
      : endpoint_(endpoint),
        folder_(folder),
        on_news_(std::move(on_news)),
        requests_(node, endpoint, kRequestTag) {}

  // When it returns, the endpoint is closed and no draft is left. The endpoint's node must reattach.
  void run(const std::atomic<bool>& stop);

 private:
  static constexpr std::size_t kBuffers = 128;
  static constexpr std::size_t kBuffersPerClient = kWindow;
  static constexpr std::size_t kMaxTransfers = 512;
  static constexpr std::size_t kMaxTransfersPerClient = 16;

  using Buffer = std::array<std::byte, kChunk>;
  using Handler = std::function<void(const Completion&)>;
  using Id = std::pair<std::uint64_t, std::uint64_t>;  // the client's identity, and its number

  // A request at work.
  struct Step {
    Request request;
    Buffer* buffer = nullptr;
    bool fetching = false;
    Job::Answer answer;

    [[nodiscard]] std::span<std::byte> bytes() const { return std::span(*buffer).first(request.length); }
  };

  struct Transfer {
    Id id;
    Peer peer;
    std::uint16_t version = 0;
    Verb verb{};  // of its next request; a batch goes from `put` to `get`
    std::string name;
    std::unique_ptr<Job> job;
    std::map<std::uint64_t, Request> queue;  // by offset, since messages may complete in any order
    std::list<Step> for_disk;                // in the order of their offsets
    bool on_disk = false;                    // the first of those is
    std::size_t active = 0;                  // requests that have a buffer
    std::uint64_t next_offset = 0;
    bool ended = false;  // no further request will be taken
    Fault fault;
    std::optional<Operation> watch;  // ends if the client closes or is lost
  };

  template <class Post>
  std::optional<Operation> post(Post post, Handler then);
  void dispatch(const Completion& done);
  void on_request(const Peer& from, std::span<const std::byte> message);
  Transfer* begin(const Peer& from, const Request& request);
  void answer(const Peer& to, Tag target, Fault fault);

  void abandon(Transfer& transfer);
  void advance();
  [[nodiscard]] bool may_start(const Transfer& transfer) const;
  void start(Transfer& transfer);
  void use_disk(Transfer& transfer);
  void after_disk(Transfer& transfer, Fault fault);
  void end(Transfer& transfer, Buffer* buffer, Fault fault);

  Endpoint& endpoint_;
  Folder& folder_;
  Handler on_news_;
  service::RequestBuffers requests_;
  // Untouched until they are used, and the last to be freed is the next.
  std::unique_ptr<Buffer[]> pool_ = std::make_unique_for_overwrite<Buffer[]>(kBuffers);
  std::vector<Buffer*> free_;
  std::map<Id, Transfer> transfers_;
  Id last_served_;
  std::unordered_map<std::uint64_t, Handler> handlers_;  // by context
  std::uint64_t last_context_ = 0;
  bool changed_ = false;
  bool daemon_stopping_ = false;
  DiskThreads disk_;
};

}  // namespace tagwire::store
