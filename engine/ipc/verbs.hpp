#pragma once

#include "engine/ipc/layout.hpp"

namespace tagwire::ipc {

// The kind of an operation's last completion.
constexpr Kind last_kind_of(Verb verb) {
  constexpr std::array kKinds{Kind::send,   Kind::receive, Kind::release, Kind::receive,
                              Kind::target, Kind::region,  Kind::write,   Kind::read,
                              Kind::atomic, Kind::commit,  Kind::finish};
  return kKinds[static_cast<std::size_t>(verb) - static_cast<std::size_t>(Verb::send)];
}

template <class Low, class High>
constexpr std::uint8_t nibbles(Low low, High high) {
  return static_cast<std::uint8_t>(static_cast<unsigned>(low) | (static_cast<unsigned>(high) << 4));
}
template <class Low>
constexpr Low low_nibble(std::uint8_t detail) {
  return static_cast<Low>(detail & 0xf);
}
template <class High>
constexpr High high_nibble(std::uint8_t detail) {
  return static_cast<High>(detail >> 4);
}

}  // namespace tagwire::ipc
