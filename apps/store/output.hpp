// The destination of a get: a file, a pipe or a device.
#pragma once

#include <filesystem>

#include "apps/store/file.hpp"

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

  void write(std::span<const std::byte> bytes);
  // Forgets what has been written. False if that cannot be taken back.
  bool rewind();
  void commit();

  [[nodiscard]] bool is_stream() const { return destination_.empty(); }
  [[nodiscard]] std::uint64_t size() const { return size_; }

 private:
  void check(bool succeeded) const;

  std::string name_;
  std::filesystem::path destination_;  // empty for a stream
  std::string draft_;                  // empty while the file has no name
  File file_;
  std::uint64_t size_ = 0;
};

}  // namespace tagwire::store
