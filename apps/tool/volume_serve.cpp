// Sets up a server of volumes, from the command line or a file.
#include "apps/tool/serving.hpp"
#include "apps/tool/volume_config.hpp"
#include "apps/volume/server/server.hpp"

namespace tagwire::tool {
namespace {

using volume::Catalog;

// A disk that has stalled holds up the start only for this long.
constexpr auto kOpeningTime = 5s;

std::string metrics_page(const volume::Statistics::ByVolume& all) { return volume::Statistics::text(all); }

Page page_of(const volume::Server& server) { return std::bind_front(metrics_page, server.statistics()); }

int serve_files(const VolumeOptions& options) {
  if (options.files.size() > 1 && !options.image.state_path.empty())
    throw bad_usage("volume serve: --state-file is for one volume; use --config for several");
  if (options.files.size() > volume::kMaxVolumes)
    throw bad_usage(
        fmt::format("volume serve: a server holds up to {} volumes; start another", volume::kMaxVolumes));
  const auto rights = std::make_shared<RightsLists>(options.rights, log_line);
  Catalog::Wishes wishes;
  for (const std::string& file : options.files) {
    Catalog::Wish wish{options.image, rights};
    wish.options.path = file;
    wish.options.address = options.listen;
    if (const std::string name = name_after(file); !wishes.emplace(name, wish).second)
      throw bad_usage(
          fmt::format("volume serve: two volumes would be named {}; name them with --config", name));
  }
  std::map<std::string, volume::Image> images;
  for (const auto& [name, wish] : wishes) {
    const volume::Image& image = images.emplace(name, volume::Image::open(wish.options, warn)).first->second;
    if (image.medium.is_device() && image.state_file) log_line("the state file is " + image.state_path);
  }
  Listener listener = listen(options.node, options.listen, options.threads);
  rights->serve(listener.members);
  volume::Server server(listener.node, listener.members, log_line, warn);
  for (auto& [name, image] : images) server.catalog().add(name, wishes.at(name), std::move(image));
  return serve(
      listener, options.node.metrics, server, [&] { return page_of(server); }, [&] { rights->reload(); });
}

int serve_config(const VolumeOptions& options) {
  const auto read = [&] {
    Catalog::Wishes wishes;
    for (auto& [name, entry] : read_volumes(options))
      wishes[name] = {entry.image, std::make_shared<RightsLists>(entry.rights, log_line)};
    return wishes;
  };
  Catalog::Wishes first = read();
  Listener listener = listen(options.node, options.listen, options.threads);
  volume::Server server(listener.node, listener.members, log_line, warn);
  const auto apply = [&](Catalog::Wishes wishes) {
    for (auto& [name, wish] : wishes) static_cast<RightsLists&>(*wish.guard).serve(listener.members);
    server.catalog().set(std::move(wishes));
  };
  apply(std::move(first));
  for (const auto end = Clock::now() + kOpeningTime; !server.catalog().settled() && Clock::now() < end;) {
    if (!server.turn(log_daemon_news)) std::this_thread::sleep_for(1ms);
  }
  const auto reload = [&] {
    try {
      apply(read());
      log_line(options.config + " is reloaded");
    } catch (const Error& error) {
      log_line(fmt::format("the volumes stay as they were: {}", error.what()));
    }
  };
  return serve(listener, options.node.metrics, server, [&] { return page_of(server); }, reload);
}

}  // namespace

int run_volume_serve(const VolumeOptions& options) {
  if (options.files.empty() == options.config.empty())
    throw bad_usage(
        "volume serve: give either one FILE or more, or --config; see `tagwire volume serve --help`");
  allow_many_open_files();
  ignore_signals_of_writes();
  return options.files.empty() ? serve_config(options) : serve_files(options);
}

}  // namespace tagwire::tool
