// Keeps a descriptor from forked children, which O_CLOEXEC does only for those that call `exec`.
#pragma once

namespace tagwire::pmd_glue {

// While it lives, a forked child closes the descriptor at once. It does not own the descriptor, so destroy it
// before the owner. A child must destroy neither.
class ClosedInChild {
 public:
  explicit ClosedInChild(int descriptor);
  ClosedInChild(const ClosedInChild&) = delete;
  ClosedInChild& operator=(const ClosedInChild&) = delete;
  ~ClosedInChild();

 private:
  int descriptor_;
};

}  // namespace tagwire::pmd_glue
