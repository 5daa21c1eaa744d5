// Offers a volume to NBD clients, through an nbdkit of its own.
#pragma once

#include <filesystem>

#include "apps/volume/client/front_end.hpp"
#include "apps/volume/client/nbd_slots.hpp"
#include "pmd_glue/os/wake_set.hpp"

namespace tagwire::volume {

// Only this user may connect. It replaces a socket that nobody listens at.
class NbdSocket {
 public:
  // Throws `Error`.
  explicit NbdSocket(std::string path);
  ~NbdSocket();

  [[nodiscard]] int descriptor() const { return socket_.get(); }

 private:
  std::string path_;
  pmd_glue::UniqueFd socket_;
};

class NbdDisk final : public FrontEnd {
 public:
  // Starts nbdkit, and becomes the writer. Throws `Error`.
  NbdDisk(Node& node, const NbdSocket& socket, const std::filesystem::path& plugin, Client& client, Log log);

  bool turn(bool stopping) override;
  [[nodiscard]] bool has_ended(bool stopping) override {
    return (stopping || failed()) && client().open_commands() == 0;
  }
  void sleep(service::Waiter& waiter, bool stopping, int other) override;
  // Whether nbdkit has ended by itself.
  [[nodiscard]] bool failed() const { return nbdkit_.id == 0; }

 private:
  struct Child {
    ~Child();
    bool runs();
    pid_t id = 0;
  };

  void spawn(const NbdSocket& socket, const std::filesystem::path& plugin);

  pmd_glue::UniqueFd memory_;
  pmd_glue::UniqueFd bell_ = pmd_glue::make_bell();
  std::shared_ptr<NbdSlots> shared_;
  std::optional<SharedBuffer> lent_;
  Child nbdkit_;
};

}  // namespace tagwire::volume
