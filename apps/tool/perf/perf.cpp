// Turns the options of `tagwire perf` into a plan, runs it, and prints the results.
#include "apps/tool/perf/perf.hpp"

#include <future>

#include <fmt/ranges.h>

#include "apps/tool/listener.hpp"
#include "apps/tool/perf/report.hpp"
#include "apps/tool/second_process.hpp"
#include "engine/crypto/secret.hpp"
#include "engine/ops/context.hpp"

namespace tagwire::tool {
namespace {

using perf::Plan;
using perf::Test;

int listen(const PerfOptions& options) {
  Listener listener(options.node, options.listen, {.members = options.threads}, /*own_nodes=*/true);
  listener.announce();
  const auto serve = [&](std::size_t member) {
    try {
      perf::serve({listener.node_of(member), options.folder}, listener.members.all[member], stop_requested,
                  log_line);
    } catch (...) {
      stop_requested = true;
      throw;
    }
  };
  std::vector<std::future<void>> others;
  while (others.size() + 1 < options.threads)
    others.push_back(std::async(std::launch::async, serve, others.size() + 1));
  serve(0);
  for (std::future<void>& each : others) each.get();
  return 0;
}

Level level_for(const PerfOptions& options, Test test) {
  const bool message = test == Test::pingpong || test == Test::send;
  if (options.level.empty()) return message ? Level::received : Level::visible;
  const auto level = static_cast<Level>(std::ranges::find(kLevelNames, options.level) - kLevelNames.begin());
  if (perf::is_raw(test) || (message && level == Level::persistent))
    throw bad_usage(fmt::format("perf: {} has no level {}; leave --level out, or choose an RMA test",
                                options.test, options.level));
  return level;
}

// Enough to keep the link busy: 8 MiB or 1,024 operations, and 1 where latency is the point.
std::uint32_t default_depth(Test test, std::uint64_t size) {
  if (perf::is_pingpong(test) || perf::is_raw(test) || perf::is_rpc(test)) return 1;
  return static_cast<std::uint32_t>(
      std::clamp<std::uint64_t>((8 << 20) / std::max<std::uint64_t>(size, 1), 1, 1024));
}

Plan plan_for(const PerfOptions& options) {
  const auto* found = std::ranges::find(perf::kTestNames, options.test);
  if (found == perf::kTestNames.end()) {
    throw bad_usage(fmt::format(
        "perf: {}; give --listen, or one of {}",
        options.test.empty() ? "no test was named" : fmt::format("there is no test '{}'", options.test),
        perf_test_names()));
  }
  const auto test = static_cast<Test>(found - perf::kTestNames.begin());
  if (options.classic && !perf::is_rpc(test))
    throw bad_usage("perf: --classic is for rpc-put and rpc-get; leave it out");
  if (options.spread != 0 && (options.verify || perf::is_raw(test)))
    throw bad_usage("perf: --spread is not for --verify or the raw tests; leave it out");
  Plan plan{
      .test = test,
      .depth = options.depth != 0 && !perf::is_raw(test) ? options.depth : default_depth(test, options.size),
      .size = test == Test::atomic ? sizeof(std::uint64_t) : options.size,
      .spread = options.spread,
      .first_tag = (crypto::random_number(crypto::system_entropy) >> 3) | (1U << 16),
      .verify = options.verify ? 1U : 0U,
      .mtu = 9000,
      .level_number = static_cast<std::uint32_t>(level_for(options, test)),
      .classic = options.classic ? 1U : 0U,
      .idle_targets = options.idle_targets,
      .idle_peers = options.idle_peers,
      .raw_key = crypto::random_secret(crypto::system_entropy).bytes};
  if (!plan.valid()) {
    throw bad_usage(fmt::format(
        "perf: the test is too large; keep --size and --spread to 1 GiB, --depth to {}, and with --verify "
        "their product to 1 GiB",
        Plan::kMaxDepth));
  }
  // The client can get ahead of the server's targets, and only so many of its operations may wait for them.
  if ((test == Test::tagged_write || test == Test::tagged_read) && plan.depth > ops::Limits::kMaxWaiting)
    throw bad_usage(fmt::format("perf: {} would outrun its targets; keep --depth to {}", options.test,
                                ops::Limits::kMaxWaiting));
  if (test == Test::tagged_write && plan.level() == Level::reusable && plan.size <= ops::Scratch::kMaxCopy)
    throw bad_usage(
        "perf: short reusable writes would outrun their targets; choose another --level, or `write`");
  return plan;
}

void report(const PerfOptions& options, const NodeInfo& info, const Plan& plan, const perf::Result& result) {
  const double server_ops = static_cast<double>(result.server.operations) /
                            static_cast<double>(std::max<std::uint64_t>(result.server.requests, 1));
  perf::print_report(
      {.test = options.test,
       .variant = options.classic ? " (classic)" : "",
       .settings = (options.level.empty() ? "" : ", " + options.level) + (options.verify ? ", verified" : ""),
       .mtu = plan.mtu,
       .size = plan.size,
       .depth = plan.depth,
       .pingpong = perf::is_pingpong(plan.test),
       .own_keys = {{"level", kLevelNames[plan.level_number]}, {"server_ops_per_op", server_ops}}},
      info, result, options.json);
}

}  // namespace

std::string perf_test_names() { return fmt::format("{}", fmt::join(perf::kTestNames, ", ")); }

int run_perf(const PerfOptions& options) {
  if (!options.listen.empty()) return listen(options);
  Plan plan = plan_for(options);
  const bool alone = options.connect.empty();
  if (alone && !options.node.link.empty() && options.node.link != "memif" &&
      !options.node.link.starts_with("memif:")) {
    throw bad_usage(
        "perf: its own second process is on memif; for this link, run `perf --listen` there and give "
        "--connect");
  }
  const Address address = Address::parse(alone ? SecondProcess::kServerAddress : options.connect);

  std::optional<SecondProcess> server;
  if (alone) {
    server.emplace(options.node, [&](Node& node, Endpoint& endpoint) {
      perf::serve({node, options.folder}, endpoint, stop_requested, [](const std::string&) {});
    });
  }
  Node node = server ? server->open_node() : open_node(options.node);
  plan.mtu = node.info().mtu;
  if (!perf::can_run(node, plan.test))
    throw bad_usage("perf: a raw test needs the link to itself; use neither a daemon nor --cores");

  const perf::Extent extent = options.count != 0 ? perf::Extent{.count = options.count}
                                                 : perf::Extent{.time = duration_of(options.seconds)};
  const perf::Result result = perf::run_client({node, options.folder}, address, plan, extent, [&] {
    if (server) server->remove_files();
  });
  report(options, node.info(), plan, result);
  if (result.errors == 0) return 0;
  throw failure(
      fmt::format("perf: {} operations lost or changed data; check the link and the memory of both nodes",
                  result.errors));
}

}  // namespace tagwire::tool
