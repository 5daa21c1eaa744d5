// The areas of memory that one client shares with the daemon.
#pragma once

#include <memory>

#include "engine/ipc/layout.hpp"

namespace tagwire::pollers {

// The control thread changes the table while the polling cores read it.
//
// A client can punch a hole in its huge pages, and take the last free page of the machine. The daemon's next
// access would then end it with SIGBUS. So a handler puts a blank page there, and marks the client as broken.
class ClientMemory : public Hook<ClientMemory> {
 public:
  ClientMemory();
  ClientMemory(const ClientMemory&) = delete;
  ClientMemory& operator=(const ClientMemory&) = delete;
  ~ClientMemory();

  // For any thread. The address of a buffer that a ring names, or 0 if it lies in no area.
  [[nodiscard]] std::uintptr_t address_of(Range buffer) const {
    const std::uint64_t number = buffer.offset >> ipc::kAreaShift;
    if (number >= ipc::kMaxAreas) return 0;
    const Area& area = areas_[number];
    buffer.offset -= number << ipc::kAreaShift;
    const std::uint64_t open = area.open.load(std::memory_order_acquire);
    return open > 0 && ipc::Window{.size = open}.holds(buffer) ? area.window.base + buffer.offset : 0;
  }
  [[nodiscard]] bool broken() const { return broken_.load(std::memory_order_relaxed); }

  // The rest is for the control thread.
  [[nodiscard]] std::uint64_t size() const { return size_; }
  // Returns the area's number, or nothing if the table is full or the number that it asks for is taken.
  std::optional<std::uint64_t> add(std::shared_ptr<std::byte> mapping, std::uint64_t size, std::size_t page,
                                   std::optional<std::uint64_t> number = {});
  // The reverse of `address_of`, for a buffer that lies in an area. A core may call it for that thread.
  [[nodiscard]] std::uint64_t ring_offset(Range buffer) const;
  // What keeps the area of this buffer mapped. The buffer must lie in one.
  [[nodiscard]] std::shared_ptr<std::byte> mapping_of(Range buffer) const {
    return areas_[buffer.offset >> ipc::kAreaShift].mapping;
  }

  // An area goes in two steps. `close` makes new work miss it, and returns its bytes, or none if there is no
  // such area. Once every core has finished its turn, `remove` or `reopen` follows.
  ConstBytes close(std::uint64_t number);
  void remove(std::uint64_t number);
  void reopen(std::uint64_t number) { areas_[number].open = areas_[number].window.size; }

  // For the signal handler. False if the address is not this client's.
  bool patch(std::uintptr_t address);

 private:
  struct Area {
    std::atomic<std::uint64_t> open{0};  // its size, while work may name it
    ipc::Window window;
    std::size_t page = 0;
    std::shared_ptr<std::byte> mapping;
  };

  std::array<Area, ipc::kMaxAreas> areas_;
  std::uint64_t size_ = 0;
  std::atomic<bool> broken_{false};
};

}  // namespace tagwire::pollers
