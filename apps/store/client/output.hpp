// The destination of a get: a file, a pipe or a device.
#pragma once

#include <string>

#include "apps/store/piece.hpp"

namespace tagwire::store {

// A plain file appears whole or not at all, even if the process is killed; `-`, a pipe or a device gets the
// bytes as they come. Each call throws `Error`.
class Output {
 public:
  // A file that is replaced passes on its permissions. None is given beyond `most`.
  explicit Output(const std::string& path, mode_t most = 0777);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  void write(const Piece& piece);
  // Forgets what has been written. False if that cannot be taken back.
  bool rewind();
  // A new file gets these, less the umask. One that replaces another is only closed to those whom they shut
  // out.
  void take_permissions(mode_t permissions);
  // Flushes the file, and gives it its name.
  void commit();

  [[nodiscard]] bool is_stream() const { return !folder_; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] const File& file() const { return file_; }

 private:
  void publish();
  void create(mode_t permissions);
  void check(bool succeeded) const;

  std::string shown_;  // its name in messages
  File folder_;
  std::string name_;
  std::string draft_;  // empty while the file has no name
  std::optional<mode_t> replaced_;
  File file_;
  std::uint64_t size_ = 0;
};

}  // namespace tagwire::store
