// The client side of `tagwire demo`: it puts a file, gets it back, and prints what happened.
#include "apps/tool/demo/demo.hpp"

#include <fcntl.h>
#include <sys/stat.h>

#include <vector>

#include <nlohmann/json.hpp>

#include "apps/tool/second_process.hpp"
#include "engine/base/text.hpp"
#include "telemetry/histogram.hpp"

namespace tagwire::tool {
namespace {

using demo::Verb;
using pmd_glue::UniqueFd;

constexpr std::size_t kSmall = 1024;
constexpr int kPings = 20000;

std::string last_error() { return std::generic_category().message(errno); }

std::vector<std::byte> read_file(const std::string& path) {
  const UniqueFd file(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  struct stat status{};
  if (!file || fstat(file.get(), &status) != 0)
    throw failure(fmt::format("{}: {}; name a file that you can read", path, last_error()));
  if (!S_ISREG(status.st_mode)) throw failure(fmt::format("{}: not a regular file; name one", path));
  const auto size = static_cast<std::size_t>(status.st_size);
  if (size > static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE)) / 3) {
    throw failure(fmt::format(
        "{}: the demo keeps three copies in memory, and they don't fit; name a smaller file", path));
  }

  // The size is only a hint: files under /proc say that they are empty.
  std::vector<std::byte> data(size + 4096);
  std::size_t filled = 0;
  for (ssize_t count = 1; count != 0; filled += static_cast<std::size_t>(count)) {
    if (filled == data.size()) data.resize(2 * filled);
    count = read(file.get(), &data[filled], data.size() - filled);
    if (count < 0) throw failure(fmt::format("{}: {}; name a file that you can read", path, last_error()));
  }
  data.resize(filled);
  return data;
}

void write_file(const std::string& path, std::span<const std::byte> data) {
  const UniqueFd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  ssize_t count = file ? 0 : -1;
  for (; count >= 0 && !data.empty();
       data = data.subspan(static_cast<std::size_t>(std::max<ssize_t>(count, 0)))) {
    count = write(file.get(), data.data(), data.size());
  }
  if (count < 0)
    throw failure(fmt::format("{}: {}; give --out a path that you can write", path, last_error()));
}

struct Transfer {
  double seconds = 0;
  std::uint64_t packets = 0;  // of the tagged operation, without the request for it
  Tag tag{};
};

class Client {
 public:
  explicit Client(Node& node)
      : endpoint_(node.endpoint()), server_(endpoint_.peer(SecondProcess::kServerAddress)) {}

  void reserve(std::uint64_t length) {
    const demo::Request request{.verb = Verb::reserve, .length = length};
    must(endpoint_.send(server_, demo::kRequest, one(request)));
    server_ = succeed(endpoint_).peer;
    must(endpoint_.receive(demo::kReply, one(reply_), {.peer = server_}));
    succeed(endpoint_);
  }

  // Returns the status in the reply. `also` more completions must come.
  Status call(const demo::Request& request, int also = 0) {
    must(endpoint_.receive(demo::kReply, one(reply_), {.peer = server_}));
    must(endpoint_.send(server_, demo::kRequest, one(request)));
    succeed(endpoint_, 2 + also);
    return static_cast<Status>(reply_.status);
  }

  Tag expose(std::span<std::byte> data, Access access) {
    const Target target = endpoint_.expose(data, {.peer = server_, .access = access});
    must(target);
    return target.tag();
  }

  Transfer transfer(Verb verb, std::span<std::byte> data) {
    const PacketCount before = PacketCount::of(endpoint_);
    const auto start = Clock::now();
    const demo::Request request{verb, expose(data, verb == Verb::put ? Access::read : Access::write),
                                data.size()};
    must(endpoint_.send(server_, demo::kRequest, one(request)));
    succeed(endpoint_, 2);
    const double elapsed = seconds(Clock::now() - start);
    return {elapsed, (PacketCount::of(endpoint_) - before).data - 1, request.target};
  }

  // The median of several, since a busy machine makes an operation go out twice now and then.
  std::uint64_t packets_for(Verb verb, std::span<std::byte> data) {
    std::array<std::uint64_t, 51> counts{};
    for (std::uint64_t& count : counts) count = transfer(verb, data).packets;
    std::ranges::sort(counts);
    return counts[counts.size() / 2];
  }

  double median_latency_us() {
    const auto histogram = std::make_unique<telemetry::Histogram>();
    const auto give_up = Clock::now() + 1s;
    for (int count = 0; count < kPings && Clock::now() < give_up; ++count) {
      const auto start = Clock::now();
      call({.verb = Verb::echo});
      histogram->record(static_cast<std::uint64_t>((Clock::now() - start).count()));
    }
    return histogram->quantile(0.5) / 2000;
  }

 private:
  Endpoint endpoint_;
  Peer server_;
  demo::Request reply_;
};

struct Report {
  std::string file;
  std::size_t bytes = 0;
  NodeInfo node;
  Transfer there, back;
  bool identical = false;
  Status second_use{}, other_peer{}, rightful_peer{};
  double latency_us = 0;
  std::uint64_t write_packets = 0, read_packets = 0;

  [[nodiscard]] double rate(const Transfer& transfer) const {
    return static_cast<double>(bytes) / transfer.seconds;
  }
  [[nodiscard]] bool passed() const {
    return identical && second_use == Status::no_target && other_peer == Status::no_target &&
           rightful_peer == Status::ok;
  }
};

void print_json(const Report& report) {
  const nlohmann::ordered_json json{{"link", "memif"},
                                    {"cipher", report.node.cipher},
                                    {"mtu", report.node.mtu},
                                    {"bytes", report.bytes},
                                    {"identical", report.identical},
                                    {"put_bytes_per_s", report.rate(report.there)},
                                    {"get_bytes_per_s", report.rate(report.back)},
                                    {"p50_us", report.latency_us},
                                    {"packets_per_write", report.write_packets},
                                    {"packets_per_read", report.read_packets},
                                    {"second_use", name(report.second_use)},
                                    {"other_peer", name(report.other_peer)},
                                    {"passed", report.passed()}};
  fmt::print("{}\n", json.dump());
}

void print_text(const Report& report) {
  const auto verdict = [](Status status) {
    return status == Status::ok ? "allowed" : fmt::format("refused ({})", name(status));
  };
  const auto line = [&](std::string_view label, std::string_view how, const Transfer& transfer) {
    fmt::print("{:<14}request + tagged {:<6}{:9.3f} ms {:6.2f} GB/s  packets: {}\n", label, how,
               transfer.seconds * 1e3, report.rate(transfer) / 1e9, transfer.packets);
  };
  fmt::print("link          memif (DPDK over shared memory), two processes, MTU {}\n", report.node.mtu);
  fmt::print("cipher        {}{}\n", report.node.cipher,
             report.node.cipher == "none" ? "" : " on every packet, keys from a Noise handshake");
  fmt::print("file          {}, {} bytes\n\n", base::printable(report.file), report.bytes);
  line("there", "read", report.there);
  line("and back", "write", report.back);
  fmt::print("compared      {}\n\n", report.identical ? "identical" : "DIFFERENT");
  fmt::print("second use    of a target: {}\n", verdict(report.second_use));
  fmt::print("another peer  on a target: {}; its own peer after that: {}\n\n", verdict(report.other_peer),
             verdict(report.rightful_peer));
  fmt::print("latency       {:.2f} us (64 bytes, half a round trip, median)\n", report.latency_us);
  fmt::print("packets       {} for a 1 KiB tagged write, {} for a tagged read (request and response)\n\n",
             report.write_packets, report.read_packets);
  fmt::print("demo {}\n", report.passed() ? "passed" : "FAILED");
}

}  // namespace

int run_demo(const DemoOptions& options) {
  SecondProcess server(options.node, demo::serve);
  Report report{.file = options.file.empty() ? std::filesystem::read_symlink("/proc/self/exe").string()
                                             : options.file};
  std::vector<std::byte> original = read_file(options.file.empty() ? "/proc/self/exe" : options.file);
  std::vector<std::byte> copy(original.size());
  std::vector<std::byte> small(kSmall);
  report.bytes = original.size();

  Node node = server.open_node();
  report.node = node.info();
  Client client(node);
  client.reserve(std::max(original.size(), kSmall));
  server.remove_files();
  report.latency_us = client.median_latency_us();

  report.there = client.transfer(Verb::put, original);
  report.back = client.transfer(Verb::get, copy);
  report.identical = copy == original;

  report.second_use = client.call({Verb::attempt, report.there.tag, std::min(original.size(), kSmall)});
  const Tag fresh = client.expose(small, Access::read);
  report.other_peer = client.call({Verb::intrude, fresh, kSmall});
  report.rightful_peer = client.call({Verb::attempt, fresh, kSmall}, /*also=*/1);

  report.write_packets = client.packets_for(Verb::get, small);
  report.read_packets = client.packets_for(Verb::put, small);

  if (!options.out.empty() && report.identical) write_file(options.out, copy);
  (options.json ? print_json : print_text)(report);
  return report.passed() ? 0 : 1;
}

}  // namespace tagwire::tool
