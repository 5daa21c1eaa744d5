// A stream of tagged messages through any libfabric provider, since Debian has no program for that.
//
//   fabric_stream PROVIDER OWN_IP SIZE SECONDS [SERVER_IP]
//
// The client prints how many messages the server got in a second. Both keep as many under way as `tagwire
// perf send` does.
#include <arpa/inet.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstring>
#include <iostream>
#include <memory>
#include <span>
#include <vector>

namespace {

using Clock = std::chrono::steady_clock;
using Name = std::array<char, 128>;

constexpr const char* kPort = "14800";
constexpr std::uint64_t kData = 1;
constexpr std::uint64_t kControl = 2;

ssize_t check(ssize_t result) {
  if (result < 0) throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
  return result;
}

class Stream {
 public:
  Stream(const char* provider, const char* own, std::size_t size, bool serving)
      : data_(size), depth_(std::clamp<std::size_t>((8 << 20) / size, 1, 1024)) {
    const std::unique_ptr<fi_info, void (*)(fi_info*)> hints(fi_allocinfo(), fi_freeinfo);
    hints->caps = FI_TAGGED;
    hints->addr_format = FI_SOCKADDR_IN;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->fabric_attr->prov_name = strdup(provider);
    fi_info* info = nullptr;
    check(fi_getinfo(FI_VERSION(1, 17), own, serving ? kPort : nullptr, FI_SOURCE, hints.get(), &info));
    fid_fabric* fabric = nullptr;
    fid_domain* domain = nullptr;
    fi_av_attr table{.type = FI_AV_TABLE};
    fi_cq_attr queue{.size = 4096, .format = FI_CQ_FORMAT_CONTEXT};
    check(fi_fabric(info->fabric_attr, &fabric, nullptr));
    check(fi_domain(fabric, info, &domain, nullptr));
    check(fi_av_open(domain, &table, &av_, nullptr));
    check(fi_cq_open(domain, &queue, &cq_, nullptr));
    check(fi_endpoint(domain, info, &ep_, nullptr));
    check(fi_ep_bind(ep_, &av_->fid, 0));
    check(fi_ep_bind(ep_, &cq_->fid, FI_TRANSMIT | FI_RECV));
    check(fi_enable(ep_));
  }

  // The client's control messages are its name, and then how many it has sent.
  void serve() {
    std::cout << "listening" << std::endl;  // NOLINT(performance-avoid-endl)
    expect(&name_, sizeof name_);
    while (controls_ < 1) reap();
    check(fi_av_insert(av_, name_.data(), 1, &peer_, 0, nullptr));
    expect(&sent_, sizeof sent_);
    for (std::uint64_t posted = 0; controls_ < 2 || done_ < sent_; reap()) {
      while (posted < done_ + (2 * depth_) &&
             accepted(fi_trecv(ep_, data_.data(), data_.size(), nullptr, FI_ADDR_UNSPEC, kData, 0, nullptr)))
        ++posted;
    }
    tell(&done_, sizeof done_);
    for (const auto end = Clock::now() + std::chrono::milliseconds(50); Clock::now() < end;) reap();
  }

  double send(const char* server, std::chrono::duration<double> time) {
    std::size_t size = name_.size();
    check(fi_getname(&ep_->fid, name_.data(), &size));
    const sockaddr_in address{.sin_family = AF_INET,
                              .sin_port = htons(static_cast<std::uint16_t>(std::stoi(kPort))),
                              .sin_addr = {inet_addr(server)},
                              .sin_zero = {}};
    check(fi_av_insert(av_, &address, 1, &peer_, 0, nullptr));
    tell(&name_, sizeof name_);
    while (controls_ < 1) reap();
    const auto start = Clock::now();
    for (; Clock::now() - start < time; reap()) {
      while (sent_ < done_ + depth_ &&
             accepted(fi_tsend(ep_, data_.data(), data_.size(), nullptr, peer_, kData, nullptr)))
        ++sent_;
    }
    std::uint64_t arrived = 0;
    expect(&arrived, sizeof arrived);
    tell(&sent_, sizeof sent_);
    while (controls_ < 3) reap();
    return static_cast<double>(arrived) / std::chrono::duration<double>(Clock::now() - start).count();
  }

 private:
  static bool accepted(ssize_t result) { return result != -FI_EAGAIN && check(result) == 0; }
  void expect(void* message, std::size_t size) {
    while (!accepted(fi_trecv(ep_, message, size, nullptr, FI_ADDR_UNSPEC, kControl, 0, this))) reap();
  }
  void tell(const void* message, std::size_t size) {
    while (!accepted(fi_tsend(ep_, message, size, nullptr, peer_, kControl, this))) reap();
  }
  void reap() {
    std::array<fi_cq_entry, 256> batch;
    const ssize_t count = fi_cq_read(cq_, batch.data(), batch.size());
    for (const fi_cq_entry& entry : std::span(batch).first(count == -FI_EAGAIN ? 0 : check(count)))
      ++(entry.op_context == this ? controls_ : done_);
  }

  std::vector<char> data_;
  std::size_t depth_;
  fid_av* av_ = nullptr;
  fid_cq* cq_ = nullptr;
  fid_ep* ep_ = nullptr;
  fi_addr_t peer_ = 0;
  Name name_{};
  std::uint64_t sent_ = 0;
  std::uint64_t done_ = 0;
  std::uint64_t controls_ = 0;
};

}  // namespace

int main(int argc, char** argv) try {
  if (argc < 5) throw std::runtime_error("usage: fabric_stream PROVIDER OWN_IP SIZE SECONDS [SERVER_IP]");
  // Never destroyed, since its receives stay posted to the end.
  static auto* const kStream = new Stream(argv[1], argv[2], std::stoul(argv[3]), argc == 5);
  if (argc == 5) {
    kStream->serve();
  } else {
    std::cout << kStream->send(argv[5], std::chrono::duration<double>(std::stod(argv[4]))) << '\n';
  }
} catch (const std::exception& error) {
  std::cerr << "fabric_stream: " << error.what() << '\n';
  return 1;
}
