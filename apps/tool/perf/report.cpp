// Prints rates, latencies and packet counts, as text or JSON.
#include "apps/tool/perf/report.hpp"

#include "engine/base/text.hpp"

namespace tagwire::tool::perf {

void print_report(const Subject& subject, const NodeInfo& info, const Result& result, bool as_json) {
  const double halves = subject.pingpong ? 2 : 1;
  const auto ops = static_cast<double>(std::max<std::uint64_t>(result.ops, 1));
  const double rate = static_cast<double>(result.ops) / seconds(result.elapsed);
  const auto micros = [&](double fraction) { return result.latency_ns->quantile(fraction) / 1000 / halves; };
  nlohmann::ordered_json json{{"test", subject.test},
                              {"link", base::printable(info.link)},
                              {"cipher", info.cipher},
                              {"mtu", subject.mtu},
                              {"path_mtu", result.path_mtu},
                              {"size", subject.size},
                              {"depth", subject.depth},
                              {"ops", result.ops},
                              {"ops_per_s", rate},
                              {"bytes_per_s", rate * static_cast<double>(subject.size) * halves},
                              {"mean_us", result.latency_ns->mean() / 1000 / halves},
                              {"p50_us", micros(0.5)},
                              {"p99_us", micros(0.99)},
                              {"p999_us", micros(0.999)},
                              {"max_us", micros(1)},
                              {"packets_per_op", static_cast<double>(result.packets.data) / ops / halves},
                              {"control_packets_per_op",
                               static_cast<double>(result.packets.all - result.packets.data) / ops / halves},
                              {"packets_lost", result.lost_packets},
                              {"errors", result.errors}};
  json.update(subject.own_keys);
  if (as_json) return fmt::print("{}\n", json.dump());

  const auto number = [&](const char* key) { return json[key].get<double>(); };
  fmt::print("test        {}{}, {} bytes, depth {}{}\n", subject.test, subject.variant, subject.size,
             subject.depth, subject.settings);
  fmt::print("link        {}, {}, MTU {}\n", base::printable(info.link), info.cipher, subject.mtu);
  if (result.path_mtu < subject.mtu)
    fmt::print("path        drops large packets, so the MTU fell to {}\n", result.path_mtu);
  fmt::print("operations  {} in {:.2f} s: {:.0f} a second, {:.3f} GB/s\n", result.ops,
             seconds(result.elapsed), rate, number("bytes_per_s") / 1e9);
  fmt::print("latency     mean {:.2f} us, p50 {:.2f}, p99 {:.2f}, p99.9 {:.2f}{}\n", number("mean_us"),
             number("p50_us"), number("p99_us"), number("p999_us"), halves > 1 ? " (half a round trip)" : "");
  fmt::print("packets     {:.3f} with data and {:.3f} without, for each; {} of ours lost\n",
             number("packets_per_op"), number("control_packets_per_op"), result.lost_packets);
  fmt::print("errors      {}\n", result.errors);
}

}  // namespace tagwire::tool::perf
