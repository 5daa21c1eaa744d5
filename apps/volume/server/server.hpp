// A server of volumes, at one address.
#pragma once

#include "apps/volume/server/catalog.hpp"

namespace tagwire::volume {

class Server {
 public:
  Server(Node& node, service::Members& members, const Log& log, const Log& warn);
  // Closes the endpoints, waits for the disks, and flushes them.
  ~Server();

  Catalog& catalog() { return catalog_; }
  // Does what can be done without waiting, and returns whether more is likely to follow soon. `on_news` gets
  // each completion of `Kind::daemon`.
  bool turn(void (*on_news)(const Completion&));
  // Ask for it before each wait. It is readable when a disk has something for the next turn.
  [[nodiscard]] int descriptor() { return jobs_.disk.descriptor(); }
  [[nodiscard]] Statistics::ByVolume statistics() const;

 private:
  void show_numbers();
  void start(Intake::Client& client, const Request& request);
  void on_completion(const Completion& done);
  void list(Job& job);
  Export& touch(Export& volume);

  Statistics refusals_;  // of requests that have reached no volume
  Jobs jobs_;
  Catalog catalog_;
  std::vector<Export*> touched_;                           // in this turn
  std::array<Region, service::Members::kMost> numbers_{};  // under `kThreadKey`
  bool busy_ = false;
};

}  // namespace tagwire::volume
