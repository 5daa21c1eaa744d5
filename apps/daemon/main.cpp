// The `tagwired` command line. Exit status: 0 for success, 1 for failure, 2 for bad usage or configuration.
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include <csignal>

#include <CLI/CLI.hpp>

#include "apps/daemon/supervisor.hpp"
#include "engine/base/text.hpp"
#include "pmd_glue/os/io_flusher.hpp"

namespace tagwire::tagwired {
namespace {

void prepare_process() {
  // Keys are all over its memory, so none of that is dumped, or open to its user's other programs.
  prctl(PR_SET_DUMPABLE, 0);
  const rlimit none{};
  setrlimit(RLIMIT_CORE, &none);
  if (rlimit files{}; getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
  }
  // A ublk device's I/O may pass through it.
  pmd_glue::become_io_flusher();
  // An endpoint's tables are then address space until they are used, and go back to the kernel with it.
  mallopt(M_MMAP_THRESHOLD, 64 << 10);
  std::signal(SIGPIPE, SIG_IGN);
}

int run(int argc, char** argv) {
  CLI::App app("Tagwire's daemon: polling cores on one link, shared by many programs.", "tagwired");
  app.set_version_flag("--version", "tagwired " TAGWIRE_VERSION);
  std::string path;
  bool check = false;
  app.add_option("--config", path, "The TOML file")->type_name("FILE")->required();
  app.add_flag("--check", check, "Check it and its key files, and open nothing");
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    throw Error(Error::Kind::configuration, std::string(error.what()) + "; see `tagwired --help`");
  }

  prepare_process();
  const Config config = read_config(path);
  if (check) {
    std::puts(base::printable("the configuration is valid: link " + config.host.node.link).c_str());
  } else {
    supervise(config);
  }
  return 0;
}

}  // namespace
}  // namespace tagwire::tagwired

int main(int argc, char** argv) try {
  return tagwire::tagwired::run(argc, argv);
} catch (const std::exception& failure) {
  std::fprintf(stderr, "tagwired: %s\n", tagwire::base::printable(failure.what()).c_str());
  const auto* error = dynamic_cast<const tagwire::Error*>(&failure);
  return error != nullptr && error->kind() == tagwire::Error::Kind::configuration ? 2 : 1;
}
