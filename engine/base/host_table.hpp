// Gives each host a 32-bit number, so that an `Address` stays a small value whatever it names.
#pragma once

#include <atomic>
#include <mutex>

#include <boost/intrusive/set.hpp>

#include "engine/base/types.hpp"

namespace tagwire::base {

// What the `ip` of an `Address` stands for. It lies in the memory that the daemon shares with a client, so
// its fields may not move.
struct Host {
  [[nodiscard]] bool keyed() const { return key != PublicKey{}; }
  auto operator<=>(const Host&) const = default;

  Ip ip;
  Ip via{};         // set for a peer's further session, which came to this other address of ours
  PublicKey key{};  // the key that the host must prove, or zeros for any
};
static_assert(sizeof(Host) == 64);

// A plain IPv4 address is its own number. Any other host gets an entry, whose number is from 224.0.0.0/4:
// no peer can have a multicast address. An entry lasts while it is held. After that it lasts until the table
// is full and it is the one unused for longest, and then its number finds nothing.
//
// Any thread may call it. The data path calls only `pin_of`, which takes no lock.
class HostTable {
 public:
  static constexpr std::uint32_t kCapacity = 1 << 18;
  // What a number with a key asks for.
  struct Pin {
    std::uint32_t plain = 0;  // the number of the same host without the key
    PublicKey key{};
  };

  // The one that the C API's addresses refer to. It is never destroyed.
  static HostTable& of_process();
  static bool is_entry(std::uint32_t number) { return number >> 28 == 0xe; }
  static bool is_keyed(std::uint32_t number) { return number >> 27 == 0x1d; }

  explicit HostTable(std::uint32_t capacity = kCapacity) : capacity_(capacity) {}
  HostTable(const HostTable&) = delete;
  HostTable& operator=(const HostTable&) = delete;
  ~HostTable();

  // Each returns the number, or 0 if the table has no room or no such entry.
  std::uint32_t hold(const Host& host);
  std::uint32_t hold(std::uint32_t number);
  [[nodiscard]] std::uint32_t find(const Host& host) const;
  void release(std::uint32_t number);

  [[nodiscard]] std::optional<Host> at(std::uint32_t number) const;
  // Null unless the number has a key and is in the table.
  [[nodiscard]] const Pin* pin_of(std::uint32_t number) const;

 private:
  struct Entry : boost::intrusive::set_base_hook<>, Hook<Entry> {
    Host host;
    Pin pin;
    std::atomic<std::uint32_t> number{0};
    std::uint64_t holds = 0;
  };
  struct HostOf {
    using type = Host;  // NOLINT(readability-identifier-naming): Boost's name
    const Host& operator()(const Entry& entry) const { return entry.host; }
  };
  static constexpr std::uint32_t kPerBlock = 512;

  [[nodiscard]] Entry* entry_of(std::uint32_t number) const;
  Entry* find_room();
  std::uint32_t hold_locked(const Host& host);
  void release_locked(std::uint32_t number);

  mutable std::mutex mutex_;
  std::uint32_t capacity_;
  std::uint32_t size_ = 0;
  std::array<std::atomic<Entry*>, kCapacity / kPerBlock> blocks_{};
  boost::intrusive::set<Entry, boost::intrusive::key_of_value<HostOf>> by_host_;
  List<Entry, Entry> unused_;  // longest first
};

// Keeps a number in its table.
class HeldHost {
 public:
  HeldHost() = default;
  // It is empty if the table has no room for the host, or does not know the number.
  template <class HostOrNumber>
  HeldHost(HostTable& table, const HostOrNumber& host) : table_(&table), number_(table.hold(host)) {}
  HeldHost(const HeldHost& other) : table_(other.table_), number_(other ? table_->hold(other.number_) : 0) {}
  HeldHost& operator=(HeldHost other) {
    std::swap(table_, other.table_);
    std::swap(number_, other.number_);
    return *this;
  }
  ~HeldHost() {
    if (number_ != 0) table_->release(number_);
  }

  explicit operator bool() const { return number_ != 0; }
  [[nodiscard]] std::uint32_t number() const { return number_; }

 private:
  HostTable* table_ = nullptr;
  std::uint32_t number_ = 0;
};

// The IP address that a number of the process's table stands for, or none.
inline Ip ip_of(std::uint32_t number) { return HostTable::of_process().at(number).value_or(Host{}).ip; }
// Its number there, for good. Throws `Error` if there is no room.
std::uint32_t number_of(const Host& host);

}  // namespace tagwire::base
