// Turns a volume's name into a number, and its error codes into words.
#include "apps/volume/protocol.hpp"

#include <xxhash.h>

namespace tagwire::volume {

std::uint64_t number_of(std::string_view name) { return XXH3_64bits(name.data(), name.size()); }

std::string explain(Fault fault) {
  switch (fault.problem) {
    case Problem::none: return "success";
    case Problem::bad_request:
      return "the server did not understand the request; check that both run the same version";
    case Problem::out_of_range: return "the request is out of range; keep it within the volume's size";
    case Problem::read_only: return "the volume is read-only; serve and attach it without --read-only";
    case Problem::fenced: return "another writer has taken the volume; stop this one";
    case Problem::old_epoch: return "the server has restarted, or a flush has failed there";
    case Problem::unknown_writer:
      return "the server has no record of this attachment; serve the same file, with its state file";
    case Problem::busy: return "the server has too many clients; try again";
    case Problem::disk: return service::disk_failure(fault.error_number);
    case Problem::gone:
      return "the served file or device has been cut short, deleted or overwritten; restore it, and serve it "
             "again";
    case Problem::forbidden:
      return "the server does not allow this client that; add the client's key to its --readers or "
             "--writers, "
             "and give the client its --node-key-file";
    case Problem::no_volume:
      return "the server does not serve that volume; see `tagwire volume list`, and its log";
    case Problem::which_volume:
      return "the server has several volumes; give --name with one from `tagwire volume list`";
    case Problem::timed_out:
      return "the time-out has passed; check the server and its disk, or raise --timeout";
  }
  return "the server gave an unknown error; upgrade this client";
}

}  // namespace tagwire::volume
