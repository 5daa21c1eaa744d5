#include "engine/host/key_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <fmt/format.h>
#include <sodium.h>

#include "pmd_glue/unique_fd.hpp"

namespace tagwire::host {
namespace {

namespace fs = std::filesystem;
using pmd_glue::UniqueFd;

constexpr std::string_view kPrefix = "tagwire-cluster-key-1:";
constexpr std::size_t kHexSize = 64;
constexpr std::size_t kMaxFileSize = 16 << 10;

// Text that holds a key.
template <std::size_t kSize>
struct SecretText : std::array<char, kSize> {
  ~SecretText() { crypto::wipe(this->data(), kSize); }
};

Error key_error(Error::Kind kind, const fs::path& path, std::string_view problem) {
  return {kind, fmt::format("key file {}: {}", path.string(), problem)};
}

std::string last_error() { return std::generic_category().message(errno); }

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

crypto::Secret parse(const fs::path& path, std::string_view text) {
  const auto fail = [&](const std::string& problem) {
    return key_error(Error::Kind::configuration, path, problem);
  };
  if (text.find('\0') != std::string_view::npos)
    throw fail("it is binary or UTF-16; save it as UTF-8, or make one with `tagwire keygen`");
  if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);

  std::optional<crypto::Secret> key;
  for (int number = 1; !text.empty(); ++number) {
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trim(text.substr(0, std::min(end, text.find('#'))));
    text.remove_prefix(std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1)));
    if (line.empty()) continue;
    if (key) throw fail(fmt::format("line {} follows the key; keep one key in the file", number));
    key.emplace();
    if (!line.starts_with(kPrefix) || line.size() != kPrefix.size() + kHexSize ||
        sodium_hex2bin(key->bytes.data(), key->bytes.size(), &line[kPrefix.size()], kHexSize, nullptr,
                       nullptr, nullptr) != 0) {
      throw fail(fmt::format(
          "line {} is not '{}' and 64 hex digits; copy the file again, or make one with `tagwire keygen`",
          number, kPrefix));
    }
  }
  if (!key) throw fail("it holds no key; make one with `tagwire keygen`");
  return *key;
}

std::string from_environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

fs::path user_key_path() {
  fs::path folder = from_environment("XDG_CONFIG_HOME");
  if (!folder.is_absolute()) folder = fs::path(from_environment("HOME")) / ".config";
  if (!folder.is_absolute()) {
    throw Error(Error::Kind::configuration,
                "no key file, and no HOME to keep one in; give --key-file or set TAGWIRE_KEY_FILE");
  }
  return folder / "tagwire" / "cluster.key";
}

}  // namespace

crypto::Secret read_key_file(const fs::path& path) {
  SecretText<kMaxFileSize + 1> text{};
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::size_t size = 0;
  for (ssize_t count = 1; count != 0 && size < text.size();) {
    count = file ? read(file.get(), &text[size], text.size() - size) : -1;
    if (count < 0 && errno != EINTR) {
      throw key_error(Error::Kind::configuration, path,
                      last_error() + "; check the path, or make a key with `tagwire keygen`");
    }
    size += static_cast<std::size_t>(std::max<ssize_t>(count, 0));
  }
  if (size > kMaxFileSize)
    throw key_error(Error::Kind::configuration, path, "it is too long to be a key; check the path");
  return parse(path, {text.data(), size});
}

bool create_key_file(const fs::path& path) {
  const crypto::Secret key = crypto::random_secret(crypto::system_entropy);
  SecretText<kPrefix.size() + kHexSize + 1> line{};
  kPrefix.copy(line.data(), kPrefix.size());
  sodium_bin2hex(&line[kPrefix.size()], kHexSize + 1, key.bytes.data(), key.bytes.size());
  line.back() = '\n';

  // `link` never replaces a file, so of two processes that race, both end up with the winner's key.
  std::string draft = path.string() + ".XXXXXX";
  const UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
  const bool made = file &&
                    write(file.get(), line.data(), line.size()) == static_cast<ssize_t>(line.size()) &&
                    fsync(file.get()) == 0 && link(draft.c_str(), path.c_str()) == 0;
  const bool exists = !made && errno == EEXIST;
  const std::string cause = last_error();
  if (file) unlink(draft.c_str());
  if (!made && !exists)
    throw key_error(Error::Kind::system, path,
                    "cannot write it (" + cause + "); choose a folder that you can write");

  const UniqueFd folder(open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) fsync(folder.get());
  return made;
}

crypto::Secret load_cluster_key(const std::string& path) {
  const std::string chosen = path.empty() ? from_environment("TAGWIRE_KEY_FILE") : path;
  if (!chosen.empty()) return read_key_file(chosen);

  const fs::path own = user_key_path();
  std::error_code ignored;  // creating the file reports what is wrong
  if (!fs::exists(own, ignored)) {
    fs::create_directories(own.parent_path().parent_path(), ignored);
    mkdir(own.parent_path().c_str(), 0700);
    create_key_file(own);
  }
  return read_key_file(own);
}

}  // namespace tagwire::host
