// Makes the versions that one command puts, and cuts their bytes into records.
#pragma once

#include "apps/store/checksum.hpp"
#include "apps/store/client/catalog.hpp"

namespace tagwire::store {

class Author {
 public:
  // An object's bytes.
  struct Source {
    // Nothing if it has failed. `last` is set with the last piece.
    std::function<std::optional<Piece>(std::span<std::byte> room, bool& last)> read;
    // Called at the end. False if what was read must not be stored.
    std::function<bool(std::uint64_t checksum)> is_whole;
  };

  explicit Author(const Catalog& catalog) : copies_(static_cast<std::uint16_t>(catalog.mirrors().size())) {}

  // The same facts make the same version, so a put that is repeated is still one put.
  [[nodiscard]] Version version_of(Facts facts, std::uint16_t flags = 0) const {
    const std::uint64_t id = std::max<std::uint64_t>(hash_of(nonce_, facts, flags), 1);
    return {.id = id, .time = wall_clock(), .copies = copies_, .flags = flags, .facts = std::move(facts)};
  }

  // One name's put, through all its attempts.
  struct Put {
    std::string_view name;
    History replaced;
    std::optional<Version> sent;  // by the last attempt that has ended
    std::uint16_t flags = 0;
  };

  // Sends the bytes, with these facts and their own size and checksum. False if the put was withdrawn.
  bool send(Sender& sender, const Group& group, Put& put, Facts facts, const Source& source);
  // For a folder, or for mirrors that have the bytes.
  void send_without_bytes(Sender& sender, const Group& group, Put& put, Facts facts) const;

 private:
  [[nodiscard]] Record last_record(Put& put, Facts facts) const;

  std::uint64_t nonce_ = service::random_id();
  std::uint16_t copies_;
  std::unique_ptr<std::array<std::byte, kChunk>> buffer_ =
      std::make_unique_for_overwrite<std::array<std::byte, kChunk>>();
  Checksum checksum_;
};

}  // namespace tagwire::store
