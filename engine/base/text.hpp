#pragma once

#include <string>
#include <string_view>

namespace tagwire::base {

// `text` with control characters and bytes that are not UTF-8 written as \xNN, so that it stays one line
// and cannot steer a terminal.
std::string printable(std::string_view text);

}  // namespace tagwire::base
