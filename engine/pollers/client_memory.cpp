// Adds and removes a client's areas, and survives the loss of a page in one.
#include "engine/pollers/client_memory.hpp"

#include <sys/mman.h>

#include <csignal>
#include <mutex>

#include "engine/base/archive.hpp"

namespace tagwire::pollers {
namespace {

// No thread touches a client's memory while it holds this lock, so the handler may take it.
struct Registry {
  std::mutex mutex;
  List<ClientMemory, ClientMemory> clients;
  struct sigaction before{};
};
Registry& registry();

void on_bus_error(int /*signal*/, siginfo_t* info, void* /*context*/) {
  const std::scoped_lock lock(registry().mutex);
  for (ClientMemory& client : registry().clients) {
    if (client.patch(reinterpret_cast<std::uintptr_t>(info->si_addr))) return;
  }
  // It is no client's doing, so it has its usual effect.
  sigaction(SIGBUS, &registry().before, nullptr);
  static_cast<void>(raise(SIGBUS));
}

// It is never destroyed, since a thread that releases memory may outlive `main`.
Registry& registry() {
  static Registry* const one = [] {
    auto* made = new Registry;
    struct sigaction action{};
    action.sa_sigaction = on_bus_error;
    action.sa_flags = SA_SIGINFO;
    sigaction(SIGBUS, &action, &made->before);
    return made;
  }();
  return *one;
}

}  // namespace

ClientMemory::ClientMemory() {
  const std::scoped_lock lock(registry().mutex);
  registry().clients.push_back(*this);
}

ClientMemory::~ClientMemory() {
  const std::scoped_lock lock(registry().mutex);
  unlist<ClientMemory>(*this);
}

std::optional<std::uint64_t> ClientMemory::add(std::shared_ptr<std::byte> mapping, std::uint64_t size,
                                               std::size_t page, std::optional<std::uint64_t> number) {
  auto* const area = number ? areas_.begin() + std::min(*number, areas_.size())
                            : std::ranges::find(areas_, nullptr, &Area::mapping);
  if (area == areas_.end() || area->mapping) return std::nullopt;
  const std::scoped_lock lock(registry().mutex);
  area->window = ipc::Window::of({mapping.get(), size});
  area->page = page;
  area->mapping = std::move(mapping);
  area->open = size;
  size_ += size;
  return area - areas_.begin();
}

std::uint64_t ClientMemory::ring_offset(Range buffer) const {
  const auto* const area =
      std::ranges::find_if(areas_, [&](const Area& each) { return each.window.reaches(buffer); });
  base::Archive::require(area != areas_.end());
  return (static_cast<std::uint64_t>(area - areas_.begin()) << ipc::kAreaShift) +
         (buffer.offset - area->window.base);
}

ConstBytes ClientMemory::close(std::uint64_t number) {
  if (number >= areas_.size()) return {};
  return {areas_[number].mapping.get(), areas_[number].open.exchange(0)};
}

void ClientMemory::remove(std::uint64_t number) {
  const std::shared_ptr<std::byte> mapping = std::move(areas_[number].mapping);
  const std::scoped_lock lock(registry().mutex);
  size_ -= std::exchange(areas_[number].window, {}).size;
}

bool ClientMemory::patch(std::uintptr_t address) {
  const auto* const area =
      std::ranges::find_if(areas_, [&](const Area& each) { return each.window.reaches({address, 1}); });
  if (area == areas_.end()) return false;
  broken_ = true;
  const Bytes page = base::bytes_of({address / area->page * area->page, area->page});
  return mmap(page.data(), page.size(), PROT_READ | PROT_WRITE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1,
              0) != MAP_FAILED;
}

}  // namespace tagwire::pollers
