// Makes, finds and reuses the entries of an address table.
#include "engine/base/address_table.hpp"

namespace tagwire::base {

AddressTable& AddressTable::of_process() {
  static AddressTable& table = *new AddressTable;
  return table;
}

AddressTable::~AddressTable() {
  by_host_.clear();
  for (const auto& block : blocks_) delete[] block.load();
}

AddressTable::Entry* AddressTable::entry_of(std::uint32_t number) const {
  Entry* const block = blocks_[number % kCapacity / kPerBlock].load(std::memory_order_acquire);
  return block != nullptr && block[number % kPerBlock].number == number ? &block[number % kPerBlock]
                                                                        : nullptr;
}

// A number has the entry's index in its low bits, and a count of its reuses above them.
AddressTable::Entry* AddressTable::add(const Host& host) {
  Entry* entry = nullptr;
  std::uint32_t number = size_;
  if (size_ < capacity_) {
    auto& block = blocks_[size_ / kPerBlock];
    if (block == nullptr) block = new (std::nothrow) Entry[kPerBlock];
    if (block == nullptr) return nullptr;
    entry = &block.load()[size_++ % kPerBlock];
  } else {
    if (unused_.empty()) return nullptr;
    entry = &unused_.front();
    by_host_.erase(by_host_.iterator_to(*entry));
    number = entry->number.exchange(0) + kCapacity;
  }
  entry->host = host;
  entry->number = kFirstEntry + (number % (kFirstHandle - kFirstEntry));
  by_host_.insert(*entry);
  return entry;
}

std::uint32_t AddressTable::hold(const Host& host, Holder holder) {
  if (is_ipv4(host)) return host.ip.to_v4();
  const std::scoped_lock lock(mutex_);
  const auto found = by_host_.find(host);
  Entry* const entry = found != by_host_.end() ? &*found : add(host);
  if (entry == nullptr) return 0;
  unlist<Entry>(*entry);
  ++entry->holds[static_cast<std::size_t>(holder)];
  return entry->number;
}

bool AddressTable::release(std::uint32_t number, Holder holder) {
  if (is_ipv4(number)) return true;
  const std::scoped_lock lock(mutex_);
  Entry* const entry = entry_of(number);
  if (entry == nullptr || entry->holds[static_cast<std::size_t>(holder)] == 0) return false;
  --entry->holds[static_cast<std::size_t>(holder)];
  if (entry->holds[0] + entry->holds[1] == 0) unused_.push_back(*entry);
  return true;
}

// An entry that nobody holds may be reused meanwhile, so its number is read again.
std::optional<Host> AddressTable::at(std::uint32_t number) const {
  if (is_ipv4(number)) return Host{Ip::v4(number)};
  const Entry* const entry = entry_of(number);
  if (entry == nullptr) return std::nullopt;
  const Host host = entry->host;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  return entry->number == number ? std::optional(host) : std::nullopt;
}

std::uint32_t number_of(const Host& host, AddressTable::Holder holder) {
  const std::uint32_t number = AddressTable::of_process().hold(host, holder);
  if (number == 0 && !is_ipv4(host))
    throw Error(
        Error::Kind::system,
        "this process names 262,144 hosts by IPv6 or by key already; release some with tw_address_release");
  return number;
}

}  // namespace tagwire::base
