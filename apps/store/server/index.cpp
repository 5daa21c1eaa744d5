// The index's tables and statements.
#include "apps/store/server/index.hpp"

#include <sqlite3.h>

#include "apps/store/checksum.hpp"

namespace tagwire::store {
namespace {

// The format of a store's folder, which is SQLite's `user_version`. Formats 1 and 2 had no index.
constexpr std::int64_t kFormat = 3;

}  // namespace

// One use of a statement, which is prepared only once.
class Index::Query {
 public:
  Query(Index& index, const char* text, const auto&... values) : index_(index) {
    auto& kept = index.statements_[text];
    statement_ = kept.get();
    if (!kept) {
      if (const int code = sqlite3_prepare_v2(index.database_.get(), text, -1, &statement_, nullptr))
        index.fail(code, /*forget_writes=*/false);
      kept.reset(statement_);
    }
    (bind(values), ...);
  }
  Query(const Query&) = delete;
  Query& operator=(const Query&) = delete;
  ~Query() { sqlite3_reset(statement_); }

  // Returns whether there is another row.
  bool step(bool writes = false) {
    const int code = sqlite3_step(statement_);
    if (code != SQLITE_ROW && code != SQLITE_DONE) index_.fail(code, writes);
    return code == SQLITE_ROW;
  }
  void run() { step(/*writes=*/true); }
  std::int64_t result() { return step() ? number(0) : 0; }

  [[nodiscard]] std::int64_t number(int column) const { return sqlite3_column_int64(statement_, column); }
  [[nodiscard]] std::string_view bytes(int column) const {
    const void* const start = sqlite3_column_blob(statement_, column);
    return {static_cast<const char*>(start),
            static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
  }

 private:
  void bind(std::int64_t number) { sqlite3_bind_int64(statement_, ++bound_, number); }
  void bind(std::string_view bytes) {
    sqlite3_bind_blob64(statement_, ++bound_, bytes.empty() ? "" : bytes.data(), bytes.size(), SQLITE_STATIC);
  }

  Index& index_;
  sqlite3_stmt* statement_ = nullptr;
  int bound_ = 0;
};

void Index::Close::operator()(sqlite3* database) const { sqlite3_close(database); }
void Index::Close::operator()(sqlite3_stmt* statement) const { sqlite3_finalize(statement); }

// With an exclusive lock SQLite needs no shared memory, which a network file system would not give.
Index::Index(const std::string& path, std::int64_t most_removals) : most_removals_(most_removals) {
  sqlite3* database = nullptr;
  const int code = sqlite3_open_v2(path.c_str(), &database,
                                   SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE | SQLITE_OPEN_NOMUTEX, nullptr);
  database_.reset(database);
  if (code != SQLITE_OK) fail(code, /*forget_writes=*/false);
  sqlite3_extended_result_codes(database, 1);
  for (const char* setting :
       {"PRAGMA locking_mode = EXCLUSIVE", "PRAGMA journal_mode = WAL", "PRAGMA synchronous = FULL",
        "PRAGMA journal_size_limit = 8388608", "PRAGMA cache_size = -16384", "PRAGMA temp_store = MEMORY"})
    Query(*this, setting).run();
  const std::int64_t format = Query(*this, "PRAGMA user_version").result();
  if (format > kFormat)
    throw Error(Error::Kind::configuration, "a later release has written its index; upgrade this server");
  is_new_ = format == 0;
  if (!is_new_) return;
  begin();
  Query(*this, "CREATE TABLE names (name BLOB PRIMARY KEY, removed INTEGER, entry BLOB) WITHOUT ROWID").run();
  Query(*this, "CREATE TABLE journal (number INTEGER PRIMARY KEY, moves BLOB)").run();
  static_assert(kFormat == 3);
  Query(*this, "PRAGMA user_version = 3").run();
}

void Index::fail(int code, bool forget_writes) {
  const int system = sqlite3_system_errno(database_.get());
  if (forget_writes) sqlite3_exec(database_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
  const Problem problem = code == SQLITE_IOERR_FSYNC ? Problem::flush : Problem::disk;
  switch (code & 0xff) {
    case SQLITE_FULL: throw Fault::from_errno(problem, ENOSPC);
    case SQLITE_CORRUPT:
    case SQLITE_NOTADB: throw Fault::from_errno(problem, EUCLEAN);
    case SQLITE_READONLY: throw Fault::from_errno(problem, EACCES);
    case SQLITE_BUSY: throw Fault::from_errno(problem, EBUSY);
    default: throw Fault::from_errno(problem, system != 0 ? system : EIO);
  }
}

void Index::begin() {
  if (sqlite3_get_autocommit(database_.get()) != 0) Query(*this, "BEGIN").run();
}

void Index::commit() {
  if (sqlite3_get_autocommit(database_.get()) != 0) return;
  if (removals_ > most_removals_) forget_old_removals();
  Query(*this, "COMMIT").run();
  is_new_ = false;
}

void Index::reuse_log() {
  sqlite3_wal_checkpoint_v2(database_.get(), nullptr, SQLITE_CHECKPOINT_RESTART, nullptr, nullptr);
}

// SQLite has no checksums, and a damaged history could cover a version that nobody has seen. Without its
// entry a file is a stray, which a repair can mend.
Entry Index::read(std::string_view name) {
  Entry entry;
  std::uint64_t hash = 0;
  Query query(*this, "SELECT entry FROM names WHERE name = ?", name);
  return query.step() && decode(query.bytes(0), entry, hash) && hash == hash_of(std::string(name), entry)
             ? entry
             : Entry();
}

bool Index::has(std::string_view name) {
  return Query(*this, "SELECT 1 FROM names WHERE name = ?", name).step();
}

std::optional<std::string> Index::first_from(std::string_view name) {
  Query query(*this, "SELECT name FROM names WHERE name >= ? ORDER BY name LIMIT 1", name);
  return query.step() ? std::optional<std::string>(query.bytes(0)) : std::nullopt;
}

void Index::write(std::string_view name, Entry entry) {
  std::erase_if(entry.copies, [](const Copy& copy) { return copy.version.has(Version::kStray); });
  for (Copy& copy : entry.copies) copy.version.flags &= Version::kStoredFlags;
  entry.replaced.trim(History::kMostStored);
  begin();
  if (!entry.is_known()) return Query(*this, "DELETE FROM names WHERE name = ?", name).run();
  if (entry.removed != 0 && !removals_)
    removals_ = Query(*this, "SELECT count(*) FROM names WHERE removed != 0").result();
  if (entry.removed != 0) ++*removals_;
  Query(*this, "REPLACE INTO names VALUES (?, ?, ?)", name, entry.removed,
        encode(entry, hash_of(std::string(name), entry)))
      .run();
}

void Index::forget_old_removals() {
  const std::int64_t kept = most_removals_ / 4 * 3;
  Query(*this,
        "DELETE FROM names WHERE name IN "
        "(SELECT name FROM names WHERE removed != 0 ORDER BY removed DESC LIMIT -1 OFFSET ?)",
        kept)
      .run();
  removals_ = kept;
}

std::map<std::int64_t, std::string> Index::journal() {
  std::map<std::int64_t, std::string> all;
  for (Query query(*this, "SELECT number, moves FROM journal"); query.step();)
    all.emplace(query.number(0), query.bytes(1));
  return all;
}

void Index::write_journal(std::int64_t number, std::string_view moves) {
  begin();
  Query(*this, "REPLACE INTO journal VALUES (?, ?)", number, moves).run();
}

void Index::erase_journal(std::int64_t number) {
  begin();
  Query(*this, "DELETE FROM journal WHERE number = ?", number).run();
}

}  // namespace tagwire::store
