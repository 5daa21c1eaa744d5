// What the C API's opaque handles are. Only the library, its tool and its tests see this.
#pragma once

#include "engine/api/name_picker.hpp"
#include "engine/api/waiter.hpp"
#include "engine/backends/backend.hpp"
#include "engine/base/failure.hpp"
#include "pmd_glue/os/forks.hpp"

// NOLINTBEGIN(readability-identifier-naming): the names are the C API's

// In a forked child, inherited handles do nothing. They are not even freed.
struct tw_node : tagwire::pmd_glue::ForkGuard {
  explicit tw_node(std::shared_ptr<tagwire::backends::NodeBackend> own) : backend(std::move(own)) {}

  std::shared_ptr<tagwire::backends::NodeBackend> backend;  // its endpoints and memory share it
  std::shared_ptr<tagwire::api::CallLock> lock;             // null unless it is thread-safe or interruptible
  bool interruptible = false;
};

// Tags and keys are picked here, in every mode, so that no call has to wait for the engine to learn one.
struct tw_endpoint : tagwire::pmd_glue::ForkGuard {
  tw_endpoint(std::unique_ptr<tagwire::backends::EndpointBackend> own,
              const tagwire::crypto::Entropy& entropy,
              std::shared_ptr<tagwire::backends::NodeBackend> owner = nullptr)
      : node(std::move(owner)), backend(std::move(own)), names(entropy) {}

  std::shared_ptr<tagwire::backends::NodeBackend> node;
  std::unique_ptr<tagwire::backends::EndpointBackend> backend;
  tagwire::api::NamePicker names;
  std::shared_ptr<tagwire::api::CallLock> node_lock;
  std::optional<tagwire::api::Waiter> waiter;  // if the node has a lock

  // When the program may go to sleep on the descriptor.
  enum class Sleeps : std::uint8_t { never, after_empty_polls, after_preparing };
  Sleeps sleeps{};
};

// NOLINTEND(readability-identifier-naming)

namespace tagwire::api {

inline backends::NodeBackend& backend_of(const Node& node) { return *node.native_handle()->backend; }

inline std::unique_lock<CallLock> hold(const std::shared_ptr<CallLock>& lock) {
  return lock ? std::unique_lock(*lock) : std::unique_lock<CallLock>();
}

// Stores what `make` returns in `*result`, or null if it fails.
template <class Result, class Make>
tw_status produce(const tw_node* node, Result** result, Make make) {
  if (result != nullptr) *result = nullptr;
  if (node == nullptr || result == nullptr) return base::fail_on_null();
  return base::guarded([&] {
    const auto held = hold(node->inherited() ? nullptr : node->lock);
    *result = make();
    return TW_OK;
  });
}

inline backends::NodeBackend& own_backend(const tw_node* node) {
  if (!node->inherited()) return *node->backend;
  throw Error(Error::Kind::system, "this node was opened before a fork; open another in the child");
}

}  // namespace tagwire::api
