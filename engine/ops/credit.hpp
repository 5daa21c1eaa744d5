// Credit-based flow control, which keeps senders within a receiver's room for unexpected messages.
#pragma once

#include <algorithm>
#include <cstdint>

#include "engine/wire/frames.hpp"

namespace tagwire::ops {

// What a message of this length costs while it is on its way or waits for its receive.
constexpr std::uint64_t charge_for(std::uint64_t length) { return length + wire::kMessageCharge; }

// The credit that a peer starts with, where the budget allows, and keeps while it is quiet.
inline constexpr std::uint64_t kFirstWindow = 128 << 10;

// The sender's view: how much it may still send without being asked for it.
class SendCredit {
 public:
  void raise_limit(std::uint64_t limit) { limit_ = std::max(limit_, limit); }

  [[nodiscard]] bool take(std::uint64_t charge) {
    if (charge > limit_ - used_) return false;
    used_ += charge;
    return true;
  }

  std::uint64_t take_surplus() {
    const std::uint64_t unused = limit_ - used_;
    if (unused <= kFirstWindow) return 0;
    used_ += unused - kFirstWindow;
    return unused - kFirstWindow;
  }

 private:
  std::uint64_t limit_ = 0;
  std::uint64_t used_ = 0;
};

// The receiver's view: it shares out the budget for unexpected messages. Every byte of the budget is
// free, promised to one peer, or held by a message, so a send that has credit always finds room.
//
// A peer starts with a small window, which doubles each time it uses it up. Promises and held messages
// of one peer never exceed what is still free, so a flood leaves the others room.
class CreditBudget {
 public:
  struct Account {
    std::uint64_t granted = 0;  // totals since the session began
    std::uint64_t spent = 0;
    std::uint64_t held = 0;
    std::uint64_t window = 0;
    std::uint64_t grow_at = 0;  // of `spent`

    [[nodiscard]] std::uint64_t promised() const { return granted - spent; }
  };

  explicit CreditBudget(std::uint64_t budget) : budget_(budget), free_(budget) {}

  // Peers that may never send draw on the upper half only.
  void open(Account& account) const {
    account.window = std::min(kFirstWindow, (free_ - std::min(free_, budget_ / 2)) / 64);
    account.grow_at = account.spent + account.window;
  }

  void close(const Account& account) { free_ += account.promised(); }

  // A message that outlives its session keeps its charge, and later releases it with a null account.
  static void disown(Account& account, std::uint64_t charge) { account.held -= charge; }

  // Tops the promise up, and returns the limit to tell the peer.
  std::uint64_t grant(Account& account) {
    const std::uint64_t wanted = account.window - std::min(account.window, account.promised());
    const std::uint64_t amount = std::min(wanted, headroom(account));
    account.granted += amount;
    free_ -= amount;
    return account.granted;
  }

  // A send has used its credit, and its charge is now held. False if it had none.
  [[nodiscard]] static bool spend(Account& account, std::uint64_t charge) {
    if (charge > account.promised()) return false;
    account.spent += charge;
    account.held += charge;
    if (account.spent >= account.grow_at) grow(account);
    return true;
  }

  // The peer has given up credit that it had, so it starts small again. False if it had not that much.
  [[nodiscard]] bool take_back(Account& account, std::uint64_t amount) {
    if (amount > account.promised()) return false;
    account.spent += amount;
    free_ += amount;
    if (amount > 0) account.window = std::min(account.window, kFirstWindow);
    account.grow_at = account.spent + account.window;
    return true;
  }

  // Holds a charge that was not promised, if the peer's share allows.
  [[nodiscard]] bool borrow(Account& account, std::uint64_t charge) {
    if (charge > headroom(account)) return false;
    free_ -= charge;
    account.held += charge;
    return true;
  }

  // For a message that an engine with the same budget has held.
  void take_over(Account* account, std::uint64_t charge) {
    free_ -= charge;
    if (account != nullptr) account->held += charge;
  }

  void release(Account* account, std::uint64_t charge) {
    free_ += charge;
    if (account != nullptr) account->held -= charge;
  }

  static void grow(Account& account) {
    account.window = std::clamp(2 * account.window, kSmallestWindow, kLargestWindow);
    account.grow_at = account.spent + account.window;
  }

 private:
  static constexpr std::uint64_t kSmallestWindow = 4 << 10;
  static constexpr std::uint64_t kLargestWindow = 4 << 20;

  [[nodiscard]] std::uint64_t headroom(const Account& account) const {
    return (free_ - std::min(free_, account.promised() + account.held)) / 2;
  }

  std::uint64_t budget_;
  std::uint64_t free_;
};

}  // namespace tagwire::ops
