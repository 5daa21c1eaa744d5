// The datagrams that wait to go down to the kernel together.
#pragma once

#include <utility>

#include <boost/container/static_vector.hpp>

#include "pmd_glue/link.hpp"
#include "pmd_glue/socket/envelope.hpp"
#include "pmd_glue/socket/line.hpp"

namespace tagwire::pmd_glue {

// The kernel's cost is mostly for each trip through its stack. So datagrams of one size and destination go
// down as one run (GSO), and each system call takes several runs.
class SendBatch {
 public:
  // `family` is that of the sockets.
  SendBatch(int family, Line& line, LinkCounters& counters)
      : family_(family), line_(line), counters_(counters) {}

  // These three are as in `Link`.
  Burst* reserve();
  void commit(int socket, const AddressPair& to, bool apart);
  void flush();

  // Counts the reserved burst as not sent.
  void drop() { counters_.unsent += burst_.size(); }
  void forget(int socket);
  // True, once, after a send on that socket has failed.
  bool take_failure(int socket) { return failed_ == socket && std::exchange(failed_, -1) >= 0; }

 private:
  // All its datagrams but the last have the size `segment`.
  struct Run {
    enum class Form : std::uint8_t {
      joined,
      apart,
      refused,  // the kernel would not take it joined, so it goes apart
    };

    AddressPair to;
    int socket;
    Form form;
    std::size_t offset;
    std::size_t size;
    std::size_t segment;
    std::size_t count;
  };
  static constexpr std::size_t kBytes = 512 << 10;

  std::uint32_t& apart_for(const Ip& ip) { return apart_for_[ip.hash() >> 58]; }
  msghdr header_for(const Run& run, std::size_t first, std::size_t count, Envelope& envelope);
  bool send_on_line();
  void on_sent(std::size_t messages);
  void on_failure(int error);
  void consume(std::size_t count);

  int family_;
  Line& line_;
  LinkCounters& counters_;
  std::unique_ptr<std::byte[]> bytes_ = std::make_unique_for_overwrite<std::byte[]>(kBytes);
  std::size_t used_ = 0;
  int failed_ = -1;
  boost::container::static_vector<Run, Link::kBurst + Burst::kMaxDatagrams> runs_;
  Burst burst_;
  // By a hash of the destination: how many more runs go apart, because its route could not segment one.
  std::array<std::uint32_t, 64> apart_for_{};
};

}  // namespace tagwire::pmd_glue
