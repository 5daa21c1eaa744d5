// Makes areas of shared memory as they are needed, and tells the daemon of them.
#include "engine/backends/queued/shared_areas.hpp"

#include <fcntl.h>

#include <fmt/format.h>

#include "engine/runtime/links.hpp"

namespace tagwire::backends {
namespace {

using ipc::Request;

constexpr std::uint64_t kLeastHeap = 64 << 20;

}  // namespace

bool SharedAreas::offer_to(const std::shared_ptr<ControlClient>& control) {
  const std::scoped_lock lock(mutex_);
  remove_spares(nullptr);
  control_ = control;
  // Work that has been handed over names the areas by their numbers, so those that have one go first.
  areas_.sort([](const Area& one, const Area& other) { return one.number > other.number; });
  bool numbers_hold = true;
  for (Area& area : areas_) {
    try {
      share(area);
    } catch (const ControlClient::Absent&) {
      throw;
    } catch (const Error&) {
      // This daemon's quota is lower, so the area is copied.
      numbers_hold &= !area.number;
      area.number.reset();
      ++version_;
    }
  }
  return numbers_hold;
}

void SharedAreas::share(Area& area) {
  const Request request{
      .kind = Request::Kind::share, .range = {area.file_offset, area.window.size}, .area = area.number};
  area.number = control_->call(request, nullptr, std::array{area.file.get()}).area;
  ++version_;
}

SharedAreas::Area& SharedAreas::add(Area area) {
  area.given_up = control_->watch->given_up;
  try {
    share(area);
  } catch (const Error& error) {
    // Only a refusal is the caller's concern. The next daemon is offered the area.
    if (dynamic_cast<const ControlClient::Absent*>(&error) == nullptr && !control_->watch->silent()) throw;
  }
  return areas_.emplace_back(std::move(area));
}

void SharedAreas::remove(Areas::iterator area) {
  ++version_;
  if (area->number) control_->tell({.kind = Request::Kind::unshare, .area = area->number});
  areas_.erase(area);
}

void SharedAreas::remove_spares(const Area* kept) {
  for (auto next = areas_.begin(); next != areas_.end();) {
    const auto area = next++;
    if (area->buffers == 0 && &*area != kept) remove(area);
  }
}

// Each heap is a share of all before it, so that a few areas hold any amount.
SharedAreas::Area& SharedAreas::add_heap(std::size_t least) {
  remove_spares(nullptr);
  std::uint64_t total = 0;
  for (const Area& area : areas_) total += area.number ? area.window.size : 0;
  const std::uint64_t room = control_->attached.memory - std::min(total, control_->attached.memory);
  if (least > room) {
    throw Error(
        Error::Kind::system,
        fmt::format("cannot allocate {} bytes; free other buffers, or raise the daemon's client_memory_mib",
                    least));
  }
  const std::uint64_t size = SharedHeap::in_pages(std::clamp(std::max(kLeastHeap, total / 4), least, room));
  pmd_glue::UniqueFd file = ipc::make_sealed_file("tagwire-memory", size);
  auto heap = std::make_shared<SharedHeap>(ipc::map_shared(file.get(), {0, size}, /*accessible=*/false), size,
                                           /*accessible=*/false);
  return add({.window = heap->window(), .file = std::move(file), .heap = heap});
}

std::byte* SharedAreas::allocate(std::size_t size) {
  const std::scoped_lock lock(mutex_);
  const auto take = [&](Area& area) {
    std::byte* const start = area.heap->take(size);
    area.buffers += start != nullptr ? 1 : 0;
    return start;
  };
  for (Area& area : areas_) {
    if (!area.heap || !reusable(area)) continue;
    if (std::byte* const start = take(area)) return start;
  }
  std::byte* const start = take(add_heap(size));
  if (start == nullptr) throw std::bad_alloc();
  return start;
}

void SharedAreas::lend(Bytes bytes, int file, std::uint64_t offset) {
  pmd_glue::UniqueFd own(fcntl(file, F_DUPFD_CLOEXEC, 0));
  if (!own) throw runtime::no_descriptor();
  const std::scoped_lock lock(mutex_);
  remove_spares(nullptr);
  add({.window = ipc::Window::of(bytes), .file = std::move(own), .file_offset = offset, .buffers = 1});
}

void SharedAreas::free(Bytes bytes) {
  const std::scoped_lock lock(mutex_);
  const ipc::Window whole = ipc::Window::of(bytes);
  const auto area = std::ranges::find_if(areas_, [&](const Area& each) {
    return each.heap ? each.window.reaches({whole.base, whole.size})
                     : each.window.base == whole.base && each.window.size == whole.size;
  });
  const bool kept = area->heap && reusable(*area);
  if (kept) area->heap->give_back(bytes);
  // One empty heap stays, so that a loop of allocating and freeing does not go to the daemon each time.
  if (--area->buffers == 0) remove_spares(kept ? &*area : nullptr);
}

std::vector<SharedAreas::Reach> SharedAreas::reached() const {
  const std::scoped_lock lock(mutex_);
  std::vector<Reach> all;
  for (const Area& area : areas_) {
    if (area.number) all.push_back({area.window, *area.number << ipc::kAreaShift});
  }
  std::ranges::sort(all, {}, [](const Reach& each) { return each.window.base; });
  return all;
}

void AreaView::refresh() {
  version_ = areas_->version();
  all_ = areas_->reached();
  last_ = {};
}

bool AreaView::look_up(Range segment) {
  const auto above = std::ranges::upper_bound(
      all_, segment.offset, {}, [](const SharedAreas::Reach& each) { return each.window.base; });
  if (above == all_.begin() || !std::prev(above)->window.reaches(segment)) return false;
  last_ = *std::prev(above);
  return true;
}

}  // namespace tagwire::backends
