// Sets up a store's server.
#include <sys/resource.h>

#include "apps/service/in_memory.hpp"
#include "apps/store/server/server.hpp"
#include "apps/tool/listener.hpp"
#include "apps/tool/store/store.hpp"

namespace tagwire::tool {

int run_store_serve(const StoreOptions& options) {
  // Each transfer holds files open.
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // A limit on the size of files must fail one put, and a closed log nothing.
  for (const int signal : {SIGXFSZ, SIGPIPE}) std::signal(signal, SIG_IGN);
  store::Folder folder(options.path);
  if (service::in_memory(folder.root().get()))
    warn(options.path + " is in memory, so no put survives a power cut; serve a folder on a disk");
  if (!folder.has_attributes())
    warn(options.path +
         " has no extended attributes, so it keeps no checksums, modes, times or links; serve ext4, XFS or "
         "Btrfs");
  Listener listener(options.node, options.listen);
  store::Server server(listener.node, listener.endpoint, folder, log_daemon_news);
  listener.announce();
  server.run(stop_requested);
  return 0;
}

}  // namespace tagwire::tool
