// A store's index in SQLite: an entry for each name, and a journal of the files that are to move.
#pragma once

#include <map>
#include <memory>

#include "apps/store/server/entry.hpp"

struct sqlite3;       // NOLINT(readability-identifier-naming): SQLite's name
struct sqlite3_stmt;  // NOLINT(readability-identifier-naming): SQLite's name

namespace tagwire::store {

// One thread at a time may call it. Each call throws a `Fault`. What is written shows at once in what is
// read, and is durable after `commit`. A failed write or commit forgets all writes since the last commit.
class Index {
 public:
  // Past this many names that have been removed, the oldest quarter is forgotten.
  static constexpr std::int64_t kMostRemovals = 1'000'000;

  // Throws `Error` for an index of a later release.
  explicit Index(const std::string& path, std::int64_t most_removals = kMostRemovals);

  // It is until its first commit.
  [[nodiscard]] bool is_new() const { return is_new_; }

  [[nodiscard]] Entry read(std::string_view name);
  [[nodiscard]] bool has(std::string_view name);
  // The first name in byte order that is this one or comes after it.
  [[nodiscard]] std::optional<std::string> first_from(std::string_view name);
  // It leaves out strays, and the flags that are not stored.
  void write(std::string_view name, Entry entry);

  [[nodiscard]] std::map<std::int64_t, std::string> journal();
  void write_journal(std::int64_t number, std::string_view moves);
  void erase_journal(std::int64_t number);

  void commit();
  // Lets the next commits use the room that earlier ones have taken in SQLite's log.
  void reuse_log();

 private:
  class Query;
  struct Close {
    void operator()(sqlite3* database) const;
    void operator()(sqlite3_stmt* statement) const;
  };

  void begin();
  void forget_old_removals();
  [[noreturn]] void fail(int code, bool forget_writes);

  std::unique_ptr<sqlite3, Close> database_;
  std::map<const char*, std::unique_ptr<sqlite3_stmt, Close>> statements_;  // by their text
  bool is_new_ = false;
  std::int64_t most_removals_;
  std::optional<std::int64_t> removals_;  // at most
};

}  // namespace tagwire::store
