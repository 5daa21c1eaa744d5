// A store's plain files and its index, which are kept in step.
#pragma once

#include <atomic>
#include <mutex>

#include "apps/store/path_cursor.hpp"
#include "apps/store/server/identity.hpp"
#include "apps/store/server/index.hpp"

namespace tagwire::store {

// The index says which versions there are. The bytes of one are the plain file of that name. Those of the
// other sides of a conflict are `kept-N` in the store's own folder, and those of a put under way `draft-N`.
//
// A change is made by a commit of the index, which also writes the `Move`s of its files into the journal.
// They are carried out next, and again after a crash.
//
// Any thread may call it, with the lock held. Every call may block, and may throw a `Fault`.
class Folder {
 public:
  // Migrates the folder if need be, ends the moves of an earlier run, and deletes its drafts. Throws `Error`.
  Folder(Home home, const service::Log& log);

  ~Folder();

  // These need no lock.
  [[nodiscard]] std::unique_lock<std::mutex> lock() { return std::unique_lock(mutex_); }
  [[nodiscard]] const Home& home() const { return home_; }
  [[nodiscard]] const Greeting& greeting() const { return greeting_; }
  // It rises through a run, from the time of its start.
  [[nodiscard]] std::int64_t next_count() { return ++count_; }
  [[nodiscard]] std::uint64_t new_file() { return ++last_file_; }
  [[nodiscard]] mode_t permissions_for(const Facts& facts) const;
  static std::string draft_name(std::uint64_t file);

  // A name's entry, with flags for what has happened to its files. A stray comes last.
  struct Found {
    Entry entry;
    struct stat at_name{};  // its mode is 0 if nothing is there, and that of a link if one is on the way
  };
  [[nodiscard]] Found find(std::string_view name);
  // A failure leaves its cause in `errno`.
  [[nodiscard]] File open(std::string_view name, const Copy& copy);
  // Folders may have been moved or deleted by hand since the last call.
  void look_again() { cursor_.forget(); }
  [[nodiscard]] Index& index() { return *index_; }

  // What a change does to the files of one name. It can be done any number of times.
  struct Move {
    enum class Clear : std::uint8_t { nothing, file, folder };

    std::string name;
    Clear clear{};                  // what is at the name goes
    std::uint64_t origin = 0;       // of that file, so that no other is deleted in its place
    std::uint32_t folder_mode = 0;  // if the name becomes a folder
    std::uint64_t place = 0;        // the file that takes the name
    std::vector<std::uint64_t> keep;
    std::vector<std::uint64_t> drop;

    static void fields(auto& self, auto& code) {
      code(self.name, self.clear, self.origin, self.folder_mode, self.place, self.keep, self.drop);
    }
  };
  // Makes the folders on the way to a name that is to be put, and takes empty folders out of a file's way.
  void prepare(std::string_view name, Found& found, bool for_folder);
  // Commits the index, with these moves as an entry of its journal.
  void commit(std::int64_t number, const std::vector<Move>& moves);
  void carry_out(const Move& move);
  // Needs no lock. Returns 0 or an error.
  [[nodiscard]] int flush_folders(const std::vector<Move>& moves) const;
  // Those moves are durable, so the next commit drops them from the journal.
  void retire(std::int64_t number) { retired_.push_back(number); }

  // Only a commit that failed knows of this draft, but a crash could yet bring that commit back.
  void delete_after_next_commit(std::uint64_t draft) { doubtful_drafts_.push_back(draft); }
  // A removal needs room in the index before it frees any. The next commit that finds room sets it aside
  // again.
  void give_up_reserve();

 private:
  void open_index(const service::Log& log);
  void recover();
  void set_reserve_aside();
  void empty_journal();
  [[nodiscard]] bool has_names_below(std::string_view name);
  void inspect(std::string_view name, Found& found);
  void clear(const Move& move);
  bool rename_own(std::uint64_t file, int folder, const char* name) const;

  Home home_;
  Greeting greeting_;
  mode_t umask_ = current_umask();
  std::atomic<std::int64_t> count_{wall_clock()};
  std::atomic<std::uint64_t> last_file_{(service::random_id() >> 1) + Copy::kAtName};
  std::mutex mutex_;
  std::optional<Index> index_;
  PathCursor cursor_;
  std::vector<std::int64_t> retired_;
  std::vector<std::uint64_t> doubtful_drafts_;
  bool has_reserve_ = false;
};

}  // namespace tagwire::store
