// An operator's commands on a link and its cores, which docs/client-protocol.md lists.
#pragma once

#include <deque>
#include <map>

#include "engine/monitor/views.hpp"

namespace tagwire::monitor {

// For one thread at a time.
class Inspector {
 public:
  explicit Inspector(pollers::PollerPool& cores) : cores_(cores) {}
  Inspector(const Inspector&) = delete;
  Inspector& operator=(const Inspector&) = delete;
  ~Inspector() { stop_capture(); }

  // Returns a table as JSON, or throws `Error`.
  std::string run(const Client& caller, const std::string& line, std::vector<Client> clients = {});
  [[nodiscard]] bool captures_into(ConstBytes area) const { return capture_room_.get() == area.data(); }
  // Undoes a client's rules, loss and capture.
  void forget(std::uint64_t client);

 private:
  using Words = std::span<const std::string>;

  void flow(ViewContext& context, Words words, Table& table);
  void set_loss(double percent);
  void start_capture(const Client& caller, Words words);
  void stop_capture();

  pollers::PollerPool& cores_;
  std::map<std::pair<pmd_glue::PortControl*, std::uint32_t>, std::uint64_t> rule_makers_;
  std::optional<std::uint64_t> loss_maker_;
  std::optional<Client> capturer_;
  std::shared_ptr<std::byte> capture_room_;
  std::deque<runtime::Capture> captures_;
};

}  // namespace tagwire::monitor
