// The entry point that libFuzzer calls, which passes the input to the fuzz target's `run`.
#include "tests/fuzz/input.hpp"

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name
extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  tagwire::fuzz::Input input(std::as_bytes(std::span(data, size)));
  tagwire::fuzz::run(input);
  return 0;
}
