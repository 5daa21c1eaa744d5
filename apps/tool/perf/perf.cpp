// Turns the options of `tagwire perf` into a plan, runs it, and prints the results.
#include "apps/tool/perf/perf.hpp"

#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include "apps/tool/listener.hpp"
#include "apps/tool/perf/run.hpp"
#include "apps/tool/second_process.hpp"
#include "engine/base/text.hpp"
#include "engine/crypto/secret.hpp"
#include "engine/ops/context.hpp"

namespace tagwire::tool {
namespace {

using perf::Plan;
using perf::Test;

int listen(const PerfOptions& options) {
  Listener listener(options.node, options.listen);
  perf::serve({listener.node, options.folder}, listener.endpoint, Listener::stop, log_line);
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
  Plan plan{
      .test = test,
      .depth = options.depth != 0 && !perf::is_raw(test) ? options.depth : default_depth(test, options.size),
      .size = test == Test::atomic ? sizeof(std::uint64_t) : options.size,
      .first_tag = (crypto::random_number(crypto::system_entropy) >> 3) | (1U << 16),
      .verify = options.verify ? 1U : 0U,
      .mtu = 9000,
      .level_number = static_cast<std::uint32_t>(level_for(options, test)),
      .classic = options.classic ? 1U : 0U,
      .idle_targets = options.idle_targets,
      .idle_peers = options.idle_peers,
      .raw_key = crypto::random_secret(crypto::system_entropy).bytes};
  if (!plan.valid()) {
    throw bad_usage(
        fmt::format("perf: the test is too large; keep --size to 1 GiB, --depth to {}, and with --verify "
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
  // A ping-pong moves its message twice, and reports each half.
  const double halves = perf::is_pingpong(plan.test) ? 2 : 1;
  const auto ops = static_cast<double>(std::max<std::uint64_t>(result.ops, 1));
  const double rate = static_cast<double>(result.ops) / seconds(result.elapsed);
  const auto micros = [&](double fraction) { return result.latency_ns->quantile(fraction) / 1000 / halves; };
  const nlohmann::ordered_json json{
      {"test", options.test},
      {"link", base::printable(info.link)},
      {"cipher", info.cipher},
      {"mtu", plan.mtu},
      {"path_mtu", result.path_mtu},
      {"size", plan.size},
      {"depth", plan.depth},
      {"level", kLevelNames[plan.level_number]},
      {"ops", result.ops},
      {"ops_per_s", rate},
      {"bytes_per_s", rate * static_cast<double>(plan.size) * halves},
      {"mean_us", result.latency_ns->mean() / 1000 / halves},
      {"p50_us", micros(0.5)},
      {"p99_us", micros(0.99)},
      {"p999_us", micros(0.999)},
      {"packets_per_op", static_cast<double>(result.packets.data) / ops / halves},
      {"control_packets_per_op",
       static_cast<double>(result.packets.all - result.packets.data) / ops / halves},
      {"server_ops_per_op", static_cast<double>(result.server.operations) /
                                static_cast<double>(std::max<std::uint64_t>(result.server.requests, 1))},
      {"packets_lost", result.lost_packets},
      {"errors", result.errors}};
  if (options.json) return fmt::print("{}\n", json.dump());

  const auto number = [&](const char* key) { return json[key].get<double>(); };
  fmt::print("test        {}{}, {} bytes, depth {}{}{}\n", options.test, options.classic ? " (classic)" : "",
             plan.size, plan.depth, options.level.empty() ? "" : ", " + options.level,
             options.verify ? ", verified" : "");
  fmt::print("link        {}, {}, MTU {}\n", base::printable(info.link), info.cipher, plan.mtu);
  if (result.path_mtu < plan.mtu)
    fmt::print("path        drops large packets, so the MTU fell to {}\n", result.path_mtu);
  fmt::print("operations  {} in {:.2f} s: {:.0f} a second, {:.3f} GB/s\n", result.ops,
             seconds(result.elapsed), rate, number("bytes_per_s") / 1e9);
  fmt::print("latency     mean {:.2f} us, p50 {:.2f}, p99 {:.2f}, p99.9 {:.2f}{}\n", number("mean_us"),
             number("p50_us"), number("p99_us"), number("p999_us"), halves > 1 ? " (half a round trip)" : "");
  fmt::print("packets     {:.3f} with data and {:.3f} without, for each; {} of ours lost\n",
             number("packets_per_op"), number("control_packets_per_op"), result.lost_packets);
  fmt::print("errors      {}\n", result.errors);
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
      perf::serve({node, options.folder}, endpoint, Listener::stop, [](const std::string&) {});
    });
  }
  Node node = server ? server->open_node() : open_node(options.node);
  plan.mtu = node.info().mtu;
  if (!perf::can_run(node, plan.test))
    throw bad_usage("perf: a raw test needs the link to itself; use neither a daemon nor --cores");

  const auto time =
      std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(options.seconds));
  const perf::Extent extent =
      options.count != 0 ? perf::Extent{.count = options.count} : perf::Extent{.time = time};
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
