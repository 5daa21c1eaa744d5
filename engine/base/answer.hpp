// What comes back from the engine: completions, and the answers to questions.
//
// `Done` and `Answer` lie in the memory that the daemon shares with a client, so a change to them needs a
// new `ipc::kClientProtocol`.
#pragma once

#include <array>

#include "engine/base/host.hpp"

namespace tagwire::base {

// The engine keeps completions as the C API gives them out.
inline tw_completion to_c(const Completion& done) {
  return {.context = done.context,
          .status = static_cast<tw_status>(done.status),
          .kind = static_cast<std::uint8_t>(done.kind),
          .effect = static_cast<std::uint8_t>(done.effect),
          .access = static_cast<std::uint8_t>(done.access),
          .has_immediate = done.immediate.has_value(),
          .peer = tw_detail::to_c(done.peer),
          .tag = static_cast<std::uint64_t>(done.tag),
          .length = done.length,
          .offset = done.offset,
          .immediate = done.immediate.value_or(0),
          .code = done.code,
          .flags = done.last ? std::uint32_t{TW_LAST} : 0};
}

// A completion in one cache line. The low half of its context is the client's slot.
struct alignas(64) Done {
  std::uint32_t slot;
  std::uint32_t code;
  Kind kind;
  Status status;
  std::uint8_t effect;
  std::uint8_t access;
  std::uint8_t has_immediate;
  std::uint8_t flags;
  tw_address address;
  std::uint64_t identity;
  std::uint64_t tag;
  std::uint64_t length;
  std::uint64_t offset;
  std::uint64_t immediate;

  void set(const tw_completion& done) {
    slot = static_cast<std::uint32_t>(done.context);
    code = done.code;
    kind = static_cast<Kind>(done.kind);
    status = static_cast<Status>(done.status);
    effect = done.effect;
    access = done.access;
    has_immediate = done.has_immediate;
    flags = static_cast<std::uint8_t>(done.flags);
    address = done.peer.address;
    identity = done.peer.identity;
    tag = done.tag;
    length = done.length;
    offset = done.offset;
    immediate = done.immediate;
  }
  [[nodiscard]] tw_completion completion(std::uint64_t context) const {
    return {context,
            static_cast<tw_status>(status),
            static_cast<std::uint8_t>(kind),
            effect,
            access,
            has_immediate,
            {address, identity},
            tag,
            length,
            offset,
            immediate,
            code,
            flags};
  }
};

// Each question fills `yes`, and only the other fields that it is about.
struct Answer {
  bool yes;
  Done message;  // of `peek` and `claim`, with the message's handle as the `offset`
  std::array<std::byte, sizeof(Host)> sender;  // its `Host`, if the message has a handle for it
  PublicKey public_key;
  std::uint64_t mtu;
  std::int64_t round_trip_ns;
  std::uint64_t window;
  std::array<char, 4096> text;  // of `counters`: lines of a name, a space and a number, up to a zero byte
};

}  // namespace tagwire::base
