// The volumes of a server, by name. It opens and closes them on other threads, since that waits for disks.
#pragma once

#include <future>
#include <map>
#include <unordered_map>

#include "apps/volume/server/export.hpp"

namespace tagwire::volume {

class Catalog {
 public:
  struct Wish {
    Image::Options options;
    std::shared_ptr<service::Guard> guard;
  };
  using Wishes = std::map<std::string, Wish>;

  Catalog(Jobs& jobs, Log log, Log warn) : jobs_(jobs), log_(std::move(log)), warn_(std::move(warn)) {}

  // A volume whose options are as before goes on, with the new guard. One that cannot be opened is logged,
  // and is tried again at the next call.
  void set(Wishes wishes);
  // For one that is open already.
  void add(const std::string& name, Wish wish, Image image);
  // Call it in each turn.
  void tend() {
    if (!settled_) tend_all();
  }
  [[nodiscard]] bool settled() const { return settled_; }

  // If there is none, `why` gets the reason.
  Export* find(const Request& request, Problem& why) const;
  // The volume is null if it is not being served.
  template <class Visit>
  void for_each(Visit visit) const {
    for (const auto& [name, entry] : entries_) {
      if (entry.wish) visit(name, entry.leaving ? nullptr : entry.volume.get());
    }
  }

 private:
  struct Entry {
    std::optional<Wish> wish;
    Image::Options opened_with;
    bool tried = false;
    bool leaving = false;
    std::unique_ptr<Export> volume;
    std::future<Image> opening;
    std::future<void> closing;
  };

  void tend_all();
  void tend(const std::string& name, Entry& entry);
  void serve(const std::string& name, Entry& entry, Image image);
  void withdraw(Entry& entry);
  [[nodiscard]] Log log_for(const std::string& name) const;

  Jobs& jobs_;
  Log log_;
  Log warn_;
  std::map<dev_t, DiskLoad> loads_;
  std::map<std::string, Entry> entries_;
  std::unordered_map<std::uint64_t, Export*> by_number_;  // by identity, and by `number_of` the name
  bool settled_ = true;
  service::Clock::time_point next_tending_;
};

}  // namespace tagwire::volume
