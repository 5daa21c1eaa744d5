// Finds the mapping that holds an address range, and batches the flushes of each mapping.
#include "rma/persistent_mapping.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>

namespace tagwire::rma {
namespace {

std::uintptr_t address_of(Range range) { return reinterpret_cast<std::uintptr_t>(range.data()); }
std::uintptr_t start_of(const std::shared_ptr<PersistentMapping>& mapping) {
  return address_of(mapping->bytes());
}

}  // namespace

bool sync_pages(std::span<const Range> ascending) {
  const std::byte* end = ascending.front().data();
  for (const Range range : ascending) end = std::max(end, range.data() + range.size());
  const std::byte* const start =
      ascending.front().data() - (address_of(ascending.front()) % sysconf(_SC_PAGESIZE));
  return msync(const_cast<std::byte*>(start), static_cast<std::size_t>(end - start), MS_SYNC) == 0;
}

void PersistentMappings::add(std::shared_ptr<PersistentMapping> mapping) {
  const auto place = std::ranges::upper_bound(by_address_, start_of(mapping), {}, start_of);
  by_address_.insert(place, std::move(mapping));
}

void PersistentMappings::remove(const PersistentMapping& mapping) {
  std::erase_if(by_address_, [&](const auto& each) { return each.get() == &mapping; });
}

const std::shared_ptr<PersistentMapping>* PersistentMappings::find(Range range) const {
  // Adopted ones may overlap, so it need not be the nearest.
  for (auto above = std::ranges::upper_bound(by_address_, address_of(range), {}, start_of);
       above != by_address_.begin();) {
    const std::shared_ptr<PersistentMapping>& mapping = *--above;
    if (address_of(range) - start_of(mapping) + range.size() <= mapping->bytes().size()) return &mapping;
  }
  return nullptr;
}

void flush_together(std::span<FlushJob> jobs, std::vector<Range>& ranges) {
  std::ranges::sort(jobs, {}, [](const FlushJob& job) { return address_of(job.range); });
  for (auto first = jobs.begin(); first != jobs.end();) {
    ranges.clear();
    auto last = first;
    for (; last != jobs.end() && last->mapping == first->mapping; ++last) ranges.push_back(last->range);
    const bool succeeded = first->mapping && first->mapping->flush(ranges);
    for (; first != last; ++first) first->succeeded = succeeded;
  }
}

}  // namespace tagwire::rma
