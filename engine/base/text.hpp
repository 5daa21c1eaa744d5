// Text helpers for error messages and logs.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace tagwire::base {

// `text` with control characters and bytes that are not UTF-8 written as \xNN, so that it stays one line
// and cannot steer a terminal.
std::string printable(std::string_view text);

// The name that takes the fewest edits to make of `text`, for "did you mean". There must be one.
std::string_view nearest(std::string_view text, std::span<const std::string_view> names);

}  // namespace tagwire::base
