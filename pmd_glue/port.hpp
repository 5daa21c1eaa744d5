#pragma once

#include "pmd_glue/frame.hpp"

struct rte_mempool;  // NOLINT(readability-identifier-naming): DPDK's name

namespace tagwire::pmd_glue {

struct PortSpec {
  std::string link;            // for messages
  std::string device;          // DPDK's name for it, which starts with its driver's
  std::string arguments;       // the driver's
  std::size_t frame_room = 0;  // the longest frame that the driver may deliver in one buffer
  std::uint32_t mtu = 0;       // to configure, or 0 for a driver that has no use for one
};

// A DPDK virtual device with one queue pair and its pool of packet buffers.
class Port {
 public:
  // A name for a device of this driver that this process has not used.
  static std::string unique_name(const std::string& driver);

  // Throws `LinkError`. The port is set up, and not yet started.
  explicit Port(const PortSpec& spec);
  Port(const Port&) = delete;
  Port& operator=(const Port&) = delete;
  ~Port() { close(); }

  [[nodiscard]] bool start();
  void stop();

  [[nodiscard]] std::uint16_t id() const { return id_; }
  [[nodiscard]] rte_mempool* pool() const { return pool_; }
  [[nodiscard]] Mac mac() const;

 private:
  void set_up(const PortSpec& spec);
  void close();

  std::string device_;  // empty until it exists
  std::uint16_t id_ = 0;
  bool found_ = false;
  bool started_ = false;
  rte_mempool* pool_ = nullptr;
};

}  // namespace tagwire::pmd_glue
