// Opens the links of a node that has several, and watches them for all its cores.
#pragma once

#include <atomic>
#include <condition_variable>
#include <thread>

#include "pmd_glue/link.hpp"
#include "pmd_glue/os/unique_fd.hpp"

namespace tagwire::pmd_glue {

// Any thread may call it. A link that has opened stays open for as long as this lives.
class LinkWatcher {
 public:
  // Throws `LinkError`.
  explicit LinkWatcher(std::vector<LinkOptions> members);
  LinkWatcher(const LinkWatcher&) = delete;
  LinkWatcher& operator=(const LinkWatcher&) = delete;
  ~LinkWatcher();

  [[nodiscard]] std::vector<Link::Member> members(std::size_t core) const;
  // Null until it has opened.
  [[nodiscard]] Link* link(std::size_t member, std::size_t core) const;
  [[nodiscard]] OwnLinks own_links() const;
  // It grows when those two have news, and each core's bell rings.
  [[nodiscard]] std::uint64_t news() const { return news_.load(std::memory_order_acquire); }
  [[nodiscard]] const UniqueFd& bell(std::size_t core) const { return bells_[core]; }
  // A core that could not take a link into use is to try again.
  void remind() { wants_reminder_ = true; }

 private:
  struct Slot {
    LinkOptions options;
    std::vector<std::unique_ptr<Link>> links{};  // by core
    std::string problem{};
  };

  bool open(Slot& slot, bool patiently);
  void look();

  mutable std::mutex mutex_;  // for the next four
  std::vector<Slot> slots_;
  OwnLinks own_;
  std::condition_variable stop_asked_;
  bool stopping_ = false;
  std::vector<UniqueFd> bells_;
  std::atomic<std::uint64_t> news_{0};
  std::atomic<bool> wants_reminder_{false};
  std::thread thread_;
};

}  // namespace tagwire::pmd_glue
