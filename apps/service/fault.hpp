// Why a server could not do a request, in a form that travels as the code of a `finish`.
#pragma once

#include <cerrno>
#include <cstdint>
#include <string>
#include <system_error>

namespace tagwire::service {

// `Problem` is the service's own enum of 16 bits, in which 0 means none.
template <class Problem>
struct Fault {
  Problem problem{};
  std::uint16_t error_number = 0;  // Linux's

  static Fault from_errno(Problem problem, int number = errno) {
    return {problem, static_cast<std::uint16_t>(number)};
  }
  static Fault from_code(std::uint32_t code) {
    return {static_cast<Problem>(code & 0xffff), static_cast<std::uint16_t>(code >> 16)};
  }
  [[nodiscard]] std::uint32_t code() const {
    return static_cast<std::uint32_t>(problem) | (std::uint32_t{error_number} << 16);
  }
  explicit operator bool() const { return problem != Problem{}; }
};

inline std::string error_text(int number = errno) { return std::generic_category().message(number); }

constexpr bool is_disk_full(int number) { return number == ENOSPC || number == EDQUOT; }

// The cause and the cure, for an error of a server's disk.
inline std::string disk_failure(int number) {
  return "the server's disk failed (" + error_text(number) +
         (is_disk_full(number) ? "); free some space there" : "); check it");
}

}  // namespace tagwire::service
