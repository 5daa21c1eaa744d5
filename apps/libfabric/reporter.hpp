// Turns one endpoint's completions into libfabric's queue entries and counter updates.
#pragma once

#include "apps/libfabric/address_vector.hpp"
#include "apps/libfabric/completion_queue.hpp"
#include "apps/libfabric/counter.hpp"
#include "apps/libfabric/posting.hpp"

namespace tagwire::fabric {

class Reporter {
 public:
  struct Side {
    Bound<CompletionQueue> queue;
    bool selective = false;

    [[nodiscard]] bool reports(std::uint64_t call_flags) const {
      return !selective || (call_flags & FI_COMPLETION) != 0;
    }
  };

  int bind(const Domain& domain, fid* other, std::uint64_t flags);
  // Whether every direction in `caps` has a queue or a counter.
  [[nodiscard]] bool covers(std::uint64_t caps) const;
  [[nodiscard]] std::vector<Observer*> observers() const;
  [[nodiscard]] bool full() const {
    return (transmit.queue && transmit.queue->full()) || (receive.queue && receive.queue->full());
  }
  [[nodiscard]] bool counts_accesses() const { return counters_[remote_read] || counters_[remote_write]; }

  void report_transmit(const Posting& posting, const Completion& done);
  void report_receive(Posting& posting, const Completion& done);
  void report_release(const Posting& posting, const Completion& done) const;
  void report_target(const Posting& posting, const Completion& done);
  void report_access(const Posting& posting, const Completion& done);
  // Of FI_PEEK, or of FI_DISCARD.
  void report_peek(void* context, const std::optional<Message>& found, std::uint64_t call_flags) const;

  Side transmit;
  Side receive;
  const AddressVector* sources = nullptr;  // with FI_SOURCE

 private:
  enum Event : std::uint8_t { send, recv, read, write, remote_read, remote_write };
  static constexpr std::array<std::uint64_t, 6> kEventFlags{FI_SEND,  FI_RECV,        FI_READ,
                                                            FI_WRITE, FI_REMOTE_READ, FI_REMOTE_WRITE};

  void count(Event event, Status status) {
    if (counters_[event]) counters_[event]->count(status == Status::ok);
  }
  // Null if there is no queue.
  CompletionQueue::Entry* add_arrival(void* context, std::uint64_t flags, void* buffer,
                                      const Completion& done) const;

  std::array<Bound<Counter>, kEventFlags.size()> counters_;
};

}  // namespace tagwire::fabric
