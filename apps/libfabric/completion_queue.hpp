// The provider's completion queue (`fid_cq`).
#pragma once

#include "apps/libfabric/observer.hpp"

namespace tagwire::fabric {

class CompletionQueue : public fid_cq {
 public:
  struct Entry {
    fi_cq_tagged_entry fields;  // every other format is the start of this one
    fi_addr_t source;
    std::size_t cut;  // bytes of a truncated message
    int error;
    Status status;
  };

  CompletionQueue(Domain& domain, const fi_cq_attr& attributes, void* context);
  int control(int command, void* argument) const { return observer.waiter.control(command, argument); }
  bool try_wait();

  // It grows past the size that was asked for, up to this. The endpoints then keep their completions, and
  // refuse more work.
  [[nodiscard]] bool full() const { return tail_ - head_ >= most_; }
  // For the caller to fill, before it lets go of the lock.
  Entry& push() {
    if (tail_ - head_ == ring_.size()) grow();
    observer.waiter.wake();
    return at(tail_++);
  }

  Users users;
  Observer observer;

 private:
  Entry& at(std::size_t position) { return ring_[position & (ring_.size() - 1)]; }
  void grow();
  ssize_t read(void* buffer, std::size_t count) { return read_from(buffer, count, nullptr); }
  ssize_t read_from(void* buffer, std::size_t count, fi_addr_t* sources);
  ssize_t read_error(fi_cq_err_entry* out, std::uint64_t flags);
  ssize_t wait(void* buffer, std::size_t count, const void* condition, int timeout_ms) {
    return wait_from(buffer, count, nullptr, condition, timeout_ms);
  }
  ssize_t wait_from(void* buffer, std::size_t count, fi_addr_t* sources, const void* condition,
                    int timeout_ms);
  int signal();

  std::size_t entry_size_;
  std::size_t most_;
  std::vector<Entry> ring_{1024};
  std::size_t head_ = 0;
  std::size_t tail_ = 0;
  std::atomic<unsigned> signals_{0};
  std::atomic<unsigned> signals_taken_{0};
};

}  // namespace tagwire::fabric
