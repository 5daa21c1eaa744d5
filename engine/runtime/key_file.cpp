// Parses and creates key files, and wipes the text that held a key.
#include "engine/runtime/key_file.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <fmt/format.h>
#include <sodium.h>

#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::runtime {
namespace {

namespace fs = std::filesystem;
using pmd_glue::UniqueFd;

constexpr std::size_t kHexSize = 64;

// Text that may hold a key. It never grows, which would leave a copy behind.
struct SecretText {
  explicit SecretText(std::size_t size) : bytes(size) {}
  SecretText(SecretText&&) = default;
  ~SecretText() {
    if (!bytes.empty()) crypto::wipe(bytes.data(), bytes.size());
  }
  std::vector<char> bytes;
};

Error key_error(Error::Kind error, const fs::path& path, const KeyKind& kind, std::string_view problem) {
  return {error, fmt::format("{} {}: {}", kind.file, path.string(), problem)};
}

std::string last_error() { return std::generic_category().message(errno); }

// The cause and the cure, for a file that has just failed to open or be read.
std::string why_unreadable(const fs::path& path, const KeyKind& kind) {
  const int cause = errno;
  const std::string text = last_error();
  if (cause == EMFILE || cause == ENFILE) return text + "; raise the limit on open files";
  if (cause != EACCES) return fmt::format("{}; check the path, or make a key with `{}`", text, kind.source);
  // The last part of the path that this user can see is the one that bars the way.
  std::error_code ignored;
  fs::path bar = fs::absolute(path, ignored);
  struct stat facts{};
  while (stat(bar.c_str(), &facts) != 0 && bar.has_relative_path()) bar = bar.parent_path();
  return fmt::format(
      "{}: {} belongs to user {} and group {}, has mode {:04o}, and this is user {}; run as its owner, "
      "or give this user's group access with `chgrp {} {}` and `chmod g+{} {}`",
      text, S_ISDIR(facts.st_mode) ? "the folder " + bar.string() : "it", facts.st_uid, facts.st_gid,
      facts.st_mode & 07777, geteuid(), getegid(), bar.string(), S_ISDIR(facts.st_mode) ? 'x' : 'r',
      bar.string());
}

std::string_view trim(std::string_view text) {
  constexpr std::string_view kBlank = " \t";
  text.remove_prefix(std::min(text.find_first_not_of(kBlank), text.size()));
  return text.substr(0, text.find_last_not_of(kBlank) + 1);
}

SecretText line_for(const KeyKind& kind, const std::array<std::uint8_t, 32>& key) {
  SecretText line(kind.prefix.size() + kHexSize + 1);
  kind.prefix.copy(line.bytes.data(), kind.prefix.size());
  sodium_bin2hex(&line.bytes[kind.prefix.size()], kHexSize + 1, key.data(), key.size());
  line.bytes.back() = '\n';
  return line;
}

// What may stand between a key and an address in an allow-list, and between two addresses.
constexpr std::string_view kSeparators = " \t,@";

// Calls `take(key, rest, number)` for each line that has a key.
template <class Take>
void for_each_key(std::string_view text, const fs::path& path, const KeyKind& kind, Take take) {
  const auto fail = [&](const std::string& problem) {
    return key_error(Error::Kind::configuration, path, kind, problem);
  };
  if (text.find('\0') != std::string_view::npos) throw fail("it is binary or UTF-16; save it as UTF-8");

  std::size_t keys = 0;
  for (int number = 1; !text.empty(); ++number) {
    // On any line, since files get joined.
    if (text.starts_with("\xef\xbb\xbf")) text.remove_prefix(3);
    const std::size_t end = std::min(text.find_first_of("\r\n"), text.size());
    const std::string_view line = trim(text.substr(0, std::min(end, text.substr(0, end).find('#'))));
    text.remove_prefix(std::min(text.size(), end + (text.substr(end).starts_with("\r\n") ? 2 : 1)));
    if (line.empty()) continue;
    if (keys++ == kind.most)
      throw fail(fmt::format("line {} is one key too many; keep at most {}", number, kind.most));
    const std::string_view word =
        kind.prefix == kPublicKey.prefix ? line.substr(0, line.find_first_of(kSeparators)) : line;
    crypto::Secret key;
    if (!word.starts_with(kind.prefix) || word.size() != kind.prefix.size() + kHexSize ||
        sodium_hex2bin(key.bytes.data(), key.bytes.size(), &word[kind.prefix.size()], kHexSize, nullptr,
                       nullptr, nullptr) != 0) {
      throw fail(fmt::format("line {} is not '{}' and 64 hex digits; copy it again, or make one with `{}`",
                             number, kind.prefix, kind.source));
    }
    take(key, line.substr(word.size()), number);
  }
}

template <class Parse>
auto parse_file(const fs::path& path, const KeyKind& kind, Parse parse) {
  // Room for each key, with its addresses and a comment.
  SecretText text((16 << 10) + (256 * kind.most));
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  std::size_t size = 0;
  for (ssize_t count = 1; count != 0; size += static_cast<std::size_t>(std::max<ssize_t>(count, 0))) {
    if (size == text.bytes.size())
      throw key_error(Error::Kind::configuration, path, kind, "it is too long; check the path");
    count = file ? read(file.get(), &text.bytes[size], text.bytes.size() - size) : -1;
    if (count < 0 && errno != EINTR)
      throw key_error(Error::Kind::configuration, path, kind, why_unreadable(path, kind));
  }
  return parse(std::string_view(text.bytes.data(), size));
}

}  // namespace

std::vector<crypto::Secret> parse_keys(std::string_view text, const fs::path& path, const KeyKind& kind) {
  std::vector<crypto::Secret> keys;
  for_each_key(text, path, kind, [&](const crypto::Secret& key, std::string_view /*rest*/, int /*number*/) {
    keys.push_back(key);
  });
  if (keys.empty())
    throw key_error(Error::Kind::configuration, path, kind,
                    fmt::format("it holds no key; make one with `{}`", kind.source));
  return keys;
}

// An empty one admits nobody. If it were an error, a reload would keep the last key that it had.
transport::AllowList parse_allow_list(std::string_view text, const fs::path& path) {
  transport::AllowList list;
  for_each_key(text, path, kPublicKey, [&](const crypto::Secret& key, std::string_view rest, int number) {
    std::vector<pmd_glue::Prefix> networks;
    while (!rest.empty()) {
      const std::string_view word = rest.substr(0, rest.find_first_of(kSeparators));
      rest.remove_prefix(std::min(word.size() + 1, rest.size()));
      if (word.empty()) continue;
      const auto network = pmd_glue::Prefix::parse(word);
      if (!network)
        throw key_error(Error::Kind::configuration, path, kPublicKey,
                        fmt::format("line {}: word {} after the key is no IP address or prefix; write it as "
                                    "192.0.2.1, 10.1.0.0/16 or fd00::/64, and put # before a comment",
                                    number, networks.size() + 1));
      networks.push_back(*network);
    }
    list.add(key.bytes, networks);
  });
  return list;
}

std::vector<crypto::Secret> read_key_file(const fs::path& path, const KeyKind& kind) {
  return parse_file(path, kind, [&](std::string_view text) { return parse_keys(text, path, kind); });
}

transport::AllowList read_allow_list(const fs::path& path) {
  return parse_file(path, kPublicKey, [&](std::string_view text) { return parse_allow_list(text, path); });
}

std::string read_allow_list_text(const fs::path& path) {
  return parse_file(path, kPublicKey, [&](std::string_view text) {
    static_cast<void>(parse_allow_list(text, path));
    return std::string(text);
  });
}

bool create_key_file(const fs::path& path, const KeyKind& kind) {
  const SecretText line = line_for(kind, crypto::random_secret(crypto::system_entropy).bytes);

  // `link` never replaces a file, so of two processes that race, both end up with the winner's key.
  std::string draft = path.string() + ".XXXXXX";
  const UniqueFd file(mkostemp(draft.data(), O_CLOEXEC));
  const bool made =
      file &&
      write(file.get(), line.bytes.data(), line.bytes.size()) == static_cast<ssize_t>(line.bytes.size()) &&
      fsync(file.get()) == 0 && link(draft.c_str(), path.c_str()) == 0;
  const bool exists = !made && errno == EEXIST;
  const std::string cause = last_error();
  if (file) unlink(draft.c_str());
  if (!made && !exists)
    throw key_error(Error::Kind::system, path, kind,
                    "cannot write it (" + cause + "); choose a folder that you can write");

  const UniqueFd folder(open(fs::absolute(path).parent_path().c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  if (folder) fsync(folder.get());
  return made;
}

}  // namespace tagwire::runtime
