// A temporary folder for a test, which is removed with everything in it.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>

namespace tagwire {

struct ScratchFolder {
  explicit ScratchFolder(const std::string& parent = "/tmp") : path(parent + "/tagwire-test-XXXXXX") {
    if (mkdtemp(path.data()) == nullptr) throw std::runtime_error("cannot make " + path);
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path, ignored);
  }
  std::string operator/(const std::string& name) const { return path + "/" + name; }

  // The path of a cluster key in this folder. Every folder has the same key.
  [[nodiscard]] std::string key_file() const {
    std::string file = *this / "key";
    if (!std::filesystem::exists(file))
      std::ofstream(file) << "tagwire-cluster-key-1:" << std::string(64, '7') << '\n';
    return file;
  }

  std::string path;
};

}  // namespace tagwire
