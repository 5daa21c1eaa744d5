// Switches between tasks, copies a dying server's folder, and stands between the store and the system.
#include "tests/store/cluster.hpp"

namespace tagwire::store::model {
namespace {

thread_local Scheduler::Task* this_task = nullptr;
thread_local std::chrono::nanoseconds clock_error{};
// While this thread is in a server's call.
thread_local Site* this_site = nullptr;
thread_local const Folder* this_folder = nullptr;

void copy_folder(const fs::path& from, const fs::path& to, bool like_cp) {
  fs::create_directory(to);
  for (const fs::directory_entry& entry : fs::directory_iterator(from)) {
    const fs::path copy = to / entry.path().filename();
    if (entry.is_directory()) {
      copy_folder(entry, copy, like_cp);
    } else if (entry.path().filename() != "reserve") {
      const fs::perms mode = entry.status().permissions();
      fs::permissions(entry, mode | fs::perms::owner_read);
      fs::copy_file(entry, copy);
      if (!like_cp) fs::last_write_time(copy, entry.last_write_time());
      for (const fs::path& each : {entry.path(), copy})
        fs::permissions(each, like_cp ? mode | fs::perms::owner_read : mode);
    }
  }
}

void before_call() {
  if (Site* const site = std::exchange(this_site, nullptr)) {
    site->on_call(this_folder);
    this_site = site;
  }
}

}  // namespace

void Scheduler::start(std::function<void()> work) {
  Task& task = tasks_.emplace_back();
  task.scheduler = this;
  task.thread = std::jthread([this, &task, work = std::move(work)] {
    this_task = &task;
    task.turn.acquire();
    work();
    task.done = true;
    paused_.release();
  });
}

bool Scheduler::step(std::uint64_t choice) {
  if (tasks_.empty()) return false;
  const auto task = std::next(tasks_.begin(), static_cast<std::ptrdiff_t>(choice % tasks_.size()));
  task->turn.release();
  paused_.acquire();
  if (task->done) tasks_.erase(task);
  return true;
}

void Scheduler::pause() {
  if (this_task == nullptr) return;
  this_task->scheduler->paused_.release();
  this_task->turn.acquire();
}

void set_clock_error(std::chrono::nanoseconds error) { clock_error = error; }

Site::Site(fs::path place, std::chrono::nanoseconds error) : place_(std::move(place)), clock_error_(error) {
  fs::create_directory(place_);
  empty();
}

void Site::start() {
  const auto own_error = std::exchange(clock_error, clock_error_ * (runs_ % 3 - 1));
  folder_ = std::make_shared<Folder>(Home::open(path_, /*init=*/false, nullptr), [](const std::string&) {});
  clock_error = own_error;
  calls_to_live_ = -1;
}

void Site::kill(bool like_cp) {
  const fs::path old = std::exchange(path_, place_ / std::to_string(++runs_));
  copy_folder(old, path_, like_cp);
  start();
}

void Site::empty() {
  path_ = place_ / std::to_string(++runs_);
  start();
}

void Site::serve(const std::shared_ptr<Folder>& folder, const std::function<void()>& call) {
  this_site = this;
  this_folder = folder.get();
  call();
  this_site = nullptr;
}

void Site::on_call(const Folder* folder) {
  if (folder != folder_.get() || calls_to_live_ < 0) return;
  if (calls_to_live_-- == 0) kill();
}

LocalMirror::LocalMirror(Site& site, std::size_t index, Hooks hooks)
    : Mirror(std::string(1, static_cast<char>('A' + index)), index),
      site_(site),
      hooks_(std::move(hooks)),
      store_(site.folder()->greeting().store) {}

void LocalMirror::begin_batch() {
  batch_.reset();
  folder_ = site_.folder();
  batch_.emplace(*folder_);
}

void LocalMirror::call(const std::function<void()>& work) {
  const auto is_cut_off = [this] {
    if (hooks_.is_killed && hooks_.is_killed()) fail("the client was killed");
    if (!has_same_store()) fail("it has been emptied");
    if (folder_ != site_.folder()) fail(Fault{Problem::forgotten});
    return failed();
  };
  Scheduler::pause();
  if (is_cut_off()) return;
  Fault fault;
  site_.serve(folder_, [&] {
    try {
      work();
    } catch (const Fault& thrown) {
      fault = thrown;
    }
  });
  if (!is_cut_off() && fault) fail(fault);
}

void LocalMirror::send(std::size_t length, bool last) {
  call([&] {
    const auto chunk = std::span(*buffer_).first(length);
    read_records(chunk, [this](const Record& record) {
      if (record.is_change() && hooks_.on_change) hooks_.on_change(record);
    });
    batch_->take(chunk, last, {});
  });
}

std::optional<Mirror::Chunk> LocalMirror::receive() {
  Batch::Answer answer;
  call([&] { answer = batch_->give(*buffer_, {}); });
  if (failed()) return std::nullopt;
  const auto chunk = std::span(*buffer_).first(answer.length);
  read_records(chunk, [this](const Record& record) {
    if (record.verb == Verb::list && hooks_.on_listed) hooks_.on_listed();
  });
  return Chunk{chunk, answer.more};
}

}  // namespace tagwire::store::model

// The linker sends the store's calls here. It flushes with no lock held, so another task may run then.
// NOLINTBEGIN(readability-identifier-naming): the linker's names
extern "C" {

int __real_renameat(int, const char*, int, const char*);
int __real_unlinkat(int, const char*, int);
std::int64_t __real__ZNSt6chrono3_V212system_clock3nowEv();

int __wrap_fsync(int /*file*/) {
  tagwire::store::model::before_call();
  if (tagwire::store::model::this_site != nullptr) tagwire::store::model::Scheduler::pause();
  return 0;
}

int __wrap_renameat(int from_folder, const char* from, int to_folder, const char* to) {
  tagwire::store::model::before_call();
  return __real_renameat(from_folder, from, to_folder, to);
}

int __wrap_unlinkat(int folder, const char* name, int flags) {
  tagwire::store::model::before_call();
  return __real_unlinkat(folder, name, flags);
}

std::int64_t __wrap__ZNSt6chrono3_V212system_clock3nowEv() {
  return __real__ZNSt6chrono3_V212system_clock3nowEv() + tagwire::store::model::clock_error.count();
}
}
// NOLINTEND(readability-identifier-naming)
