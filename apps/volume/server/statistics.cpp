// Names the metrics of volumes.
#include "apps/volume/server/statistics.hpp"

#include "telemetry/report.hpp"

namespace tagwire::volume {

std::string Statistics::text(const ByVolume& all) {
  // In the order of `Verb` and of `Problem`.
  constexpr std::array kCommands{"read", "write", "flush", "discard", "write_zeroes"};
  constexpr std::array kReasons{"bad_request", "out_of_range",   "read_only", "fenced",
                                "old_epoch",   "unknown_writer", "busy",      "disk",
                                "gone",        "forbidden",      "no_volume", "which_volume"};
  const std::span volumes = std::span(all).subspan(1);
  telemetry::Report report;
  const auto by_command = [&](std::string_view name, std::string_view help, auto field) {
    report.begin(name, help);
    for (const auto& [volume, own] : volumes) {
      for (std::size_t index = 0; index < kCommands.size(); ++index)
        report.add({{"command", kCommands[index]}, {"volume", volume}}, own.commands[index].*field);
    }
  };
  const auto gauge = [&](std::string_view name, std::string_view help, auto field) {
    report.begin(name, help);
    for (const auto& [volume, own] : volumes)
      report.add({{"volume", volume}}, static_cast<double>(own.*field));
  };
  by_command("volume_command_seconds", "From the start of a command that succeeds to its answer.",
             &Command::latencies);
  by_command("volume_bytes_total", "Bytes that those commands covered.", &Command::bytes);
  report.begin("volume_errors_total", "Requests that were refused or failed.");
  for (const auto& [volume, own] : all) {
    for (std::size_t index = 0; index < kReasons.size(); ++index)
      report.add({{"reason", kReasons[index]}, {"volume", volume}}, own.errors[index]);
  }
  report.begin("volume_attachments_total", "Writers that took the volume, or came back to it.");
  for (const auto& [volume, own] : volumes) {
    report.add({{"kind", "new"}, {"volume", volume}}, own.attachments);
    report.add({{"kind", "resumed"}, {"volume", volume}}, own.resumptions);
  }
  gauge("volume_served", "Whether the server has the volume open.", &Statistics::served);
  gauge("volume_writer_attached", "Whether a writer has attached to this run, and has not detached.",
        &Statistics::has_writer);
  gauge("volume_commands_in_flight", "Commands that hold a buffer.", &Statistics::under_way);
  gauge("volume_size_bytes", "The volume's size.", &Statistics::size);
  return report.text();
}

}  // namespace tagwire::volume
