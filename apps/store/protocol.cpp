// Puts the store's error codes into words, and checks object names.
#include "apps/store/protocol.hpp"

namespace tagwire::store {

std::string explain(Fault fault) {
  switch (fault.problem) {
    case Problem::none: return "success";
    case Problem::bad_request:
      return "the server did not understand the request; check that both run the same version";
    case Problem::bad_name:
      return "that is not a name inside the store; give a relative path of up to 5120 bytes, outside "
             ".tagwire, whose parts have 1 to 255 bytes and are not '.' or '..'";
    case Problem::missing: return "there is no such object; `tagwire store ls` lists them";
    case Problem::symlink:
      return "the name leads through a symbolic link, which may leave the store; use another name";
    case Problem::not_a_file:
      return "the name, or a folder in it, is taken by something else; use another name, or remove that with "
             "`rm`, or `rm -r` for a folder";
    case Problem::busy: return "the server has too many clients; try again";
    case Problem::disk: return service::disk_failure(fault.error_number);
    case Problem::flush:
      return "the server could not flush its disk (" + service::error_text(fault.error_number) +
             "); check it, and try again";
    case Problem::damaged:
      return "its copy is damaged or cannot be read; run `tagwire store verify --repair`";
    case Problem::forgotten: return "the transfer was interrupted, and cannot be repeated; try again";
    case Problem::changed: return "another client has changed it meanwhile; try again";
    case Problem::contested: return "too many clients are putting it at once; try again";
    case Problem::forbidden:
      return "the server does not allow this client that; add the client's key to its --readers, --adders or "
             "--writers, and give the client its --node-key-file";
    case Problem::exists:
      return "this client may only add to the store, and the name is taken; use a new one";
    case Problem::withdrawn: return "the object could not be read whole; try again";
  }
  return "the server gave an unknown error; upgrade this client";
}

bool valid_name(std::string_view name) {
  if (name.size() > kMaxName || name.find('\0') != std::string_view::npos) return false;
  for (std::size_t start = 0; start <= name.size();) {
    const std::string_view part = name.substr(start, name.find('/', start) - start);
    if (part.empty() || part.size() > 255 || part == "." || part == ".." ||
        (start == 0 && part == kOwnFolder))
      return false;
    start += part.size() + 1;
  }
  return true;
}

bool is_within(std::string_view name, std::string_view prefix) {
  return prefix.empty() || name == prefix || (name.starts_with(prefix) && name[prefix.size()] == '/');
}

std::string_view parent_of(std::string_view name) {
  const std::size_t slash = name.rfind('/');
  return name.substr(0, slash == std::string_view::npos ? 0 : slash);
}

bool valid_name_or_flag(std::string_view name) {
  return name == "/" || valid_name(is_flag(name) ? prefix_of_flag(name) : name);
}

}  // namespace tagwire::store
