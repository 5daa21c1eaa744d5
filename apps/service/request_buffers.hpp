// Keeps receives posted for a server's requests, through restarts of the daemon too.
#pragma once

#include <tagwire/tagwire.hpp>

namespace tagwire::service {

// Its operations have the contexts from 2^63 up. Close the endpoint before this is destroyed.
class RequestBuffers {
 public:
  RequestBuffers(Node& node, Endpoint& endpoint, Tag tag)
      : endpoint_(endpoint), tag_(tag), memory_(node.allocate(kCount * kSize)) {
    post_all();
  }

  // Give it every completion. It calls `on_request(peer, message)` for a request, and returns false if the
  // completion is not its own.
  template <class OnRequest>
  bool take(const Completion& done, OnRequest on_request) {
    if (done.kind == Kind::daemon && done.status == Status::ok) post_all();
    if (done.kind == Kind::daemon || done.context < kFirstContext) return false;
    const std::size_t index = done.context - kFirstContext;
    if (done.kind == Kind::release) {
      if (done.status != Status::daemon_lost) post(index);
    } else if (done.status == Status::ok) {
      on_request(done.peer, buffer(index).subspan(done.offset, done.length));
    }
    return true;
  }

 private:
  static constexpr std::size_t kCount = 4;
  static constexpr std::size_t kSize = 64 << 10;
  static constexpr std::uint64_t kFirstContext = std::uint64_t{1} << 63;

  [[nodiscard]] std::span<std::byte> buffer(std::size_t index) const {
    return memory_.bytes().subspan(index * kSize, kSize);
  }
  void post_all() {
    for (std::size_t index = 0; index < kCount; ++index) post(index);
  }
  // It fails only if the endpoint is closed or its daemon lost, since the buffer's release has just made
  // room.
  void post(std::size_t index) {
    static_cast<void>(endpoint_.receive_many(tag_, buffer(index), {.context = kFirstContext + index}));
  }

  Endpoint& endpoint_;
  Tag tag_;
  SharedBuffer memory_;
};

}  // namespace tagwire::service
