// Plain records in a row of bytes, for a reader that has the same layout of each.
#pragma once

#include <cstring>
#include <vector>

#include <tagwire/status.hpp>

#include "engine/base/types.hpp"

namespace tagwire::base {

// It checks only that the bytes suffice, so they must come from a writer that is trusted.
class Archive {
 public:
  template <class... Records>
  void put(const Records&... records) {
    static_assert((std::is_trivially_copyable_v<Records> && ...));
    (put_bytes(std::as_bytes(std::span(&records, 1))), ...);
  }
  void put_bytes(ConstBytes more) { bytes.insert(bytes.end(), more.begin(), more.end()); }

  // These throw `Error`.
  template <class... Records>
  void take(Records&... records) {
    static_assert((std::is_trivially_copyable_v<Records> && ...));
    (std::memcpy(static_cast<void*>(&records), take_bytes(sizeof records).data(), sizeof records), ...);
  }
  template <class Record>
  Record take() {
    Record record{};
    take(record);
    return record;
  }
  ConstBytes take_bytes(std::size_t size) {
    require(size <= bytes.size() - taken_);
    return std::span(bytes).subspan(std::exchange(taken_, taken_ + size), size);
  }
  static void require(bool fits) {
    if (!fits) throw Error(Error::Kind::system, "what the last daemon has handed over does not fit this one");
  }

  // A list has `next` before each item, and `end` behind the last. `more` reads either.
  void next() { put(true); }
  void end() { put(false); }
  bool more() { return take<bool>(); }

  std::vector<std::byte> bytes;

 private:
  std::size_t taken_ = 0;
};

}  // namespace tagwire::base
