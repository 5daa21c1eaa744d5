// Sets up a store's server.
#include "apps/store/server/server.hpp"
#include "apps/tool/serving.hpp"
#include "apps/tool/store/store.hpp"

namespace tagwire::tool {

int run_store_serve(const StoreOptions& options) {
  allow_many_open_files();
  ignore_signals_of_writes();
  RightsLists rights(options.rights, log_line);
  store::Folder folder(store::Home::open(options.path, options.init, warn), log_line);
  if (folder.greeting().in_memory != 0)
    warn(options.path + " is in memory, so no put survives a power cut; serve a folder on a disk");
  if (folder.home().read_only)
    warn(options.path + " is read-only, so every change is refused; mount it for writing");
  Listener listener = listen(options.node, options.listen, options.threads);
  rights.serve(listener.members);
  store::Server server(listener.node, listener.members, folder, rights, log_line);
  return serve(
      listener, options.node.metrics, server, [&] { return [text = server.metrics()] { return text; }; },
      [&] { rights.reload(); });
}

}  // namespace tagwire::tool
