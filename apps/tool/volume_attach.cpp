// Attaches to a volume, and runs one of the three front ends on it.
#include <systemd/sd-daemon.h>

#include "apps/tool/serving.hpp"
#include "apps/tool/volume.hpp"
#include "apps/volume/client/nbd_disk.hpp"
#include "apps/volume/client/ublk_disk.hpp"
#include "apps/volume/client/virtio_disk.hpp"
#include "telemetry/report.hpp"

namespace tagwire::tool {
namespace {

namespace fs = std::filesystem;
using volume::Client;

NodeOptions without_metrics(NodeOptions options) {
  options.metrics.clear();
  return options;
}

// What a front end takes, such as its socket, comes between `node` and `connect`. So a command whose socket
// is in use fences nobody.
class Attachment {
 public:
  explicit Attachment(const VolumeOptions& options)
      : options_(options),
        server_(Address::parse(options.connect)),
        node(open_node(reattaching(without_metrics(options.node)))),
        scrapes_(options.node.metrics, [this] { return Page([text = metrics()] { return text; }); }) {}

  Client connect() {
    const Client::Role role = options_.read_only  ? Client::Role::reader
                              : options_.force    ? Client::Role::usurper
                              : options_.incoming ? Client::Role::heir
                                                  : Client::Role::writer;
    return {node, {server_, base::printable(options_.name), duration_of(options_.timeout), role}, log_line};
  }

  void run(Client& client, volume::FrontEnd& front_end, const std::string& where) {
    client_ = &client;
    // The last flush may wait for the server, so a second signal ends the program at once.
    stop_on_signals([](int) {
      if (stop_requested.exchange(true)) _exit(1);
    });
    log_line(fmt::format("attached to {}: {} bytes{}, link {}; {}", server_.to_string(),
                         client.description().size, client.read_only() ? ", read-only" : "", node.info().link,
                         where));
    sd_notify(0, "READY=1");
    service::Waiter waiter(client.endpoints(), 500us);
    for (bool stopping = false; !front_end.has_ended(stopping); stopping = stop_requested) {
      scrapes_.serve();
      if (!waiter.should_sleep(front_end.turn(stopping))) continue;
      front_end.sleep(waiter, stopping, scrapes_.descriptor());
      scrapes_.clear();
    }
  }

 private:
  std::string metrics() {
    telemetry::Report report;
    const std::string server = server_.to_string();
    const std::string name = base::printable(options_.name);
    report.begin("volume_server_away", "Whether an attachment's I/O waits for its server.");
    report.add({{"server", server}, {"volume", name}}, client_->server_is_away() ? 1.0 : 0.0);
    report.begin("volume_fenced",
                 "Whether another writer has taken the volume from under an attachment's user.");
    report.add({{"server", server}, {"volume", name}},
               client_->fenced() && !client_->passed_on() ? 1.0 : 0.0);
    return report.text() + node.metrics();
  }

  const VolumeOptions& options_;
  Address server_;

 public:
  Node node;

 private:
  const Client* client_ = nullptr;
  Scrapes scrapes_;
};

void attach_guest(const VolumeOptions& options, const std::string& path) {
  Attachment attachment(options);
  pmd_glue::VhostDevice vhost(path);
  Client client = attachment.connect();
  volume::VirtioDisk disk(attachment.node, vhost, client, log_line);
  attachment.run(client, disk, "listening on " + path);
  vhost.withdraw();
  client.detach();
  if (!client.refusal().empty()) throw client.failure(client.refusal());
}

void attach_nbd(const VolumeOptions& options, const std::string& path) {
  Attachment attachment(options);
  const volume::NbdSocket socket(path);
  Client client = attachment.connect();
  const fs::path built =
      fs::read_symlink("/proc/self/exe").replace_filename(fs::path(TAGWIRE_NBD_PLUGIN).filename());
  volume::NbdDisk disk(attachment.node, socket, fs::exists(built) ? built : TAGWIRE_NBD_PLUGIN, client,
                       log_line);
  attachment.run(client, disk, "listening on " + path);
  client.detach();
  if (disk.failed()) throw client.failure("nbdkit has ended; start this command again");
}

void attach_device(const VolumeOptions& options) {
  const fs::path link = options.symlink;
  if (fs::exists(fs::symlink_status(link)) && !fs::is_symlink(link))
    throw bad_usage(
        fmt::format("volume attach: {} exists, and is no link; choose another --symlink", link.string()));
  volume::UblkDevice device;
  volume::UblkDisk::avoid_reclaim();
  Attachment attachment(options);
  Client client = attachment.connect();
  volume::UblkDisk disk(attachment.node, device, options.connect + " " + options.name, client, log_line);
  std::error_code error;
  if (!link.empty() && fs::read_symlink(link, error) != device.path()) {
    fs::remove(link, error);
    fs::create_symlink(device.path(), link, error);
    if (error)
      warn(fmt::format("cannot make the link {} ({}); check its folder", link.string(), error.message()));
  }
  attachment.run(client, disk, "the device is " + device.path());
  if (disk.is_removed()) fs::remove(link, error);
  client.detach();
}

}  // namespace

int run_volume_attach(const VolumeOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  if (options.ublk) {
    attach_device(options);
  } else if (options.nbd_socket) {
    attach_nbd(options, *options.nbd_socket);
  } else if (options.vhost_socket) {
    attach_guest(options, *options.vhost_socket);
  } else {
    throw bad_usage(
        "volume attach: it needs --ublk, --nbd or --vhost-user; see `tagwire volume attach --help`");
  }
  return 0;
}

}  // namespace tagwire::tool
