// Sets up a volume's server with its metrics, and a guest's attachment.
#include "apps/tool/volume.hpp"

#include "apps/tool/listener.hpp"
#include "apps/volume/block_device.hpp"
#include "apps/volume/server.hpp"
#include "engine/monitor/monitor.hpp"
#include "telemetry/exporter.hpp"

namespace tagwire::tool {
namespace {

// The node's own exporter cannot show a volume's counts, and a daemon's client has none. This one has the
// polling thread make its pages.
std::unique_ptr<telemetry::Exporter> serve_metrics(const std::string& address, pmd_glue::Mailbox& mailbox,
                                                   const std::function<std::string()>& text) {
  const auto page = [&mailbox](const std::function<std::string()>& make) {
    return [&mailbox, make] {
      telemetry::Exporter::Page made{.text = "the server makes no progress\n"};
      made.ok = mailbox.call([&] { made.text = make(); }, 2s);
      return made;
    };
  };
  const auto alive = page([] { return "ok\n"; });
  return monitor::start_exporter(address, {{"/metrics", page(text)}, {"/healthz", alive}});
}

}  // namespace

int run_volume_serve(const VolumeOptions& options) {
  // A limit on the size of files must fail one write, and a closed log nothing.
  for (const int signal : {SIGXFSZ, SIGPIPE}) std::signal(signal, SIG_IGN);
  volume::Image image = volume::Image::open(options.path, options.read_only, options.state_file);
  if (image.in_memory && !options.read_only)
    warn(options.path + " is in memory, so no write survives a power cut; serve a file on a disk");
  NodeOptions without_metrics = options.node;
  without_metrics.metrics.clear();
  Listener listener(without_metrics, options.listen);
  volume::Server server(listener.node, listener.endpoint, std::move(image), log_line);
  pmd_glue::Mailbox mailbox;
  pmd_glue::WakeSet scrapes;
  scrapes.add(mailbox.bell());
  const auto exporter = serve_metrics(options.node.metrics, mailbox,
                                      [&] { return server.statistics().text() + listener.node.metrics(); });
  listener.announce();
  service::Waiter waiter(listener.endpoint, 500us);
  while (!stop_requested) {
    mailbox.serve();
    if (!waiter.should_sleep(server.turn(log_daemon_news))) continue;
    waiter.sleep(server.descriptor(), scrapes.descriptor());
    scrapes.clear();
  }
  return 0;
}

int run_volume_attach(const VolumeOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  const Address server = Address::parse(options.connect);
  Node node = open_node(reattaching(options.node));
  // It comes first, so that a command whose socket is in use fences nobody.
  pmd_glue::VhostDevice vhost(options.path);
  volume::Client client(node, {server, duration_of(options.timeout), options.read_only}, log_line);
  volume::BlockDevice device(node, vhost, client, log_line);
  // The last flush may wait for the server, so a second signal ends the program at once.
  stop_on_signals([](int) {
    if (stop_requested.exchange(true)) _exit(1);
  });
  log_line(fmt::format("attached to {}: {} bytes{}, link {}; listening on {}", server.to_string(),
                       client.description().size, client.read_only() ? ", read-only" : "", node.info().link,
                       options.path));
  device.run(stop_requested);
  client.detach();
  return 0;
}

}  // namespace tagwire::tool
