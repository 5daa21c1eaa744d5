// Tests the libfabric provider's set-up, messages, completion queues and waiting.
#include <poll.h>

#include <filesystem>
#include <thread>

#include "tests/provider/fixture.hpp"

namespace tagwire {
namespace {

INSTANTIATE_TEST_SUITE_P(Links, Provider, testing::Values("udp", "daemon"),
                         [](const auto& link) { return link.param; });

TEST_P(Provider, WhatDoesNotWorkIsRefusedAtGetinfoWhichStartsNoThread) {
  const auto threads = [] {
    return std::ranges::distance(std::filesystem::directory_iterator("/proc/self/task"));
  };
  const auto before = threads();
  const std::vector<std::function<void(fi_info&)>> refused{
      [](fi_info& hints) { hints.ep_attr->type = FI_EP_MSG; },
      [](fi_info& hints) { hints.ep_attr->type = FI_EP_DGRAM; },
      [](fi_info& hints) { hints.caps = FI_RMA | FI_TRIGGER; },
      [](fi_info& hints) { hints.caps = FI_MSG | FI_HMEM; },
      [](fi_info& hints) { hints.tx_attr->msg_order = FI_ORDER_WAW; },
      [](fi_info& hints) { hints.tx_attr->inject_size = 1025; },
      [](fi_info& hints) { hints.ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT; },
      [](fi_info& hints) { hints.addr_format = FI_ADDR_STR; }};
  for (const auto& adjust : refused) EXPECT_FALSE(find_info(adjust)) << &adjust - refused.data();
  EXPECT_FALSE(find_info([](fi_info&) {}, "no address", FI_NUMERICHOST));
  EXPECT_EQ(find_info([](fi_info& hints) { hints.caps = FI_TAGGED; })->caps,
            FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM);
  EXPECT_EQ(find_info([](fi_info&) {})->caps & FI_TAGWIRE_TAGGED_RMA, 0U);
  // The test's daemon runs in this process too, and has a thread for a moment whenever it closes a file.
  for (int tries = 0; tries < 5000 && threads() > before; ++tries)
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  EXPECT_LE(threads(), before);
  EXPECT_EQ(fi_close(&client->cq->fid), -FI_EBUSY);
}

TEST_P(Provider, AnEndpointThatCannotBeOpenedGetsTheErrorThatTcpGives) {
  const Info info = find_info([](fi_info&) {});
  ok(fi_getname(&server->ep->fid, info->src_addr, &info->src_addrlen));
  fid_ep* second = nullptr;
  EXPECT_EQ(fi_endpoint(client->domain, info.get(), &second, nullptr), -FI_EADDRINUSE);
}

class ProviderOnDaemon : public Provider {};
INSTANTIATE_TEST_SUITE_P(Links, ProviderOnDaemon, testing::Values("daemon"));

TEST_P(ProviderOnDaemon, AfterACrashItSaysThatMessagesMayBeLostAndGoesOn) {
  const auto until_taken = [](const std::function<ssize_t()>& call) {
    ssize_t result = -FI_EAGAIN;
    while (result == -FI_EAGAIN) result = call();
    return result;
  };
  const auto receive = [&](const Side& side) {
    return until_taken([&] { return fi_recv(side.ep, got.data(), 8, nullptr, FI_ADDR_UNSPEC, nullptr); });
  };
  Data memory(data.size());
  const std::uint64_t key = server->expose(memory);
  ok(receive(*server));
  running.reset();
  EXPECT_EQ(server->next().err, FI_ENETDOWN);
  while (fi_cq_read(client->cq, nullptr, 0), fi_inject(client->ep, nullptr, 0, to_server) != -FI_EAGAIN) {
  }
  for (fi_cq_err_entry entry{}; !client->quiet();) fi_cq_readerr(client->cq, &entry, 0);
  start_daemon();
  EXPECT_EQ(receive(*client), -FI_ENETDOWN) << "it had no receive that could fail";
  ok(receive(*server));

  ok(until_taken([&] { return move(fi_writemsg, data, key, FI_COMPLETION); }));
  EXPECT_EQ(client->next().err, 0);
  ok(fi_send(client->ep, data.data(), 8, nullptr, to_server, nullptr));
  EXPECT_EQ(server->next().err, 0);
  EXPECT_TRUE(same(memory, data));
}

TEST_P(Provider, ADirectedReceiveMatchesAMessageThatCameBeforeItsSenderWasInserted) {
  ok(fi_tsenddata(client->ep, data.data(), 50, nullptr, 9, to_server, 5, nullptr));
  ASSERT_EQ(client->next().err, 0);
  const fi_addr_t nobody = server->meet(*server);
  const fi_addr_t from = server->meet(*client);
  ok(fi_trecv(server->ep, got.data(), 99, nullptr, nobody, 5, 0, &data));
  ok(fi_trecv(server->ep, got.data(), 20, nullptr, from, 4, 1, &got));
  const fi_cq_err_entry cut = server->next();
  EXPECT_EQ(std::tuple(cut.op_context, cut.err, cut.len, cut.olen, cut.data, cut.tag),
            std::tuple(&got, FI_ETRUNC, 20U, 30U, 9U, 5U));
  ok(fi_cancel(&server->ep->fid, &data));
  EXPECT_EQ(server->next().err, FI_ECANCELED);

  ok(fi_recv(server->ep, got.data(), 8, nullptr, FI_ADDR_UNSPEC, nullptr));
  ok(fi_inject(client->ep, data.data(), 8, to_server));
  EXPECT_EQ(server->next().flags, FI_MSG | FI_RECV);
  EXPECT_EQ(server->source, from);
  EXPECT_EQ(fi_inject(client->ep, data.data(), 1025, to_server), -FI_EINVAL);
  EXPECT_EQ(fi_inject(client->ep, data.data(), 1, 99), -FI_EINVAL);
}

TEST_P(Provider, PeekClaimAndDiscard) {
  const iovec buffer{got.data(), got.size()};
  fi_context context;
  const auto call = [&](std::uint64_t tag, std::uint64_t flags) {
    const fi_msg_tagged message{&buffer, nullptr, 1, FI_ADDR_UNSPEC, tag, 0, &context, 0};
    ok(fi_trecvmsg(server->ep, &message, flags));
    return server->next();
  };
  EXPECT_EQ(call(1, FI_PEEK).err, FI_ENOMSG);
  for (const std::uint64_t tag : {1, 2, 3})
    ok(fi_tsend(client->ep, data.data(), data.size(), nullptr, to_server, tag, nullptr));
  while (call(3, FI_PEEK).err != 0) static_cast<void>(client->quiet());
  EXPECT_EQ(call(1, FI_PEEK | FI_DISCARD).len, data.size());
  EXPECT_EQ(call(2, FI_PEEK | FI_CLAIM).tag, 2U);
  EXPECT_EQ(call(2, FI_PEEK).err, FI_ENOMSG);
  EXPECT_EQ(call(0, FI_CLAIM | FI_DISCARD).err, 0);
  EXPECT_EQ(call(3, FI_PEEK | FI_CLAIM).err, 0);
  EXPECT_EQ(call(0, FI_CLAIM).tag, 3U);
  EXPECT_TRUE(same(got, data));
  for (int count = 0; count < 3; ++count)
    EXPECT_EQ(client->next().err, 0) << "a discarded message has been sent";
}

TEST_P(Provider, AMultiReceiveBufferIsReleasedOnItsLastMessageEvenUnderSelectiveCompletion) {
  Side selective(FI_SELECTIVE_COMPLETION);
  const fi_addr_t to = client->meet(selective);
  const std::size_t least = 10'000;
  ok(fi_setopt(&selective.ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &least, sizeof least));
  const iovec buffer{got.data(), got.size()};
  const fi_msg many{&buffer, nullptr, 1, FI_ADDR_UNSPEC, &got, 0};
  // The long one is pulled, so it ends after the one that fills the buffer.
  for (const std::size_t size : {89'000, 1001})
    ok(fi_send(client->ep, data.data(), size, nullptr, to, nullptr));
  ASSERT_EQ(client->next().err, 0);
  ok(fi_recvmsg(selective.ep, &many, FI_MULTI_RECV));
  const fi_cq_err_entry last = selective.next();
  EXPECT_EQ(std::tuple(last.flags, last.len, last.buf),
            std::tuple(FI_MSG | FI_RECV | FI_MULTI_RECV, 89'000U, got.data()));
  ASSERT_EQ(client->next().err, 0);
  EXPECT_TRUE(selective.quiet());
}

TEST_P(Provider, AMatchCompleteSendWaitsForItsReceiveAndTheOthersDoNot) {
  const iovec buffer{data.data(), 8};
  std::array flags{FI_MATCH_COMPLETE, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE};
  for (auto& each : flags) {
    const fi_msg message{&buffer, nullptr, 1, to_server, &each, 0};
    ok(fi_sendmsg(client->ep, &message, each));
    EXPECT_EQ(fi_sendmsg(client->ep, &message, FI_COMMIT_COMPLETE), -FI_EOPNOTSUPP);
  }
  for (int count = 0; count < 3; ++count) EXPECT_NE(client->next().op_context, flags.data());
  EXPECT_TRUE(client->quiet());
  ok(fi_recv(server->ep, got.data(), 8, nullptr, FI_ADDR_UNSPEC, nullptr));
  EXPECT_EQ(client->next().op_context, flags.data());
  EXPECT_EQ(fi_cntr_read(client->counter), 4U);
}

TEST_P(Provider, TheWaitDescriptorWakesForAnArrivalAndForASignal) {
  pollfd entry{-1, POLLIN, 0};
  ok(fi_control(&server->cq->fid, FI_GETWAIT, &entry.fd));
  ok(fi_recv(server->ep, got.data(), 8, nullptr, FI_ADDR_UNSPEC, nullptr));
  fid* waited = &server->cq->fid;
  ASSERT_EQ(fi_trywait(server->fabric, &waited, 1), 0);
  EXPECT_EQ(poll(&entry, 1, 0), 0);
  ok(fi_inject(client->ep, data.data(), 8, to_server));
  EXPECT_EQ(poll(&entry, 1, 20'000), 1);
  EXPECT_EQ(fi_trywait(server->fabric, &waited, 1), -FI_EAGAIN);
  server->next();
  const std::jthread other([&] { fi_cq_signal(server->cq); });
  EXPECT_EQ(fi_cq_sread(server->cq, got.data(), 1, nullptr, -1), -FI_EAGAIN);
}

TEST_P(Provider, ThreadsShareAnEndpointWhoseQueueGrows) {
  constexpr std::uint64_t kEach = 1000;
  std::vector<std::uint64_t> numbers(3 * kEach);
  for (std::uint64_t tag = 0; tag < numbers.size(); ++tag)
    ok(fi_trecv(server->ep, &numbers[tag], 8, nullptr, FI_ADDR_UNSPEC, tag, 0, nullptr));
  std::vector<std::jthread> threads;
  for (std::uint64_t first = 0; first < numbers.size(); first += kEach) {
    threads.emplace_back([&, first] {
      for (std::uint64_t tag = first; tag < first + kEach; ++tag) {
        while (fi_tinject(client->ep, &tag, 8, to_server, tag) == -FI_EAGAIN) std::this_thread::yield();
        fi_cntr_read(server->counter);
      }
    });
  }
  threads.clear();
  std::set<std::uint64_t> tags;
  for (std::size_t count = 0; count < numbers.size(); ++count) tags.insert(server->next().tag);
  EXPECT_EQ(numbers, std::vector(tags.begin(), tags.end()));
}

TEST_P(Provider, AnInjectThatFailsIsReported) {
  Endpoint stranger =
      Node::open({.link = "udp", .address = "127.0.0.1", .security = Security::none}).endpoint();
  fi_addr_t to = 0;
  ok(fi_av_insertsvc(client->av, "127.0.0.1", std::to_string(stranger.address().port).c_str(), &to, 0,
                     nullptr));
  ok(fi_inject(client->ep, data.data(), 8, to));
  EXPECT_EQ(fi_cntr_wait(client->counter, 1, 20'000), -FI_EAVAIL);
  EXPECT_EQ(client->next().err, FI_ECONNREFUSED);
}

TEST_P(Provider, AnInjectToADeadPeerFailsTheReceiveThatWaitsForIt) {
  setenv("FI_TAGWIRE_PEER_TIMEOUT", "1", 1);
  Side hasty;
  unsetenv("FI_TAGWIRE_PEER_TIMEOUT");
  const fi_addr_t gone = hasty.meet(*server);
  server.reset();
  ok(fi_trecv(hasty.ep, got.data(), 8, nullptr, gone, 1, 0, &got));
  for (int count = 0; count < 3; ++count) ok(fi_tinject(hasty.ep, data.data(), 8, gone, 1));
  const fi_cq_err_entry entry = hasty.next();
  EXPECT_EQ(std::pair(entry.op_context, entry.err), std::pair(static_cast<void*>(&got), FI_EHOSTUNREACH));
  EXPECT_TRUE(hasty.quiet());
}

TEST_P(Provider, WhatWasInjectedOutlivesTheEndpointThatIsClosedAtOnce) {
  for (int count = 0; count < 100; ++count) ok(fi_inject(client->ep, data.data(), 1024, to_server));
  client.reset();
  for (int count = 0; count < 100; ++count) {
    ok(fi_recv(server->ep, got.data(), 1024, nullptr, FI_ADDR_UNSPEC, nullptr));
    ASSERT_EQ(server->next().len, 1024U);
  }
}

}  // namespace
}  // namespace tagwire
