// Names a volume's metrics.
#include "apps/volume/statistics.hpp"

#include "telemetry/report.hpp"

namespace tagwire::volume {

std::string Statistics::text() const {
  // In the order of `Verb` and of `Problem`.
  constexpr std::array kCommands{"read", "write", "flush", "discard", "write_zeroes"};
  constexpr std::array kReasons{"bad_request",    "out_of_range", "read_only", "fenced", "old_epoch",
                                "unknown_writer", "busy",         "disk",      "gone",   "forbidden"};
  telemetry::Report report;
  report.begin("volume_command_seconds", "From the start of a command that succeeds to its answer.");
  for (std::size_t index = 0; index < commands.size(); ++index)
    report.add({{"command", kCommands[index]}}, commands[index].latencies);
  report.begin("volume_bytes_total", "Bytes that those commands covered.");
  for (std::size_t index = 0; index < commands.size(); ++index)
    report.add({{"command", kCommands[index]}}, commands[index].bytes);
  report.begin("volume_errors_total", "Requests that were refused or failed.");
  for (std::size_t index = 0; index < errors.size(); ++index)
    report.add({{"reason", kReasons[index]}}, errors[index]);
  report.begin("volume_attachments_total", "Writers that took the volume, or came back to it.");
  report.add({{"kind", "new"}}, attachments);
  report.add({{"kind", "resumed"}}, resumptions);
  report.begin("volume_writer_attached", "Whether a writer has attached to this run, and has not detached.");
  report.add({}, has_writer ? 1.0 : 0.0);
  report.begin("volume_commands_in_flight", "Commands that hold a buffer.");
  report.add({}, under_way);
  report.begin("volume_size_bytes", "The volume's size.");
  report.add({}, size);
  return report.text();
}

}  // namespace tagwire::volume
