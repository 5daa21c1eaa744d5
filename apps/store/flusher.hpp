// Makes a number of files durable, and hears of every error in writing them back.
#pragma once

#include <vector>

#include "apps/store/file.hpp"

namespace tagwire::store {

// Flushing a whole file system is far quicker than flushing many files, but two things must hold. The file
// system must really do it: on FUSE and CIFS `syncfs` does nothing. And the descriptor must be this
// flusher's alone, from before the writes, since Linux reports an error once to each open file.
class Flusher {
 public:
  // Make it before the files are written. They must be on the same file system as the folder.
  explicit Flusher(int folder);

  // False once the whole file system will be flushed.
  [[nodiscard]] bool needs_files() const { return !whole_; }
  // A file must have been open since before it was written.
  void add(File file);
  // Returns 0, or the first error that this flusher has met.
  [[nodiscard]] int flush();

 private:
  void note(bool succeeded) { error_ = error_ == 0 && !succeeded ? errno : error_; }

  File folder_;
  bool may_flush_whole_ = false;
  bool whole_ = false;
  std::vector<File> files_;
  int error_ = 0;
};

}  // namespace tagwire::store
