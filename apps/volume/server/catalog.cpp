// Brings the volumes that are served into line with those that are wanted.
#include "apps/volume/server/catalog.hpp"

namespace tagwire::volume {
namespace {

using namespace std::chrono_literals;

template <class T>
bool is_ready(const std::future<T>& future) {
  return future.valid() && future.wait_for(0s) == std::future_status::ready;
}

}  // namespace

void Catalog::set(Wishes wishes) {
  for (auto& [name, entry] : entries_) entry.wish.reset();
  for (auto& [name, wish] : wishes) entries_[name].wish = std::move(wish);
  for (auto& [name, entry] : entries_) {
    entry.tried = false;
    if (!entry.volume) continue;
    if (entry.wish) entry.volume->guard = entry.wish->guard;
    if (!entry.wish || !entry.wish->options.serves_as(entry.opened_with) || entry.volume->is_gone())
      withdraw(entry);
  }
  settled_ = false;
}

void Catalog::add(const std::string& name, Wish wish, Image image) {
  Entry& entry = entries_[name];
  entry.opened_with = wish.options;
  entry.wish = std::move(wish);
  serve(name, entry, std::move(image));
}

Export* Catalog::find(const Request& request, Problem& why) const {
  if (const auto found = by_number_.find(request.volume); found != by_number_.end()) return found->second;
  const bool any = (request.flags & Request::kAnyVolume) != 0;
  why = any && request.volume == 0 && entries_.size() > 1 ? Problem::which_volume : Problem::no_volume;
  return any && entries_.size() == 1 && !by_number_.empty() ? by_number_.begin()->second : nullptr;
}

void Catalog::tend_all() {
  if (jobs_.now < next_tending_) return;
  next_tending_ = jobs_.now + 1ms;
  settled_ = true;
  for (auto next = entries_.begin(); next != entries_.end();) {
    auto& [name, entry] = *next;
    try {
      tend(name, entry);
    } catch (const std::exception& error) {
      log_(fmt::format("{} is not served: {}", name, error.what()));
    }
    const bool busy = entry.leaving || entry.opening.valid();
    settled_ &= !busy && (entry.volume || entry.tried || !entry.wish);
    next = busy || entry.wish ? std::next(next) : entries_.erase(next);
  }
}

void Catalog::tend(const std::string& name, Entry& entry) {
  if (entry.leaving && entry.volume && entry.volume->is_idle()) {
    // If no thread can be started, it is closed on this one.
    entry.closing = std::async([volume = std::shared_ptr(std::move(entry.volume))]() mutable {
      std::exchange(volume, {})->close();
    });
  }
  if (entry.closing.valid() && entry.closing.wait_for(0s) != std::future_status::timeout) {
    entry.closing.get();
    entry.leaving = false;
  }
  if (is_ready(entry.opening)) serve(name, entry, entry.opening.get());
  if (entry.volume || entry.leaving || entry.opening.valid() || !entry.wish ||
      std::exchange(entry.tried, true))
    return;
  entry.opened_with = entry.wish->options;
  entry.opening = std::async(std::launch::async, Image::open, entry.opened_with, warn_);
}

void Catalog::serve(const std::string& name, Entry& entry, Image image) {
  // A client that has given no name asks for its volume by this.
  if (by_number_.contains(image.state.identity))
    throw image.medium.failure(
        "it is another of these volumes, or has a copy of its state file; remove that");
  DiskLoad& load = loads_[image.medium.disk_number()];
  entry.volume = std::make_unique<Export>(jobs_, std::move(image), load, log_for(name));
  if (!entry.wish || !entry.wish->options.serves_as(entry.opened_with)) return withdraw(entry);
  entry.volume->guard = entry.wish->guard;
  by_number_[number_of(name)] = by_number_[entry.volume->identity()] = entry.volume.get();
}

void Catalog::withdraw(Entry& entry) {
  entry.leaving = true;
  std::erase_if(by_number_, [&](const auto& each) { return each.second == entry.volume.get(); });
}

Log Catalog::log_for(const std::string& name) const {
  return [log = log_, name](const std::string& line) { log(name + ": " + line); };
}

}  // namespace tagwire::volume
