// `tagwire capture`: saves the packets that the daemon's cores capture as a pcapng file.
#include "engine/runtime/capture.hpp"

#include "apps/store/client/output.hpp"
#include "apps/tool/diagnose/bring_up.hpp"
#include "apps/tool/diagnose/inspection.hpp"
#include "apps/tool/diagnose/pcapng.hpp"
#include "engine/api/handles.hpp"
#include "engine/base/address_table.hpp"
#include "engine/base/text.hpp"
#include "pmd_glue/net/frame.hpp"

namespace tagwire::tool {
namespace {

using runtime::Capture;

// What the cores have written so far, each to its own part of the memory.
class Captured {
 public:
  Captured(Bytes memory, std::size_t cores) : memory_(memory), read_(cores) {}

  void catch_up() {
    const std::size_t part = memory_.size() / read_.size();
    missed = 0;
    for (std::size_t core = 0; core < read_.size(); ++core) {
      const auto* head = reinterpret_cast<const Capture::Head*>(&memory_[core * part]);
      missed += head->missed;
      for (const std::uint64_t used = head->used; read_[core] < used;
           read_[core] += Capture::footprint(records.back()->kept, records.back()->peer_ip == 0))
        records.push_back(
            reinterpret_cast<const Capture::Record*>(&memory_[(core * part) + sizeof *head + read_[core]]));
    }
  }

  std::vector<const Capture::Record*> records;
  std::uint64_t missed = 0;

 private:
  Bytes memory_;
  std::vector<std::uint64_t> read_;
};

// The daemon keeps UDP payloads, so the headers are made up from the addresses.
pcapng::Block block_for(const Capture::Record& record, const Ip& announced, Duration to_unix) {
  Capture::Ipv6Ends ends{Ip::v4(record.peer_ip), {}};
  if (record.peer_ip == 0)
    std::memcpy(&ends, reinterpret_cast<const std::byte*>(&record) + Capture::footprint(record.kept, false),
                sizeof ends);
  if (!ends.own)
    ends.own = announced.is_v4() == ends.peer.is_v4() ? announced : (ends.peer.is_v4() ? Ip::v4(0) : Ip());
  UdpAddress from{ends.own, record.own_port};
  UdpAddress to{ends.peer, record.peer_port};
  if (record.outgoing == 0) std::swap(from, to);
  pmd_glue::Self sender;
  sender.add(from.ip);
  const std::size_t headers = sender.ethernet_size() + to.ip.udp_overhead();
  std::vector<std::byte> frame(headers + record.kept);
  pmd_glue::write_udp_headers(frame.data(), sender, from.port, {}, to, record.size);
  std::copy_n(reinterpret_cast<const std::byte*>(&record + 1), record.kept, frame.data() + headers);
  const std::span packet = std::span(frame).subspan(sender.ethernet_size());
  if (!to.ip.is_v4() && record.kept == record.size) pmd_glue::write_udp_checksum(packet);
  return pcapng::packet(record.monotonic_ns + to_unix.count(), packet, to.ip.udp_overhead() + record.size,
                        record.outgoing != 0);
}

}  // namespace

int run_capture(const CaptureOptions& options) {
  Node node = attach_to_daemon(options.node);
  const NodeInfo info = node.info();
  // It may hold the users' data.
  store::Output output(options.path, 0600);
  const std::uint64_t part = options.max_bytes / info.cores / 8 * 8;
  const SharedBuffer memory = node.allocate(part * info.cores);
  const std::uint64_t room = api::backend_of(node).ring_offset(memory.bytes());
  catch_interrupts();
  ask(node,
      fmt::format("capture start {} {} {} {} {:d}", room, part, options.port, options.snap, options.decrypt));
  fmt::print(stderr, "capturing on link {} for up to {} s; Ctrl-C ends it\n", link_of(info), options.seconds);

  Captured captured(memory.bytes(), info.cores);
  for (const auto end = Clock::now() + duration_of(options.seconds);
       Clock::now() < end && captured.missed == 0 && captured.records.size() < options.count &&
       sleep_for(10ms);)
    captured.catch_up();
  // What a daemon wrote before it died is worth the most.
  std::optional<Error> lost;
  try {
    ask(node, "capture stop");
  } catch (const Error& error) {
    lost = error;
  }
  captured.catch_up();

  std::ranges::sort(captured.records, {},
                    [](const Capture::Record* each) { return std::pair(each->monotonic_ns, each); });
  const Duration to_unix =
      std::chrono::system_clock::now().time_since_epoch() - Clock::now().time_since_epoch();
  output.write({.data = pcapng::section()});
  output.write({.data = pcapng::interface()});
  std::uint64_t count = 0;
  bool full = captured.missed > 0;
  for (const Capture::Record* record :
       std::span(captured.records).first(std::min(captured.records.size(), options.count))) {
    const pcapng::Block block = block_for(*record, base::ip_of(info.ip), to_unix);
    if (output.size() + block.size() > options.max_bytes) {
      full = true;
      break;
    }
    output.write({.data = block});
    ++count;
  }
  output.commit();
  full &= count < options.count;

  if (options.json && !output.is_stream()) {
    print_json_line({{"link", info.link},
                     {"file", options.path},
                     {"packets", count},
                     {"bytes", output.size()},
                     {"full", full},
                     {"decrypted", options.decrypt}});
  } else {
    fmt::print(output.is_stream() ? stderr : stdout, "wrote {} packets to {}{}\n", count,
               base::printable(options.path), full ? ", which has reached --max-bytes" : "");
  }
  if (lost) throw Error(*lost);
  return 0;
}

}  // namespace tagwire::tool
