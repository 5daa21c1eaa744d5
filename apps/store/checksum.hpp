// An object's checksum, which is XXH3 of 64 bits, as `xxhsum -H3` prints it.
#pragma once

#include <xxhash.h>

#include <cstdint>
#include <memory>
#include <span>

namespace tagwire::store {

class Checksum {
 public:
  Checksum() {
    if (!state_) throw std::bad_alloc();
    reset();
  }

  void reset() { XXH3_64bits_reset(state_.get()); }
  void add(std::span<const std::byte> bytes) { XXH3_64bits_update(state_.get(), bytes.data(), bytes.size()); }
  [[nodiscard]] std::uint64_t value() const { return XXH3_64bits_digest(state_.get()); }

 private:
  std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state_{XXH3_createState(), XXH3_freeState};
};

}  // namespace tagwire::store
