// A node's memory, beside a plain model of what it should hold.
#pragma once

#include <algorithm>
#include <vector>

#include <tagwire/tagwire.hpp>

#include "tests/patterns.hpp"

namespace tagwire::differential {

// A run of real bytes, and the same run of the model.
struct Piece {
  std::byte* real;
  std::byte* model;
  std::size_t size;
};

// A scatter/gather list.
class List {
 public:
  void add(Piece piece) { pieces_.push_back(piece); }
  void add(const List& other) { pieces_.insert(pieces_.end(), other.pieces_.begin(), other.pieces_.end()); }

  [[nodiscard]] std::size_t count() const { return pieces_.size(); }
  [[nodiscard]] std::size_t size() const {
    std::size_t total = 0;
    for (const Piece& piece : pieces_) total += piece.size;
    return total;
  }

  [[nodiscard]] List slice(std::size_t offset, std::size_t length) const {
    List part;
    for (const Piece& piece : pieces_) {
      const std::size_t skipped = std::min(offset, piece.size);
      const std::size_t taken = std::min(length, piece.size - skipped);
      if (taken > 0) part.add({piece.real + skipped, piece.model + skipped, taken});
      offset -= skipped;
      length -= taken;
    }
    return part;
  }

  [[nodiscard]] bool overlaps(const List& other) const {
    return std::ranges::any_of(pieces_, [&](const Piece& a) {
      return std::ranges::any_of(other.pieces_, [&](const Piece& b) {
        return a.real < b.real + b.size && b.real < a.real + a.size;
      });
    });
  }

  // The list as the API takes it. `Byte` is constant for a source.
  template <class Byte = std::byte>
  [[nodiscard]] std::vector<std::span<Byte>> spans() const {
    std::vector<std::span<Byte>> all;
    all.reserve(pieces_.size());
    for (const Piece& piece : pieces_) all.emplace_back(piece.real, piece.size);
    return all;
  }

  [[nodiscard]] Data modelled() const { return gather(&Piece::model); }
  [[nodiscard]] Data actual() const { return gather(&Piece::real); }

  // Stores as much of `data` in the model as fits.
  void model(std::span<const std::byte> data) const {
    for (const Piece& piece : pieces_) {
      const std::size_t size = std::min(piece.size, data.size());
      std::copy_n(data.begin(), size, piece.model);
      data = data.subspan(size);
    }
  }

 private:
  [[nodiscard]] Data gather(std::byte* Piece::* side) const {
    Data data;
    for (const Piece& piece : pieces_) data.insert(data.end(), piece.*side, piece.*side + piece.size);
    return data;
  }

  std::vector<Piece> pieces_;
};

// One block of ordinary memory, or of memory from `Node::allocate`.
class Block {
 public:
  static constexpr std::size_t kSize = 200'000;

  Block(Node& node, bool shared, std::uint64_t seed)
      : ordinary_(shared ? 0 : kSize),
        shared_(node.allocate(shared ? kSize : 0)),
        model_(pattern(kSize, seed)) {
    std::ranges::copy(model_, start());
  }

  Piece piece(std::size_t offset, std::size_t size) { return {start() + offset, &model_[offset], size}; }
  [[nodiscard]] bool shared() const { return ordinary_.empty(); }

  // The offset of the first byte that differs from the model, if one does.
  std::optional<std::size_t> difference() {
    if (std::memcmp(start(), model_.data(), kSize) == 0) return std::nullopt;
    return std::mismatch(model_.begin(), model_.end(), start()).first - model_.begin();
  }

 private:
  std::byte* start() { return shared() ? shared_.bytes().data() : ordinary_.data(); }

  Data ordinary_;
  SharedBuffer shared_;
  Data model_;
};

}  // namespace tagwire::differential
