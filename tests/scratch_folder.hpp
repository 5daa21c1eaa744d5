#pragma once

#include <cstdlib>
#include <filesystem>

namespace tagwire {

// A temporary folder, removed with all in it.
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

  std::string path;
};

}  // namespace tagwire
