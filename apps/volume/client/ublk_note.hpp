// What the next `attach` must know of a ublk device to go on with it.
#pragma once

#include <filesystem>

#include "apps/volume/client/client.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::volume {

// It is a file in /run, named after the device's number, and locked while a process serves that device. It is
// mapped, so a change costs no system call and outlasts a kill.
class UblkNote {
 public:
  struct Contents {
    std::uint64_t token;
    std::uint64_t place;  // a hash of the server's address and the volume's name
    std::uint64_t read_only;
    std::uint64_t size;  // of the device
    std::array<std::uint64_t, 4> past;
  };

  // The numbers of all the devices that have one.
  static std::vector<std::uint32_t> all();

  // It starts as zeros. Throws `Error`.
  explicit UblkNote(std::uint32_t number);
  // False if another process has it.
  [[nodiscard]] bool lock();
  void remove();

  Contents* operator->() const { return contents_.get(); }
  [[nodiscard]] Client::Past past() const { return std::bit_cast<Client::Past>(contents_->past); }
  void set_past(const Client::Past& past);

 private:
  std::filesystem::path path_;
  pmd_glue::UniqueFd file_;
  std::shared_ptr<Contents> contents_;
};

}  // namespace tagwire::volume
