// Sets up a volume's server, and a guest's attachment.
#include "apps/tool/volume.hpp"

#include "apps/service/in_memory.hpp"
#include "apps/tool/serving.hpp"
#include "apps/volume/block_device.hpp"
#include "apps/volume/server.hpp"

namespace tagwire::tool {

int run_volume_serve(const VolumeOptions& options) {
  ignore_signals_of_writes();
  RightsLists rights(options.rights, log_line);
  volume::Image image = volume::Image::open(
      {options.path, options.state_file, options.listen, options.read_only, options.init, options.force},
      warn);
  if (!image.medium.is_device() && service::in_memory(image.medium.descriptor()) && !options.read_only)
    warn(options.path + " is in memory, so no write survives a power cut; serve a file on a disk");
  if (image.medium.is_device() && !options.read_only) log_line("the state file is " + image.state_path);
  return serve(options.node, options.listen, options.threads, rights,
               [&](Node& node, service::Members& members) {
                 return volume::Server(node, members, std::move(image), rights, log_line);
               });
}

int run_volume_attach(const VolumeOptions& options) {
  std::signal(SIGPIPE, SIG_IGN);
  const Address server = Address::parse(options.connect);
  Node node = open_node(reattaching(options.node));
  // It comes first, so that a command whose socket is in use fences nobody.
  pmd_glue::VhostDevice vhost(options.path);
  using Role = volume::Client::Role;
  const Role role = options.read_only ? Role::reader : options.force ? Role::usurper : Role::writer;
  volume::Client client(node, {server, duration_of(options.timeout), role}, log_line);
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
  if (!client.refusal().empty()) throw client.failure(client.refusal());
  return 0;
}

}  // namespace tagwire::tool
