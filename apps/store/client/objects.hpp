// Puts and gets the bytes of objects, with their checksums.
#pragma once

#include "apps/store/checksum.hpp"
#include "apps/store/client/catalog.hpp"

namespace tagwire::store {

// Cuts objects into the records of a put.
class ObjectSender {
 public:
  // Fills the buffer, except at the end, and returns how far. Nothing if it cannot.
  using Source = std::function<std::optional<std::size_t>(std::span<std::byte>)>;

  // `record` has the name and facts. Returns false if the source has failed, and the put is withdrawn.
  bool put(const Mirrors::Send& send, Record record, const Source& source);

 private:
  std::unique_ptr<std::array<std::byte, kChunk>> buffer_ =
      std::make_unique_for_overwrite<std::array<std::byte, kChunk>>();
  Checksum checksum_;
};

// An object to get.
struct Wanted {
  std::string_view name;
  const Copies* copies = nullptr;
  Group sources;  // that are left to try
  Mirror* served_by = nullptr;
};

// Where fetched objects go, one at a time.
class Destination {
 public:
  virtual ~Destination() = default;
  // The next piece. The last, which lacks `kMore`, comes only once the whole has matched its checksum.
  virtual void write(const Wanted& object, const Record& piece) = 0;
  // The pieces so far are void. False if they cannot be taken back, which ends the fetch.
  virtual bool take_back() = 0;
  // This mirror could not give it.
  virtual void passed_over(const Wanted& object, const Mirror& mirror, Fault fault) = 0;
};

// A warning for a command on many objects.
std::string passed_over_text(const Wanted& object, const Mirror& mirror, Fault fault);

// Gets each object from the first of its sources that can give it. `flags` are those of a get's record.
void fetch(Mirrors& mirrors, std::span<Wanted> objects, Destination& destination, std::uint16_t flags = 0);

}  // namespace tagwire::store
