// Gets the bytes of objects, and checks them.
#pragma once

#include "apps/store/client/catalog.hpp"

namespace tagwire::store {

// An object to get.
struct Wanted {
  std::string_view name;
  const Version* version = nullptr;
  std::vector<Copies::Source> sources;  // that are left to try
  bool exact = false;                   // otherwise a version that has replaced it meanwhile will do
  Mirror* served_by = nullptr;
};

// Where fetched objects go, one at a time.
class Destination {
 public:
  virtual ~Destination() = default;
  virtual void begin(const Wanted& object, const Version& version) = 0;
  // The last piece comes only once the whole has matched its checksum.
  virtual void write(const Piece& piece, bool last) = 0;
  // The object that has begun is void. False if its bytes cannot be taken back, which ends the fetch.
  virtual bool take_back() = 0;
  // This mirror could not give it.
  virtual void passed_over(const Wanted& object, const Mirror& mirror, Fault fault) = 0;
};

// A warning for a command on many objects.
std::string passed_over_text(const Wanted& object, const Mirror& mirror, Fault fault);

// Gets each object from the first of its sources that can give it. `flags` are those of a get's record.
void fetch(std::span<Wanted> objects, Destination& destination, std::uint16_t flags = 0);

}  // namespace tagwire::store
