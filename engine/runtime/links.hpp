// Links, with their errors and figures in the public API's terms.
#pragma once

#include <fcntl.h>

#include <tagwire/tagwire.hpp>

#include "engine/base/address_table.hpp"
#include "engine/transport/config.hpp"
#include "pmd_glue/link.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::runtime {

template <class Call>
auto translating_errors(Call call) {
  try {
    return call();
  } catch (const pmd_glue::LinkError& error) {
    const bool configuration = error.kind == pmd_glue::LinkError::Kind::configuration ||
                               error.kind == pmd_glue::LinkError::Kind::no_address;
    throw Error(configuration ? Error::Kind::configuration : Error::Kind::system, error.what(), error.number);
  } catch (const std::bad_alloc&) {
    throw Error(Error::Kind::system, "out of memory or address space; lower max_operations and max_peers",
                ENOMEM);
  }
}

inline Error no_descriptor() {
  return {Error::Kind::system, "cannot make a descriptor; raise the limit on open files", EMFILE};
}

// Throws `Error`.
inline pmd_glue::UniqueFd copy_of(const pmd_glue::UniqueFd& file) {
  pmd_glue::UniqueFd copy(fcntl(file.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) throw no_descriptor();
  return copy;
}

inline pmd_glue::LinkOptions link_options(const NodeOptions& options) {
  return {options.link,
          options.address,
          options.mtu,
          options.dscp,
          options.gateway,
          options.vlan,
          options.cores.empty() ? std::vector{pmd_glue::kAnyCpu} : options.cores,
          options.spin};
}

// One for each core, or one for none.
inline std::vector<std::unique_ptr<pmd_glue::Link>> open_links(const NodeOptions& options) {
  return translating_errors([&] { return pmd_glue::Link::open(link_options(options)); });
}

inline NodeInfo info_of(const std::string& name, const pmd_glue::Link& link,
                        const transport::Credentials& credentials) {
  const pmd_glue::LinkStatus status = link.status();
  const pmd_glue::LinkAddress own = link.address();
  return {.link = name,
          .cipher = std::string(crypto::PacketKey::name_of(credentials.security)),
          .ip = base::number_of({own.ip}),
          .mtu = own.mtu,
          .public_key = credentials.identity.public_key,
          .up = status.up,
          .interrupts = status.interrupts,
          .steering = status.steering,
          .steering_reason = status.steering_reason};
}

inline Counters counters_of(const pmd_glue::LinkCounters& frames) {
  return {{"frames_sent", frames.sent},
          {"frames_received", frames.received},
          {"frames_foreign", frames.foreign},
          {"frames_fragmented", frames.fragmented},
          {"frames_malformed", frames.malformed},
          {"frames_unsent", frames.unsent},
          {"frames_handed_off", frames.handed_off}};
}

}  // namespace tagwire::runtime
