// Makes, finds and reuses the entries of a host table.
#include "engine/base/host_table.hpp"

namespace tagwire::base {
namespace {

// A number has, from the top: the bits 1110, a bit for a key, a count of the entry's reuses, and its index.
constexpr std::uint32_t kFirstNumber = 0xe0000000;
constexpr std::uint32_t kKeyedBit = 0x08000000;

bool is_own_number(const Host& host) {
  return host.ip.is_v4() && !HostTable::is_entry(host.ip.to_v4()) && host == Host{host.ip};
}

}  // namespace

HostTable& HostTable::of_process() {
  static HostTable& table = *new HostTable;
  return table;
}

HostTable::~HostTable() {
  by_host_.clear();
  for (const auto& block : blocks_) delete[] block.load();
}

HostTable::Entry* HostTable::entry_of(std::uint32_t number) const {
  Entry* const block = blocks_[number % kCapacity / kPerBlock].load(std::memory_order_acquire);
  return block != nullptr && block[number % kPerBlock].number.load(std::memory_order_acquire) == number
             ? &block[number % kPerBlock]
             : nullptr;
}

// The entry keeps its last number, which has its index.
HostTable::Entry* HostTable::find_room() {
  if (size_ < capacity_) {
    auto& block = blocks_[size_ / kPerBlock];
    if (block == nullptr) block = new (std::nothrow) Entry[kPerBlock];
    if (block == nullptr) return nullptr;
    Entry& entry = block.load()[size_ % kPerBlock];
    entry.number = size_++;
    return &entry;
  }
  if (unused_.empty()) return nullptr;
  Entry& entry = unused_.front();
  unused_.pop_front();
  by_host_.erase(by_host_.iterator_to(entry));
  release_locked(entry.pin.plain);
  return &entry;
}

std::uint32_t HostTable::hold_locked(const Host& host) {  // NOLINT(misc-no-recursion): one level
  if (is_own_number(host)) return host.ip.to_v4();
  if (const auto found = by_host_.find(host); found != by_host_.end()) {
    unlist<Entry>(*found);
    ++found->holds;
    return found->number;
  }
  const std::uint32_t plain = host.keyed() ? hold_locked({host.ip, host.via}) : 0;
  Entry* const entry = host.keyed() && plain == 0 ? nullptr : find_room();
  if (entry == nullptr) {
    release_locked(plain);
    return 0;
  }
  const std::uint32_t next = (entry->number.exchange(0) + kCapacity) % kKeyedBit;
  entry->host = host;
  entry->pin = {plain, host.key};
  entry->holds = 1;
  by_host_.insert(*entry);
  return entry->number = kFirstNumber | (host.keyed() ? kKeyedBit : 0) | next;
}

void HostTable::release_locked(std::uint32_t number) {
  Entry* const entry = is_entry(number) ? entry_of(number) : nullptr;
  if (entry != nullptr && --entry->holds == 0) unused_.push_back(*entry);
}

std::uint32_t HostTable::hold(const Host& host) {
  if (is_own_number(host)) return host.ip.to_v4();
  const std::scoped_lock lock(mutex_);
  return hold_locked(host);
}

std::uint32_t HostTable::hold(std::uint32_t number) {
  if (!is_entry(number)) return number;
  const std::scoped_lock lock(mutex_);
  const Entry* const entry = entry_of(number);
  return entry != nullptr ? hold_locked(entry->host) : 0;
}

void HostTable::release(std::uint32_t number) {
  if (!is_entry(number)) return;
  const std::scoped_lock lock(mutex_);
  release_locked(number);
}

std::uint32_t HostTable::find(const Host& host) const {
  if (is_own_number(host)) return host.ip.to_v4();
  const std::scoped_lock lock(mutex_);
  const auto found = by_host_.find(host);
  return found != by_host_.end() ? found->number.load() : 0;
}

std::optional<Host> HostTable::at(std::uint32_t number) const {
  if (!is_entry(number)) return Host{Ip::v4(number)};
  const std::scoped_lock lock(mutex_);
  const Entry* const entry = entry_of(number);
  return entry != nullptr ? std::optional(entry->host) : std::nullopt;
}

const HostTable::Pin* HostTable::pin_of(std::uint32_t number) const {
  const Entry* const entry = is_keyed(number) ? entry_of(number) : nullptr;
  return entry != nullptr ? &entry->pin : nullptr;
}

std::uint32_t number_of(const Host& host) {
  const std::uint32_t number = HostTable::of_process().hold(host);
  if (number == 0 && !is_own_number(host))
    throw Error(Error::Kind::system, "this process names 262,144 hosts by IPv6 or by key already; use fewer");
  return number;
}

}  // namespace tagwire::base
