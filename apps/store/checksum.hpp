// An object's checksum, which is XXH3 of 64 bits, as `xxhsum -H3` prints it.
#pragma once

#include <xxhash.h>

#include <memory>

#include "apps/store/codec.hpp"
#include "apps/store/piece.hpp"

namespace tagwire::store {

class Checksum {
 public:
  Checksum() {
    if (!state_) throw std::bad_alloc();
    reset();
  }

  void reset() {
    XXH3_64bits_reset(state_.get());
    size_ = 0;
  }
  void add(const Piece& piece) {
    piece.spell_out([this](std::span<const std::byte> bytes) {
      XXH3_64bits_update(state_.get(), bytes.data(), bytes.size());
    });
    size_ += piece.size();
  }
  [[nodiscard]] std::uint64_t value() const { return XXH3_64bits_digest(state_.get()); }
  [[nodiscard]] std::uint64_t size() const { return size_; }

 private:
  std::unique_ptr<XXH3_state_t, XXH_errorcode (*)(XXH3_state_t*)> state_{XXH3_createState(), XXH3_freeState};
  std::uint64_t size_ = 0;
};

// A number that stands for these values.
std::uint64_t hash_of(const auto&... values) {
  const std::string bytes = encode(values...);
  return XXH3_64bits(bytes.data(), bytes.size());
}

}  // namespace tagwire::store
