// Control messages as text, and back. Each reader throws `Error`, and passes over keys that it does not know.
#pragma once

#include <tagwire/tagwire.hpp>

namespace tagwire::ipc {

struct Request {
  enum class Kind : std::uint8_t { attach, status, open, release, command, share, unshare };

  Kind kind = Kind::attach;
  std::uint64_t version = 0;   // attach: of the client protocol
  std::string text{};          // attach: the program's name. command: a line for the daemon's program
  EndpointOptions endpoint{};  // open; for release, its port and member
  Range range{};               // share: of the file that comes with it
  std::optional<std::uint64_t> area{};  // unshare; for share, the number that it had in the last daemon
  bool continues = false;               // open: the descriptors of a farewell come first
  // Of open: what is in the last file that comes with it.
  bool has_key = false;
  std::vector<std::uint64_t> list_lengths{};
};

// A number for an endpoint among those of its client.
inline std::uint32_t number_of(std::uint16_t port, std::uint32_t member) { return port | (member << 16); }

struct Reply {
  std::uint64_t version = 0;
  // To attach and status.
  NodeInfo info{};
  Counters counters{};
  std::uint32_t dscp = 0;
  std::uint32_t vlan = 0;
  std::string gateway{};
  std::string interface{};
  std::uint32_t interface_mtu = 0;
  std::vector<PublicKey> key_fingerprints{};
  std::uint64_t memory = 0;
  // To open.
  Address address{};
  std::uint32_t max_operations = 0;
  std::uint32_t max_peers = 0;
  std::size_t unexpected_bytes = 0;
  // To share.
  std::uint64_t area = 0;
  // To command.
  std::string text{};
};

// What either side says when the two have different versions of the client protocol.
Error version_mismatch(std::uint64_t of_library, std::uint64_t of_daemon);

std::string write_request(const Request& request);
Request read_request(std::string_view text);

std::string write_reply(Request::Kind kind, const Reply& reply);
std::string write_refusal(const Error& error);
// A refusal is thrown.
Reply read_reply(Request::Kind kind, std::string_view text);

// The last messages of a daemon that stops cleanly: one for 0, and one with each endpoint's descriptors.
std::string write_farewell(std::uint32_t endpoint);
// Nothing for any other message.
std::optional<std::uint32_t> read_farewell(std::string_view text);

}  // namespace tagwire::ipc
