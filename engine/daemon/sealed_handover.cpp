// Seals an endpoint's records in a file, and checks the file and the descriptors that a client brings back.
#include "engine/daemon/sealed_handover.hpp"

#include <sys/socket.h>
#include <sys/stat.h>

#include <fmt/format.h>

#include "engine/ipc/control_socket.hpp"
#include "engine/runtime/key_file.hpp"
#include "engine/runtime/links.hpp"

namespace tagwire::daemon {
namespace {

using base::Archive;
using crypto::Gcm;
using pmd_glue::UniqueFd;
using runtime::copy_of;

// The file starts with this. It is sealed by itself, so that no made-up length is ever read.
struct Label {
  std::uint64_t nonce;  // the records have the next
  struct {
    std::uint64_t length;
    std::array<std::uint64_t, 2> queues;
    std::array<std::uint64_t, 2> sockets;
    std::array<std::byte, Gcm::kTagSize> tag;
  } sealed;
};

template <class T>
auto bytes_in(T& object) {
  return std::as_writable_bytes(std::span(&object, 1));
}

constexpr std::array kAssociated{static_cast<std::byte>(ipc::kClientProtocol)};

// The kernel gives no two sockets the same one. It is 0 for any other file.
std::uint64_t cookie_of(const UniqueFd& socket) {
  std::uint64_t cookie = 0;
  socklen_t size = sizeof cookie;
  getsockopt(socket.get(), SOL_SOCKET, SO_COOKIE, &cookie, &size);
  return cookie;
}

bool is_bell(const UniqueFd& file) {
  std::error_code ignored;
  return std::filesystem::read_symlink(fmt::format("/proc/self/fd/{}", file.get()), ignored) ==
         "anon_inode:[eventfd]";
}

// Only for a file that is known to be in memory, since any other could block.
std::array<std::uint64_t, 2> name_of(const UniqueFd& file) {
  struct stat facts{};
  fstat(file.get(), &facts);
  return {facts.st_dev, facts.st_ino};
}

// A mapping would not do, since the client can take huge pages away from under one.
void read_at(const UniqueFd& file, std::uint64_t offset, Bytes out) {
  ipc::check_sealed_file(file.get(), {offset, out.size()});
  for (ssize_t got = 0; !out.empty(); out = out.subspan(got), offset += got) {
    got = pread(file.get(), out.data(), out.size(), static_cast<off_t>(offset));
    Archive::require(got > 0);
  }
}

}  // namespace

HandoverSeal::HandoverSeal(const std::string& socket) {
  const std::string path = socket + ".key";
  if (access(path.c_str(), F_OK) != 0) runtime::create_key_file(path, runtime::kNodeKey);
  if (struct stat facts{}; lstat(path.c_str(), &facts) != 0 || facts.st_uid != geteuid() ||
                           (facts.st_mode & (S_IFMT | S_IRWXG | S_IRWXO)) != S_IFREG)
    throw Error(Error::Kind::system, path + ": it is not this user's alone; remove it");
  constexpr std::string_view kPurpose = "tagwire daemon";
  crypto::hkdf(runtime::read_key_file(path, runtime::kNodeKey).front(), std::as_bytes(std::span(kPurpose)),
               {&node_key_, &sealing_key_});
}

std::vector<UniqueFd> HandoverSeal::close(pollers::Inheritance inheritance) const {
  const std::vector<std::byte>& records = inheritance.records.bytes;
  Label label{crypto::random_number(crypto::system_entropy),
              {records.size(),
               name_of(inheritance.queues),
               {cookie_of(inheritance.completions), cookie_of(inheritance.service)},
               {}}};
  const std::uint64_t size = sizeof label + records.size() + Gcm::kTagSize;
  UniqueFd file = ipc::make_sealed_file("tagwire-handover", size);
  const std::shared_ptr<std::byte> mapped = ipc::map_shared(file.get(), {0, size});
  const Gcm cipher(sealing_key_, Gcm::KeySize::bits256);
  cipher.seal(label.nonce, kAssociated, bytes_in(label.sealed));
  cipher.seal(label.nonce + 1, kAssociated, records, mapped.get() + sizeof label);
  std::memcpy(mapped.get(), &label, sizeof label);

  std::vector<UniqueFd> all;
  for (UniqueFd* each :
       {&inheritance.completions, &inheritance.service, &inheritance.doorbell, &inheritance.queues, &file})
    all.push_back(std::move(*each));
  return all;
}

pollers::Inheritance HandoverSeal::open(std::span<const UniqueFd> descriptors) const {
  Archive::require(descriptors.size() >= kDescriptors);
  const Gcm cipher(sealing_key_, Gcm::KeySize::bits256);
  Label label{};
  read_at(descriptors[4], 0, bytes_in(label));
  Archive::require(cipher.open(label.nonce, kAssociated, bytes_in(label.sealed)));
  ipc::check_sealed_file(descriptors[3].get(), {0, 1});
  Archive::require(label.sealed.sockets == std::array{cookie_of(descriptors[0]), cookie_of(descriptors[1])} &&
                   is_bell(descriptors[2]) && name_of(descriptors[3]) == label.sealed.queues);

  pollers::Inheritance inheritance{.completions = copy_of(descriptors[0]),
                                   .service = copy_of(descriptors[1]),
                                   .doorbell = copy_of(descriptors[2]),
                                   .queues = copy_of(descriptors[3])};
  std::vector<std::byte>& records = inheritance.records.bytes;
  records.resize(label.sealed.length + Gcm::kTagSize);
  read_at(descriptors[4], sizeof label, records);
  Archive::require(cipher.open(label.nonce + 1, kAssociated, Bytes(records)));
  // If this daemon dies before it has answered, the next must not start the same work again.
  label = {};
  Archive::require(pwrite(descriptors[4].get(), &label, sizeof label, 0) == sizeof label);
  return inheritance;
}

}  // namespace tagwire::daemon
