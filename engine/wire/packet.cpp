// Encodes and decodes the parameters that a handshake carries.
#include "engine/wire/packet.hpp"

namespace tagwire::wire {

std::array<std::byte, Parameters::kSize> write_parameters(const Parameters& parameters) {
  std::array<std::byte, Parameters::kSize> bytes{};
  std::byte* out = bytes.data();
  put<std::uint64_t>(out, static_cast<std::uint64_t>(parameters.session));
  put<std::uint64_t>(out, static_cast<std::uint64_t>(parameters.current_session));
  put<std::uint64_t>(out, parameters.incarnation);
  put<std::uint64_t>(out, parameters.features);
  put<std::uint32_t>(out, parameters.max_datagram);
  put<std::uint32_t>(out, parameters.max_requests);
  put<std::uint32_t>(out, parameters.max_eager);
  return bytes;
}

std::optional<Parameters> read_parameters(ConstBytes payload) {
  if (payload.size() < Parameters::kSize) return std::nullopt;
  const std::byte* in = payload.data();
  const Parameters parameters{.session = SessionId{take<std::uint64_t>(in)},
                              .current_session = SessionId{take<std::uint64_t>(in)},
                              .incarnation = take<std::uint64_t>(in),
                              .features = take<std::uint64_t>(in),
                              .max_datagram = take<std::uint32_t>(in),
                              .max_requests = take<std::uint32_t>(in),
                              .max_eager = take<std::uint32_t>(in)};
  const auto session = static_cast<std::uint64_t>(parameters.session);
  if (session == 0 || session > kSessionIdMask || parameters.max_datagram < kMinDatagram ||
      parameters.max_requests < kMinRequests) {
    return std::nullopt;
  }
  return parameters;
}

}  // namespace tagwire::wire
