// Two endpoints of the provider, each in its own domain, by way of the real libfabric.
#pragma once

#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_ext_tagwire.h>
#include <rdma/fi_rma.h>
#include <rdma/fi_tagged.h>

#include <gtest/gtest.h>

#include "tests/e2e/daemon_thread.hpp"
#include "tests/patterns.hpp"
#include "tests/scratch_folder.hpp"

namespace tagwire {

using Info = std::unique_ptr<fi_info, void (*)(fi_info*)>;

inline void ok(ssize_t result) {
  if (result < 0) throw std::runtime_error(fi_strerror(static_cast<int>(-result)));
}

// Null if the provider refuses.
inline Info find_info(const std::function<void(fi_info&)>& adjust, const char* node = "127.0.0.1",
                      std::uint64_t flags = FI_SOURCE) {
  const Info hints(fi_allocinfo(), fi_freeinfo);
  hints->fabric_attr->prov_name = strdup("tagwire");
  adjust(*hints);
  fi_info* found = nullptr;
  fi_getinfo(FI_VERSION(1, 17), node, nullptr, flags, hints.get(), &found);
  return {found, fi_freeinfo};
}

struct Side {
  static constexpr std::uint64_t kCaps = FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC | FI_DIRECTED_RECV |
                                         FI_SOURCE | FI_MULTI_RECV | FI_RMA_EVENT | FI_RMA_PMEM | FI_FENCE |
                                         FI_TAGWIRE_TAGGED_RMA;

  explicit Side(std::uint64_t bind_flags = 0, int mr_mode = FI_MR_PROV_KEY) {
    const Info info = find_info([&](fi_info& hints) {
      hints.caps = kCaps;
      hints.domain_attr->mr_mode = mr_mode;
      hints.domain_attr->threading = FI_THREAD_SAFE;
    });
    ok(info ? fi_fabric(info->fabric_attr, &fabric, nullptr) : -FI_ENODATA);
    ok(fi_domain(keep(fabric), info.get(), &domain, nullptr));
    fi_av_attr table{};
    ok(fi_av_open(keep(domain), &table, &av, nullptr));
    fi_cq_attr queue{.size = 4, .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD};
    ok(fi_cq_open(domain, &queue, &cq, nullptr));
    fi_cntr_attr counting{.wait_obj = FI_WAIT_UNSPEC};
    ok(fi_cntr_open(domain, &counting, &counter, nullptr));
    ok(fi_endpoint(domain, info.get(), &ep, nullptr));
    ok(fi_ep_bind(ep, &keep(av)->fid, 0));
    ok(fi_ep_bind(ep, &keep(cq)->fid, FI_TRANSMIT | FI_RECV | bind_flags));
    ok(fi_ep_bind(ep, &keep(counter)->fid, FI_REMOTE_WRITE | FI_SEND));
    ok(fi_enable(keep(ep)));
    ok(fi_open_ops(&ep->fid, FI_TAGWIRE_OPS, 0, reinterpret_cast<void**>(&extension), nullptr));
  }
  Side(const Side&) = delete;
  Side& operator=(const Side&) = delete;
  ~Side() {
    for (; !kept.empty(); kept.pop_back()) EXPECT_EQ(fi_close(kept.back()), 0);
  }

  template <class T>
  T* keep(T* object) {
    kept.push_back(&object->fid);
    return object;
  }
  void close_last() {
    ok(fi_close(kept.back()));
    kept.pop_back();
  }
  [[nodiscard]] fi_addr_t meet(const Side& other) const {
    std::array<char, 64> name{};
    std::size_t size = name.size();
    fi_addr_t index = FI_ADDR_NOTAVAIL;
    ok(fi_getname(&other.ep->fid, name.data(), &size));
    ok(fi_av_insert(av, name.data(), 1, &index, 0, nullptr));
    return index;
  }
  std::uint64_t expose(std::span<std::byte> bytes, std::uint64_t flags = 0, std::uint64_t key = 0) {
    fid_mr* region = nullptr;
    ok(fi_mr_reg(domain, bytes.data(), bytes.size(), FI_REMOTE_READ | FI_REMOTE_WRITE, 0, key, flags, &region,
                 nullptr));
    return fi_mr_key(keep(region));
  }
  // Successful or not.
  fi_cq_err_entry next() {
    fi_cq_err_entry entry{};
    const ssize_t result = fi_cq_sreadfrom(cq, &entry, 1, &source, nullptr, 20'000);
    ok(result == -FI_EAVAIL ? fi_cq_readerr(cq, &entry, 0) : result);
    return entry;
  }
  [[nodiscard]] bool quiet() const { return fi_cq_read(cq, nullptr, 0) == -FI_EAGAIN; }

  std::vector<fid*> kept;
  fid_fabric* fabric = nullptr;
  fid_domain* domain = nullptr;
  fid_av* av = nullptr;
  fid_cq* cq = nullptr;
  fid_cntr* counter = nullptr;
  fid_ep* ep = nullptr;
  fi_tagwire_ops* extension = nullptr;
  fi_addr_t source = 0;  // of the last entry
};

// The parameter is the link.
class Provider : public testing::TestWithParam<std::string> {
 protected:
  Provider() {
    setenv("TAGWIRE_KEY_FILE", folder.key_file().c_str(), 1);
    setenv("TAGWIRE_LINK", GetParam() == "udp" ? "udp" : ("daemon:" + folder / "socket").c_str(), 1);
    if (GetParam() != "udp") start_daemon();
    client.emplace();
    to_server = client->meet(server.emplace());
  }

  void start_daemon() {
    running.emplace(
        daemon::Settings{.node = {.link = "udp", .address = "127.0.0.1"}, .socket = folder / "socket"});
  }

  ssize_t move(decltype(&fi_writemsg) call, std::span<std::byte> bytes, std::uint64_t key,
               std::uint64_t flags) {
    const iovec local{bytes.data(), bytes.size()};
    const fi_rma_iov remote{0, bytes.size(), key};
    const fi_msg_rma message{&local, nullptr, 1, to_server, &remote, 1, this, 77};
    return call(client->ep, &message, flags);
  }

  ScratchFolder folder{"/var/tmp"};
  Data data = pattern(100'000);
  Data got = Data(100'000);
  std::optional<DaemonThread> running;
  std::optional<Side> client;
  std::optional<Side> server;
  fi_addr_t to_server = 0;
};

}  // namespace tagwire
