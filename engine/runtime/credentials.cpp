// Looks for the key file and the security mode in the options, the environment and the default paths.
#include "engine/runtime/credentials.hpp"

#include <sys/stat.h>

#include "engine/runtime/key_file.hpp"

namespace tagwire::runtime {
namespace {

namespace fs = std::filesystem;

fs::path cluster_key_path(const NodeOptions& options) {
  const std::string chosen = chosen_key_file(options);
  if (!chosen.empty()) return chosen;

  fs::path own = user_key_path();
  // If it cannot even be looked for, reading it says why.
  if (std::error_code error; fs::exists(own, error) || error) return own;
  std::error_code error;
  fs::create_directories(own.parent_path().parent_path(), error);
  if (!error && mkdir(own.parent_path().c_str(), 0700) != 0 && errno != EEXIST)
    error.assign(errno, std::generic_category());
  if (error) {
    throw Error(Error::Kind::system, "cannot make the folder " + own.parent_path().string() +
                                         " for a cluster key (" + error.message() +
                                         "); give --key-file or set TAGWIRE_KEY_FILE");
  }
  create_key_file(own);
  return own;
}

}  // namespace

fs::path user_key_path() {
  fs::path folder = from_environment("XDG_CONFIG_HOME");
  if (!folder.is_absolute()) folder = fs::path(from_environment("HOME")) / ".config";
  if (!folder.is_absolute()) {
    throw Error(Error::Kind::configuration,
                "no key file, and no HOME to keep one in; give --key-file or set TAGWIRE_KEY_FILE");
  }
  return folder / "tagwire" / "cluster.key";
}

PublicKey fingerprint_of(const crypto::Secret& key) {
  constexpr std::string_view kLabel = "tagwire key fingerprint";
  crypto::Secret print;
  crypto::hkdf(key, std::as_bytes(std::span(kLabel)), {&print});
  return print.bytes;
}

std::string from_environment(const char* name) {
  const char* value = secure_getenv(name);
  return value != nullptr ? value : "";
}

std::optional<Security> chosen_security(const NodeOptions& options) {
  if (options.security) return *options.security == Security::none ? Security::none : Security::gcm;
  const std::string name = from_environment("TAGWIRE_SECURITY");
  if (name.empty()) return std::nullopt;
  if (name == "none" || name == "gcm") return name == "none" ? Security::none : Security::gcm;
  throw Error(Error::Kind::configuration, "TAGWIRE_SECURITY is '" + name + "'; set it to gcm or none");
}

std::string chosen_key_file(const NodeOptions& options) {
  return options.key_file.empty() ? from_environment("TAGWIRE_KEY_FILE") : options.key_file;
}

std::string key_file_of(const NodeOptions& options) {
  if (chosen_security(options) == Security::none) return "";
  const fs::path chosen = chosen_key_file(options);
  std::error_code ignored;
  return chosen.empty() ? user_key_path() : fs::absolute(chosen, ignored);
}

transport::Credentials load_credentials(const NodeOptions& options) {
  crypto::Gcm::require_support();
  transport::Credentials credentials{.security = chosen_security(options).value_or(Security::gcm)};
  if (credentials.security == Security::gcm) {
    const auto keys = read_key_file(cluster_key_path(options), kClusterKey);
    credentials.cluster_keys.assign(keys.begin(), keys.end());
  }
  credentials.identity = crypto::KeyPair::from(options.node_key_file.empty()
                                                   ? crypto::random_secret(crypto::system_entropy)
                                                   : read_key_file(options.node_key_file, kNodeKey).front());
  if (!options.allow_list_file.empty())
    credentials.allowed =
        std::make_shared<const transport::AllowList>(read_allow_list(options.allow_list_file));
  return credentials;
}

}  // namespace tagwire::runtime
