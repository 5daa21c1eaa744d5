// Writes files of any kind below a local folder, and never outside it.
#pragma once

#include <future>
#include <map>

#include "apps/store/client/archive.hpp"
#include "apps/store/flusher.hpp"
#include "apps/store/path_cursor.hpp"
#include "apps/store/piece.hpp"

namespace tagwire::store {

// Paths are followed by a `PathCursor`, so no symbolic link is, whether it was there before or has just been
// restored. A file is made in a private folder beside its place, and takes its name only when it is whole and
// has its owners and permissions. Each call throws `Error`.
class Restorer {
 public:
  // Creates the folder if need be.
  Restorer(const std::string& folder, std::function<void(const std::string&)> warn);
  Restorer(const Restorer&) = delete;
  Restorer& operator=(const Restorer&) = delete;
  ~Restorer() { leave_stage(); }

  [[nodiscard]] bool was_empty() const { return was_empty_; }

  // Whether the file is there already, with the same bytes and facts.
  [[nodiscard]] bool has(std::string_view path, const Version& version);
  [[nodiscard]] bool are_linked(std::string_view one, std::string_view other);

  void begin_file(std::string_view path, const Facts& facts);
  void write(const Piece& piece);
  // This and `end_folder` return what could not be set.
  [[nodiscard]] std::vector<std::string> end_file();
  void abandon_file();
  void link(std::string_view path, std::string_view to);

  // Until its end a folder can be written, and is closed to those whom it will shut out. `.` is the top.
  void begin_folder(std::string_view path, const Facts& facts);
  [[nodiscard]] std::vector<std::string> end_folder(std::string_view path, const Facts& facts);
  void set_time_of_top(const Facts& facts);

  void flush();

 private:
  void go_to(std::string_view path);
  void enter_stage(std::string_view path);
  void leave_stage();
  [[nodiscard]] Flusher& flusher_for(int folder);
  void take_name();

  std::string folder_;
  std::function<void(const std::string&)> warn_;
  File root_;
  bool was_empty_ = false;
  PathCursor cursor_;
  FactReader reader_;
  FactWriter writer_;
  std::vector<std::byte> buffer_ = std::vector<std::byte>(256 << 10);

  // The private folder.
  std::string stage_place_;
  File stage_parent_;
  std::string stage_name_;
  File stage_;
  Flusher* flusher_ = nullptr;

  // The file that is being made.
  std::string path_;
  Facts facts_;
  std::string target_;
  File written_;
  std::uint64_t offset_ = 0;

  std::map<dev_t, Flusher> flushers_;
  std::uint64_t unflushed_bytes_ = 0;
  std::future<void> early_flush_;
};

}  // namespace tagwire::store
