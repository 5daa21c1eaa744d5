// The process's table of the hosts that do not fit in an `Address`. No polling core uses it.
#pragma once

#include <atomic>
#include <mutex>

#include <boost/intrusive/set.hpp>

#include "engine/base/host.hpp"

namespace tagwire::base {

// An entry lasts while it is held. After that it lasts until the table is full and it is the one unused for
// longest, and then its number finds nothing. Any thread may call it, and `at` takes no lock.
class AddressTable {
 public:
  static constexpr std::uint32_t kCapacity = 1 << 18;
  // They are counted apart, so that a program that releases too often cannot end an endpoint's hold.
  enum class Holder : std::uint8_t { program, library };

  // The one that the C API's addresses refer to. It is never destroyed.
  static AddressTable& of_process();

  explicit AddressTable(std::uint32_t capacity = kCapacity) : capacity_(capacity) {}
  AddressTable(const AddressTable&) = delete;
  AddressTable& operator=(const AddressTable&) = delete;
  ~AddressTable();

  // Returns the host's number, or 0 if the table has no room.
  std::uint32_t hold(const Host& host, Holder holder);
  // False if that holder has no such entry.
  bool release(std::uint32_t number, Holder holder);
  [[nodiscard]] std::optional<Host> at(std::uint32_t number) const;

 private:
  struct Entry : boost::intrusive::set_base_hook<>, Hook<Entry> {
    Host host;
    std::atomic<std::uint32_t> number{0};
    std::array<std::uint64_t, 2> holds{};
  };
  struct HostOf {
    using type = Host;  // NOLINT(readability-identifier-naming): Boost's name
    const Host& operator()(const Entry& entry) const { return entry.host; }
  };
  static constexpr std::uint32_t kPerBlock = 512;

  [[nodiscard]] Entry* entry_of(std::uint32_t number) const;
  Entry* add(const Host& host);

  std::mutex mutex_;
  std::uint32_t capacity_;
  std::uint32_t size_ = 0;
  std::array<std::atomic<Entry*>, kCapacity / kPerBlock> blocks_{};
  boost::intrusive::set<Entry, boost::intrusive::key_of_value<HostOf>> by_host_;
  List<Entry, Entry> unused_;  // longest first
};

// These two are for the process's table.
inline Host host_of(std::uint32_t number) { return AddressTable::of_process().at(number).value_or(Host{}); }
inline Ip ip_of(std::uint32_t number) { return host_of(number).ip; }
// Holds the host there. Throws `Error` if there is no room.
std::uint32_t number_of(const Host& host, AddressTable::Holder holder = AddressTable::Holder::library);

}  // namespace tagwire::base
