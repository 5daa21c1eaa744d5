// The memory that a node shares with its daemon: what it has allocated, and what the program has lent it.
#pragma once

#include <list>
#include <vector>

#include "engine/backends/queued/control_client.hpp"
#include "engine/backends/queued/shared_heap.hpp"

namespace tagwire::backends {

// Each area is a memfd, which is made when the others are full. An area that the present daemon does not have
// is no loss but of speed, since its buffers are then copied like any ordinary memory.
//
// Any thread may call it.
class SharedAreas {
 public:
  // An area as the daemon has it.
  struct Reach {
    ipc::Window window;
    std::uint64_t ring_offset;  // of its first byte
  };

  // Throws `Error`.
  explicit SharedAreas(const std::shared_ptr<ControlClient>& control) { offer_to(control); }
  // Shares all the areas with a new daemon. False if it refuses one that had a number. Throws `Error`.
  bool offer_to(const std::shared_ptr<ControlClient>& control);

  // Whole pages, zeroed. These two throw `Error`.
  std::byte* allocate(std::size_t size);
  void lend(Bytes bytes, int file, std::uint64_t offset);
  // Undoes either.
  void free(Bytes bytes);

  // It changes whenever `reached` does.
  [[nodiscard]] std::uint64_t version() const { return version_.load(std::memory_order_relaxed); }
  [[nodiscard]] std::vector<Reach> reached() const;

 private:
  struct Area {
    ipc::Window window;
    pmd_glue::UniqueFd file;
    std::uint64_t file_offset = 0;
    std::shared_ptr<SharedHeap> heap{};     // null if the area is lent
    std::size_t buffers = 0;                // that the program holds
    unsigned given_up = 0;                  // the watch's count when it was shared
    std::optional<std::uint64_t> number{};  // the daemon's
  };
  using Areas = std::list<Area>;

  // A daemon that was given up may yet wake, and finish a write. So its pages go to nobody else.
  [[nodiscard]] bool reusable(const Area& area) const { return area.given_up == control_->watch->given_up; }
  Area& add(Area area);
  void share(Area& area);
  void remove(Areas::iterator area);
  void remove_spares(const Area* kept);
  Area& add_heap(std::size_t least);

  mutable std::mutex mutex_;
  std::shared_ptr<ControlClient> control_;
  Areas areas_;
  std::atomic<std::uint64_t> version_{1};
};

// An endpoint's own copy of the areas, so that it needs a lock only when they have changed.
class AreaView {
 public:
  // With null, the engine is in this process and reaches everything.
  explicit AreaView(const SharedAreas* areas) : areas_(areas) {
    if (areas == nullptr) last_ = {{0, ~std::uint64_t{0}}, 0};
  }

  // Where the ring has this segment, or nothing if it is ordinary memory. An empty one is anywhere.
  std::optional<std::uint64_t> find(Range segment) {
    if (areas_ != nullptr && version_ != areas_->version()) refresh();
    if (!last_.window.reaches(segment) && !look_up(segment))
      return segment.length == 0 ? std::optional(0UL) : std::nullopt;
    return last_.ring_offset + (segment.offset - last_.window.base);
  }

 private:
  void refresh();
  bool look_up(Range segment);

  const SharedAreas* areas_;
  std::uint64_t version_ = 0;
  SharedAreas::Reach last_{};
  std::vector<SharedAreas::Reach> all_;  // by address
};

}  // namespace tagwire::backends
