// The table of rows that answers an operator's command.
#pragma once

#include <string>
#include <variant>
#include <vector>

#include "engine/base/text.hpp"

namespace tagwire::monitor {

// It keeps as many rows as a control message has room for, and counts the rest.
class Table {
 public:
  using Cell = std::pair<std::string_view, std::variant<std::uint64_t, std::string>>;
  static constexpr std::size_t kMostRows = 1000;

  void add(std::initializer_list<Cell> cells);
  // A row of a name and a value.
  void add(std::string_view name, const Cell::second_type& value) {
    add({{"name", std::string(name)}, {"value", value}});
  }
  void omit(std::size_t rows) { omitted_ += rows; }

  [[nodiscard]] std::string json() const;

 private:
  std::string rows_;
  std::size_t omitted_ = 0;
};

}  // namespace tagwire::monitor
