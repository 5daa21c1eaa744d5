// Real stores and real commands in one process, where a seed decides who runs next and when a server dies.
#pragma once

#include <filesystem>
#include <list>
#include <random>
#include <semaphore>
#include <thread>

#include "apps/store/client/commands.hpp"
#include "apps/store/server/batch.hpp"

namespace tagwire::store::model {

namespace fs = std::filesystem;

// Runs one task at a time. They change places only where one pauses.
class Scheduler {
 public:
  void start(std::function<void()> work);
  // Lets one of them run to its next pause. False if there is none.
  bool step(std::uint64_t choice);
  [[nodiscard]] std::size_t size() const { return tasks_.size(); }
  // It does nothing outside a task.
  static void pause();

  struct Task {
    Scheduler* scheduler = nullptr;
    std::binary_semaphore turn{0};
    bool done = false;
    std::jthread thread;
  };

 private:
  std::list<Task> tasks_;
  std::binary_semaphore paused_{0};
};

// By how much this thread's clock is wrong.
void set_clock_error(std::chrono::nanoseconds error);

// A store's folder and its server. A kill leaves a copy of the folder as it is at that moment, which the next
// run serves. The run before goes on in the old folder, unheard.
class Site {
 public:
  Site(fs::path place, std::chrono::nanoseconds clock_error);

  [[nodiscard]] const fs::path& path() const { return path_; }
  [[nodiscard]] const std::shared_ptr<Folder>& folder() const { return folder_; }

  // `cp -r` gives every file a new time.
  void kill(bool like_cp = false);
  // Counting the calls that flush, rename or delete a file.
  void kill_after(int calls) { calls_to_live_ = calls; }
  void empty();

  // Runs a call of this server's.
  void serve(const std::shared_ptr<Folder>& folder, const std::function<void()>& call);
  void on_call(const Folder* folder);

 private:
  void start();

  fs::path place_;
  fs::path path_;
  std::chrono::nanoseconds clock_error_;
  int runs_ = 0;
  int calls_to_live_ = -1;
  std::shared_ptr<Folder> folder_;
};

// Hands chunks straight to a site's server.
class LocalMirror : public Mirror {
 public:
  struct Hooks {
    std::function<void(const Record&)> on_change;  // before the server gets it
    std::function<void()> on_listed;
    std::function<bool()> is_killed;
  };

  LocalMirror(Site& site, std::size_t index, Hooks hooks = {});

  [[nodiscard]] bool has_same_store() const { return site_.folder()->greeting().store == store_; }

  void begin_batch() override;
  std::span<std::byte> buffer() override { return *buffer_; }
  void send(std::size_t length, bool last) override;
  std::optional<Chunk> receive() override;

 private:
  void call(const std::function<void()>& work);

  Site& site_;
  Hooks hooks_;
  std::uint64_t store_;
  std::shared_ptr<Folder> folder_;
  std::optional<Batch> batch_;
  std::unique_ptr<std::array<std::byte, kChunk>> buffer_ =
      std::make_unique_for_overwrite<std::array<std::byte, kChunk>>();
};

}  // namespace tagwire::store::model
