// Reads and writes addresses as text.
#include <netdb.h>
#include <netinet/in.h>

#include <charconv>
#include <memory>

#include <fmt/format.h>

#include <tagwire/operation.hpp>

#include "engine/base/failure.hpp"
#include "engine/base/text.hpp"

namespace tagwire::os {
namespace {

Address parse_address(std::string_view text) {
  const auto fail = [&](std::string_view problem) {
    return Error(Error::Kind::configuration, fmt::format("address '{}': {}", text, problem));
  };
  const std::size_t colon = text.find(':');
  Address address{.port = kDefaultPort};
  if (colon != std::string_view::npos) {
    const char* const end = text.data() + text.size();
    const auto result = std::from_chars(text.data() + colon + 1, end, address.port);
    if (result.ec != std::errc() || result.ptr != end || address.port == 0) {
      throw fail("the port is not a number from 1 to 65535; write HOST[:PORT], with an IPv4 host");
    }
  }

  addrinfo hints{};
  hints.ai_family = AF_INET;
  hints.ai_socktype = SOCK_DGRAM;
  addrinfo* found = nullptr;
  const std::string host(text.substr(0, colon));
  if (host.empty()) throw fail("the host is missing; write HOST[:PORT]");
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &found); error != 0) {
    throw fail(
        fmt::format("the host is unknown ({}); check it, or give an IPv4 address", gai_strerror(error)));
  }
  address.ip = ntohl(reinterpret_cast<const sockaddr_in*>(found->ai_addr)->sin_addr.s_addr);
  freeaddrinfo(found);
  return address;
}

}  // namespace
}  // namespace tagwire::os

tw_status tw_address_parse(const char* text, tw_address* address) {
  using namespace tagwire;
  if (text == nullptr || address == nullptr) return base::fail_on_null();
  return base::guarded([&] {
    *address = tw_detail::to_c(os::parse_address(text));
    return TW_OK;
  });
}

tw_status tw_address_format(tw_address address, char* out, size_t size) {
  using namespace tagwire;
  if (out == nullptr) return base::fail_on_null();
  return base::guarded([&]() -> tw_status {
    const Address parts = tw_detail::from_c(address);
    const std::string text = fmt::format("{}:{}", base::dotted(parts.ip), parts.port);
    if (address > TW_ANY_ADDRESS)
      return base::fail(TW_INVALID_ARGUMENT, "the address is unknown; get one from tw_address_parse");
    if (text.size() >= size)
      return base::fail(TW_INVALID_ARGUMENT, "the text does not fit; give TW_ADDRESS_TEXT_SIZE bytes");
    out[text.copy(out, size)] = '\0';
    return TW_OK;
  });
}
