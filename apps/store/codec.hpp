// Turns the store's structs into bytes and back, for its messages and its index.
#pragma once

#include <cstdint>
#include <cstring>
#include <string>
#include <type_traits>
#include <vector>

namespace tagwire::store {

// A struct names its fields in `static void fields(auto& self, auto& code)`, and they follow one another in
// that order. A number is little-endian at its own width. A string or a list has its length first, in 32
// bits.
class Encoder {
 public:
  explicit Encoder(std::string& out) : out_(out) {}
  void operator()(const auto&... values) { (put(values), ...); }

 private:
  template <class Value>
  void put(const Value& value) {
    if constexpr (std::is_scalar_v<Value>) {
      out_.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else {
      Value::fields(value, *this);
    }
  }
  void put(const std::string& text) {
    put(static_cast<std::uint32_t>(text.size()));
    out_ += text;
  }
  template <class Value>
  void put(const std::vector<Value>& list) {
    put(static_cast<std::uint32_t>(list.size()));
    for (const Value& value : list) put(value);
  }

  std::string& out_;
};

class Decoder {
 public:
  explicit Decoder(std::string_view in) : in_(in) {}
  void operator()(auto&... values) { (get(values), ...); }
  [[nodiscard]] bool whole() const { return !failed_ && in_.empty(); }

 private:
  std::string_view take(std::size_t size) {
    failed_ |= size > in_.size();
    if (failed_) return {};
    const std::string_view taken = in_.substr(0, size);
    in_.remove_prefix(size);
    return taken;
  }
  std::uint32_t length() {
    std::uint32_t count = 0;
    get(count);
    return count;
  }
  template <class Value>
  void get(Value& value) {
    if constexpr (std::is_scalar_v<Value>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else {
      Value::fields(value, *this);
    }
  }
  void get(std::string& text) { text = take(length()); }
  template <class Value>
  void get(std::vector<Value>& list) {
    list.clear();
    for (std::uint32_t left = length(); left > 0 && !failed_; --left) get(list.emplace_back());
  }

  std::string_view in_;
  bool failed_ = false;
};

std::string encode(const auto&... values) {
  std::string out;
  Encoder{out}(values...);
  return out;
}

// False unless the bytes are exactly these values.
[[nodiscard]] bool decode(std::string_view bytes, auto&... values) {
  Decoder decoder(bytes);
  decoder(values...);
  return decoder.whole();
}

}  // namespace tagwire::store
