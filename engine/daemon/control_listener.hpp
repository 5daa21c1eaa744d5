// The daemon's listening socket, and the rule for who may attach.
#pragma once

#include <sys/socket.h>

#include <optional>
#include <string>

#include "engine/daemon/disposer.hpp"

namespace tagwire::daemon {

// Anybody can connect, so that those who may not attach are told why.
class ControlListener {
 public:
  struct Connection {
    pmd_glue::UniqueFd socket;
    ucred credentials{};
    bool owner = false;  // root, or the daemon's own user
  };

  // Takes the path from a daemon that has died, but not from one that runs. `group` is a name, a number or
  // empty. These three throw `Error`.
  ControlListener(std::string path, std::string group, Disposer disposer);
  void open();
  static gid_t find_group(const std::string& group);
  ~ControlListener() {
    close();
    show_life();
  }

  void close();
  // Tells programs that find no daemon in the next few seconds that it is worth waiting for one.
  void show_life() const;
  [[nodiscard]] int descriptor() const { return socket_.get(); }

  // Nothing if nobody waits, or there is no descriptor for them.
  std::optional<Connection> accept();
  // The cause and the cure, for one who may not attach.
  [[nodiscard]] std::optional<std::string> refusal_for(const Connection& connection) const;

 private:
  [[noreturn]] void fail(const std::string& step) const;

  Disposer disposer_;
  std::string path_;
  std::string group_name_;
  std::optional<gid_t> group_;
  pmd_glue::UniqueFd lock_;
  pmd_glue::UniqueFd socket_;
  pmd_glue::UniqueFd spare_;  // given up for a moment, to turn a visitor away when there is no other
};

}  // namespace tagwire::daemon
