// Names a store's metrics.
#include "apps/store/server/statistics.hpp"

#include <sys/statvfs.h>

#include "telemetry/report.hpp"

namespace tagwire::store {

void Statistics::add(const Tally& tally) {
  std::ranges::transform(counts_, tally.of, counts_.begin(), std::plus());
}

std::string Statistics::text(const Folder& folder, std::size_t batches) const {
  // In the order of `Problem`.
  constexpr std::array kReasons{"",        "bad_request", "bad_name",  "missing", "symlink",   "not_a_file",
                                "busy",    "disk",        "flush",     "damaged", "forgotten", "withdrawn",
                                "changed", "contested",   "forbidden", "exists"};
  static_assert(kReasons.size() == std::tuple_size_v<decltype(errors_)>);
  telemetry::Report report;
  report.begin("store_info", "The store's identity, and whether its disk outlasts a power cut.");
  report.add({{"store", identity_text(folder.greeting().store)},
              {"durable", folder.greeting().in_memory != 0 ? "false" : "true"}},
             1.0);
  report.begin("store_objects_total", "Objects that were put, put again unchanged, got or removed.");
  report.add({{"operation", "put"}}, counts_[Tally::puts]);
  report.add({{"operation", "unchanged"}}, counts_[Tally::kept]);
  report.add({{"operation", "get"}}, counts_[Tally::gets]);
  report.add({{"operation", "remove"}}, counts_[Tally::removals]);
  report.begin("store_bytes_total", "Data that was put, got, or read for a check. Holes do not count.");
  report.add({{"operation", "put"}}, counts_[Tally::bytes_put]);
  report.add({{"operation", "get"}}, counts_[Tally::bytes_got]);
  report.add({{"operation", "check"}}, counts_[Tally::bytes_checked]);
  report.begin("store_damaged_total", "Times that a check found a copy unlike its checksum.");
  report.add({}, counts_[Tally::damaged]);
  report.begin("store_errors_total", "Requests and objects that were refused or failed.");
  for (std::size_t index = 1; index < errors_.size(); ++index)
    report.add({{"reason", kReasons[index]}}, errors_[index]);
  report.begin("store_clients", "Clients that have a batch.");
  report.add({}, batches);
  if (struct statvfs disk{}; fstatvfs(folder.home().root.get(), &disk) == 0) {
    report.begin("store_disk_bytes", "The size of the store's file system, and how much of it is free.");
    report.add({{"state", "size"}}, disk.f_blocks * disk.f_frsize);
    report.add({{"state", "free"}}, disk.f_bavail * disk.f_frsize);
  }
  return report.text();
}

}  // namespace tagwire::store
