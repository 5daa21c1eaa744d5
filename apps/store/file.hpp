// Plain descriptors. A failure leaves its cause in `errno`.
#pragma once

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <optional>
#include <span>
#include <string>

namespace tagwire::store {

// It is 0 for a moment, so no other thread may be creating a file.
inline mode_t current_umask() {
  const mode_t mask = umask(0);
  umask(mask);
  return mask;
}

inline std::string path_of(int descriptor) { return "/proc/self/fd/" + std::to_string(descriptor); }

class File {
 public:
  File() = default;
  explicit File(int descriptor) : descriptor_(descriptor >= 0 ? new int(descriptor) : nullptr) {}

  explicit operator bool() const { return descriptor_ != nullptr; }
  [[nodiscard]] int get() const { return descriptor_ ? *descriptor_ : -1; }

  // With no offset they go on from the file's position. A read is short only at the end.
  [[nodiscard]] std::optional<std::size_t> read(std::span<std::byte> bytes,
                                                std::optional<std::uint64_t> offset = {}) const {
    return repeat(bytes.size(), [&](std::size_t done) {
      return offset ? pread(get(), &bytes[done], bytes.size() - done, static_cast<off_t>(*offset + done))
                    : ::read(get(), &bytes[done], bytes.size() - done);
    });
  }
  [[nodiscard]] bool write(std::span<const std::byte> bytes, std::optional<std::uint64_t> offset = {}) const {
    return bytes.size() == repeat(bytes.size(), [&](std::size_t done) {
             return offset
                        ? pwrite(get(), &bytes[done], bytes.size() - done, static_cast<off_t>(*offset + done))
                        : ::write(get(), &bytes[done], bytes.size() - done);
           });
  }

 private:
  struct Close {
    void operator()(const int* descriptor) const {
      const int error = errno;
      close(*descriptor);
      delete descriptor;
      errno = error;
    }
  };

  template <class Call>
  static std::optional<std::size_t> repeat(std::size_t size, Call call) {
    std::size_t done = 0;
    while (done < size) {
      const ssize_t count = call(done);
      if (count == 0) break;
      if (count < 0 && errno != EINTR) return std::nullopt;
      if (count > 0) done += static_cast<std::size_t>(count);
    }
    return done;
  }

  std::unique_ptr<int, Close> descriptor_;
};

}  // namespace tagwire::store
