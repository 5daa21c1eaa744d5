// Tests the libfabric provider's memory regions, RMA, atomics, targets and commits.
#include <fcntl.h>
#include <sys/mman.h>

#include "tests/provider/fixture.hpp"

namespace tagwire {
namespace {

TEST_P(Provider, ARegionCountsWritesReportsTheirDataAndEndsWithItsRegistration) {
  const std::uint64_t key = server->expose(got);
  ok(move(fi_writemsg, data, key, FI_REMOTE_CQ_DATA));
  ASSERT_EQ(fi_cntr_wait(server->counter, 1, 20'000), 0);
  EXPECT_TRUE(same(got, data));
  const fi_cq_err_entry arrival = server->next();
  EXPECT_EQ(std::tuple(arrival.flags, arrival.data),
            std::tuple(FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA, 77U));
  EXPECT_EQ(client->next().flags, FI_RMA | FI_WRITE);
  ok(move(fi_readmsg, data, key, 0));
  EXPECT_EQ(client->next().err, 0);
  server->close_last();
  ok(fi_inject_write(client->ep, data.data(), 8, to_server, 0, key));
  EXPECT_EQ(client->next().err, FI_ENOKEY) << "an injected write reports its failure";
  EXPECT_EQ(fi_cntr_read(server->counter), 1U);
}

TEST_P(Provider, WithBasicRegistrationPeersGiveVirtualAddresses) {
  constexpr int kBasic = 1;  // FI_MR_BASIC, a deprecated name
  EXPECT_EQ(find_info([](fi_info& hints) { hints.domain_attr->mr_mode = kBasic; })->domain_attr->mr_mode,
            kBasic);
  to_server = client->meet(server.emplace(0, kBasic));
  const std::uint64_t key = server->expose(got);
  EXPECT_GT(key, 1U << 20);
  const auto start = reinterpret_cast<std::uintptr_t>(got.data());
  const auto write = [&](std::uint64_t address, std::size_t size) {
    ok(fi_write(client->ep, data.data(), size, nullptr, to_server, address, key, nullptr));
    return client->next().err;
  };
  for (const std::uint64_t outside : {std::uint64_t{0}, start - 1, start + got.size() - 7})
    EXPECT_EQ(write(outside, 8), FI_EACCES);
  EXPECT_EQ(write(start + 1000, got.size() - 1000), 0);
  Data back(got.size());
  ok(fi_read(client->ep, back.data(), back.size(), nullptr, to_server, start, key, nullptr));
  EXPECT_EQ(client->next().err, 0);
  EXPECT_TRUE(std::equal(back.begin() + 1000, back.end(), data.begin()));
  EXPECT_EQ(std::count(back.begin(), back.begin() + 1000, std::byte{0}), 1000);
}

// MPICH tries that for its dynamic windows, and uses messages if it is refused.
TEST_P(Provider, ARegistrationOfAllMemoryIsRefusedWithOrWithoutAnEndpoint) {
  for (int round = 0; round < 2; ++round) {
    for (void* base : {static_cast<void*>(nullptr), static_cast<void*>(got.data())}) {
      fid_mr* region = nullptr;
      EXPECT_EQ(fi_mr_reg(server->domain, base, SIZE_MAX, FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &region,
                          nullptr),
                -FI_EINVAL);
    }
    if (round == 0) server->close_last();
  }
}

// fabtests leaves the key to the provider, and then counts on the one that it asked for.
TEST_P(Provider, AKeyThatIsAskedForIsGivenIfItIsFreeAndTheOthersCannotBeGuessed) {
  EXPECT_EQ(server->expose(got, 0, 7), 7U);
  EXPECT_GT(server->expose(got, 0, 7), 1U << 20);
  EXPECT_GT(server->expose(got), 1U << 20);
}

TEST_P(Provider, ARegionsCounterNeedsNoWaitObjectAndCanBeClosedBeforeTheEndpoint) {
  for (const fi_wait_obj kind : {FI_WAIT_FD, FI_WAIT_NONE}) {
    fid_cntr* counter = nullptr;
    fi_cntr_attr attributes{.wait_obj = kind};
    ok(fi_cntr_open(server->domain, &attributes, &counter, nullptr));
    server->keep(counter);
    const std::uint64_t key = server->expose(got);
    ok(fi_mr_bind(reinterpret_cast<fid_mr*>(server->kept.back()), &counter->fid, FI_REMOTE_WRITE));
    ok(move(fi_writemsg, data, key, 0));
    EXPECT_EQ(fi_cntr_wait(counter, 1, 20'000), 0);
  }
}

TEST_P(Provider, ASingleUseRegionServesOneOperation) {
  const std::uint64_t key = server->expose(got, /*FI_MR_SINGLE_USE*/ 1ULL << 41);
  for (const int error : {0, +FI_ENOKEY}) {
    ok(move(fi_writemsg, data, key, 0));
    EXPECT_EQ(client->next().err, error);
  }
  EXPECT_EQ(fi_cntr_wait(server->counter, 1, 20'000), 0);
}

TEST_P(Provider, AtomicsWorkExactlyWhereTheyAreSaidTo) {
  double number = 1.5;
  const std::uint64_t key = server->expose(std::as_writable_bytes(std::span(&number, 1)));
  const double operand = 2;
  std::size_t count = 0;
  for (const auto& [op, before] :
       {std::pair(FI_SUM, 1.5), {FI_ATOMIC_READ, 3.5}, {FI_MIN, 3.5}, {FI_ATOMIC_READ, 2}}) {
    double old = 0;
    ok(fi_fetch_atomicvalid(client->ep, FI_DOUBLE, op, &count));
    ok(fi_fetch_atomic(client->ep, &operand, 1, nullptr, &old, nullptr, to_server, 0, key, FI_DOUBLE, op,
                       nullptr));
    EXPECT_EQ(client->next().flags, FI_ATOMIC | FI_READ);
    EXPECT_EQ(old, before);
  }
  EXPECT_EQ(
      fi_atomic(client->ep, data.data(), count + 1, nullptr, to_server, 0, key, FI_DOUBLE, FI_SUM, nullptr),
      -FI_EMSGSIZE);
  std::array<std::uint32_t, 2> halves{};
  std::array results{fi_ioc{&halves[1], 1}, fi_ioc{halves.data(), 1}};
  ok(fi_fetch_atomicv(client->ep, nullptr, nullptr, 0, results.data(), nullptr, 2, to_server, 0, key,
                      FI_UINT32, FI_ATOMIC_READ, nullptr));
  EXPECT_EQ(client->next().err, 0);
  EXPECT_EQ(halves, (std::array{0x40000000U, 0U}));
  for (const fi_op op : {FI_CSWAP_NE, FI_CSWAP_LE, FI_CSWAP_LT, FI_CSWAP_GE, FI_CSWAP_GT, FI_MSWAP}) {
    std::array<std::uint32_t, 3> numbers{0b0100, 0b0101, 0b0110};
    const std::array<std::uint32_t, 3> operands{0b1011, 0b1011, 0b1011};
    const std::array<std::uint32_t, 3> compare{0b0101, 0b0101, 0b0101};
    std::array<std::uint32_t, 3> old{};
    ok(fi_compare_atomic(client->ep, operands.data(), 3, nullptr, compare.data(), nullptr, old.data(),
                         nullptr, to_server, 0, server->expose(std::as_writable_bytes(std::span(numbers))),
                         FI_UINT32, op, nullptr));
    ASSERT_EQ(client->next().err, 0);
    server->close_last();
    const std::map<fi_op, std::array<std::uint32_t, 3>> expected{
        {FI_CSWAP_NE, {11, 5, 11}}, {FI_CSWAP_LE, {4, 11, 11}}, {FI_CSWAP_LT, {4, 5, 11}},
        {FI_CSWAP_GE, {11, 11, 6}}, {FI_CSWAP_GT, {11, 5, 6}},  {FI_MSWAP, {1, 1, 3}}};
    EXPECT_EQ(std::pair(numbers, old), std::pair(expected.at(op), std::array<std::uint32_t, 3>{4, 5, 6}))
        << op;
  }
  EXPECT_EQ(fi_atomicvalid(client->ep, FI_DOUBLE, FI_PROD, &count), -FI_EOPNOTSUPP);
  server->close_last();
}

TEST_P(Provider, ATargetTakesOneTaggedOperationOrIsDeclinedRevokedOrExpires) {
  const iovec buffer{got.data(), got.size()};
  fi_tagwire_target target{&buffer, 1, server->meet(*client), FI_REMOTE_WRITE, 0, 0, &got};
  const auto expose = [&] {
    ok(server->extension->expose(server->ep, &target, 0));
    return target.tag;
  };
  const std::uint64_t tag = expose();
  for (const auto& [call, error] :
       {std::pair(&fi_readmsg, FI_EACCES), {&fi_writemsg, 0}, {&fi_writemsg, FI_ENOKEY}}) {
    ok(move(call, data, tag, FI_TAGGED));
    EXPECT_EQ(client->next().err, error);
  }
  const fi_cq_err_entry used = server->next();
  EXPECT_EQ(std::tuple(used.op_context, used.flags, used.len, used.tag),
            std::tuple(&got, FI_TAGGED | FI_RMA | FI_REMOTE_WRITE, got.size(), tag));
  EXPECT_TRUE(same(got, data));

  ok(move(fi_writemsg, data, expose(), FI_TAGGED | FI_TAGWIRE_KEEP));
  ok(client->extension->finish(client->ep, to_server, target.tag, 28, FI_FENCE, nullptr));
  const fi_cq_err_entry declined = server->next();
  EXPECT_EQ(std::tuple(declined.err, declined.data), std::tuple(FI_EREMOTEIO, 28U));
  expose();
  ok(fi_cancel(&server->ep->fid, &got));
  EXPECT_EQ(server->next().err, FI_ECANCELED);
  target.timeout_ms = 1;
  expose();
  EXPECT_EQ(server->next().err, FI_ETIMEDOUT);
}

TEST_P(Provider, CommitCompleteNeedsAMappedFileAndAFenceVouchesForEarlierWrites) {
  EXPECT_THROW(server->expose(got, FI_RMA_PMEM), std::runtime_error);
  ok(move(fi_writemsg, data, server->expose(got), FI_COMMIT_COMPLETE));
  EXPECT_EQ(client->next().err, FI_EOPNOTSUPP);

  const pmd_glue::UniqueFd file(open((folder / "file").c_str(), O_RDWR | O_CREAT, 0600));
  ok(ftruncate(file.get(), 1 << 20));
  const std::span mapped(
      static_cast<std::byte*>(mmap(nullptr, 1 << 20, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0)),
      1 << 20);
  const std::uint64_t log = server->expose(mapped.subspan(1), FI_RMA_PMEM);
  for (const int error : {0, +FI_ENOKEY}) {
    ok(move(fi_writemsg, data, server->expose(mapped.subspan(500'000, data.size()), FI_RMA_PMEM), 0));
    ASSERT_EQ(client->next().err, 0);
    // The earlier write can then not be committed, which shows that it is tried.
    if (error != 0) server->close_last();
    ok(move(fi_writemsg, data, log, FI_FENCE | FI_COMMIT_COMPLETE));
    EXPECT_EQ(client->next().err, error);
  }
  server.reset();
  munmap(mapped.data(), mapped.size());
}

}  // namespace
}  // namespace tagwire
