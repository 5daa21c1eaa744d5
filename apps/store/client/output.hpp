// The destination of a get: a file, a pipe or a device.
#pragma once

#include <string>

#include "apps/store/file.hpp"

namespace tagwire::store {

// A plain file appears whole or not at all, even if the process is killed; `-`, a pipe or a device gets the
// bytes as they come. Each call throws `Error`.
class Output {
 public:
  // A file that is replaced passes on its permissions. None is given beyond `most`.
  explicit Output(const std::string& path, mode_t most = 0777);
  // A file in a folder that the caller keeps open. It replaces whatever has the name, and follows no link.
  Output(int folder, std::string name, mode_t permissions);
  Output(const Output&) = delete;
  Output& operator=(const Output&) = delete;
  ~Output();

  void write(std::span<const std::byte> bytes);
  // Forgets what has been written. False if that cannot be taken back.
  bool rewind();
  // A new file gets these, less the umask. One that replaces another is only closed to those whom they shut
  // out.
  void take_permissions(mode_t permissions);
  // Gives the file its name. `commit` flushes it first.
  void publish();
  void commit();

  [[nodiscard]] bool is_stream() const { return folder_ < 0; }
  [[nodiscard]] std::uint64_t size() const { return size_; }
  [[nodiscard]] const File& file() const { return file_; }

 private:
  void create(mode_t permissions);
  void check(bool succeeded) const;

  std::string shown_;  // its name in messages
  File own_folder_;
  int folder_ = -1;
  std::string name_;
  std::string draft_;  // empty while the file has no name
  std::optional<mode_t> replaced_;
  File file_;
  std::uint64_t size_ = 0;
};

}  // namespace tagwire::store
