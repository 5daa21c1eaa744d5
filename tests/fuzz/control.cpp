// The daemon's control messages, in both directions.
#include "engine/ipc/control_messages.hpp"
#include "tests/fuzz/input.hpp"

namespace tagwire::fuzz {

void run(Input& input) {
  using ipc::Request;
  const auto kind = static_cast<Request::Kind>(input.byte() % 5);
  const bool is_request = input.byte() % 2 == 0;
  // A sound message, with pieces of it replaced.
  std::string text = is_request ? ipc::write_request({.kind = kind, .text = "name", .endpoint = {.core = 1}})
                                : ipc::write_reply(kind, {.counters = {{"a", 1}}, .key_fingerprints = {{}}});
  const std::array<std::string, 8> words{
      "-1", "1e99", "18446744073709551616", "[[[[", "null", "\"\\u0000\xff\"", "{}", "65536"};
  while (!input.empty()) {
    const std::size_t at = (input.byte() * text.size()) / 256;
    const std::uint8_t choice = input.byte();
    text.replace(at, input.number() % 16,
                 choice >= 128 ? words[choice % words.size()] : std::string(1, static_cast<char>(choice)));
  }
  try {
    if (!is_request) return static_cast<void>(ipc::read_reply(kind, text));
    const std::string again = ipc::write_request(ipc::read_request(text));
    require(ipc::write_request(ipc::read_request(again)) == again, "what is read is written as it was");
  } catch (const Error& error) {
    require(!ipc::write_refusal(error).empty(), "a refusal can be sent");
  }
}

}  // namespace tagwire::fuzz
