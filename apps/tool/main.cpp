// The `tagwire` command line. Exit status: 0 for success, 1 for failure, 2 for bad usage or configuration.
#include <CLI/CLI.hpp>

#include "apps/tool/demo.hpp"
#include "apps/tool/perf.hpp"
#include "engine/base/text.hpp"
#include "engine/host/key_file.hpp"

namespace tagwire::tool {
namespace {

void add_common(CLI::App& command, NodeOptions& node, bool& json) {
  command.add_option("--key-file", node.key_file, "The cluster key, from `tagwire keygen`")
      ->type_name("FILE");
  const auto choose = [&node](const std::string& name) {
    node.security = name == "none" ? Security::none : Security::gcm;
  };
  command.add_option_function<std::string>("--security", choose, "Encrypt each packet, or only checksum it")
      ->check(CLI::IsMember({"gcm", "none"}));
  command.add_option("--mtu", node.mtu, "The largest IP packet")
      ->check(CLI::Range(576, 9000))
      ->type_name("BYTES");
  command.add_flag("--json", json, "Report in JSON");
}

CLI::App* add_demo(CLI::App& app, DemoOptions& options) {
  CLI::App* demo =
      app.add_subcommand("demo", "Send a file to a second process and back, by tagged RMA on memif");
  demo->add_option("FILE", options.file, "The file; by default this program");
  demo->add_option("--out", options.out, "Save the copy that came back")->type_name("PATH");
  add_common(*demo, options.node, options.json);
  return demo;
}

CLI::App* add_perf(CLI::App& app, PerfOptions& options) {
  CLI::App* perf = app.add_subcommand("perf", "Measure latency and throughput");
  auto* test = perf->add_option("TEST", options.test, "One of " + perf_test_names());
  auto* connect =
      perf->add_option("--connect", options.connect, "The server; without it, a second process on memif")
          ->type_name("ADDR");
  perf->add_option("--listen", options.listen, "Serve one client after another until stopped")
      ->type_name("ADDR")
      ->excludes(test, connect);
  perf->add_option("--link", options.node.link, "udp, memif:PATH, af_packet:IFACE or vdev:STRING")
      ->type_name("LINK");
  perf->add_option("--address", options.node.address, "This node's address; by default the link's own")
      ->type_name("IP[/PREFIX]");
  perf->add_option("--gateway", options.node.gateway, "On a DPDK link, the router for other networks")
      ->type_name("IP");
  perf->add_option("--vlan", options.node.vlan, "On a DPDK link, the VLAN")
      ->check(CLI::Range(1, 4094))
      ->type_name("ID");
  perf->add_option("--dscp", options.node.dscp, "The class of service")
      ->check(CLI::Range(0, 63))
      ->type_name("N");
  perf->add_option("--node-key-file", options.node.node_key_file,
                   "This node's key, from `tagwire keygen --node`")
      ->type_name("FILE");
  perf->add_option("--allow-list-file", options.node.allow_list_file, "The only public keys to connect with")
      ->type_name("FILE");
  perf->add_option("--size", options.size, "Bytes in each operation, such as 64, 4K or 1M")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("BYTES");
  perf->add_option("--depth", options.depth, "Operations under way at once")
      ->check(CLI::Range(1, 8192))
      ->type_name("N");
  auto* seconds = perf->add_option("--seconds", options.seconds, "How long to run; by default 2")
                      ->check(CLI::Range(0.001, 1e6))
                      ->type_name("S");
  perf->add_option("--count", options.count, "How many operations to run")
      ->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 40))
      ->type_name("N")
      ->excludes(seconds);
  perf->add_flag("--verify", options.verify, "Give each operation its own bytes, and check them");
  add_common(*perf, options.node, options.json);
  return perf;
}

struct KeygenOptions {
  std::string path;
  bool node = false;
  bool show = false;
};

CLI::App* add_keygen(CLI::App& app, KeygenOptions& options) {
  CLI::App* keygen = app.add_subcommand("keygen", "Make a cluster key or a node key");
  keygen->add_option("FILE", options.path, "Where to write it")->required();
  auto* node =
      keygen->add_flag("--node", options.node, "Make a node key, and print its line for allow-lists");
  keygen->add_flag("--public", options.show, "Only print that line, for a node key that exists")
      ->excludes(node);
  return keygen;
}

int run_keygen(const KeygenOptions& options) {
  if (!options.show &&
      !host::create_key_file(options.path, options.node ? host::kNodeKey : host::kClusterKey)) {
    throw failure(fmt::format("{} exists, and a key is never replaced; choose another name", options.path));
  }
  if (options.node || options.show) {
    const auto pair = crypto::KeyPair::from(host::read_key_file(options.path, host::kNodeKey).front());
    fmt::print("{}\n", host::public_key_line(pair.public_key));
  } else {
    fmt::print("wrote {}; copy it to every node of the cluster, and keep it secret\n",
               base::printable(options.path));
  }
  return 0;
}

int run(int argc, char** argv) {
  CLI::App app("Tagwire: an RDMA NIC made of software.", "tagwire");
  app.set_version_flag("--version", "tagwire " TAGWIRE_VERSION);
  app.require_subcommand(0, 1);
  DemoOptions demo_options;
  PerfOptions perf_options;
  KeygenOptions keygen_options;
  const CLI::App* demo = add_demo(app, demo_options);
  const CLI::App* perf = add_perf(app, perf_options);
  const CLI::App* keygen = add_keygen(app, keygen_options);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    const auto commands = app.get_subcommands();
    throw bad_usage(fmt::format("{}; see `tagwire {}--help`", error.what(),
                                commands.empty() ? "" : commands[0]->get_name() + " "));
  }
  if (demo->parsed()) return run_demo(demo_options);
  if (perf->parsed()) return run_perf(perf_options);
  if (keygen->parsed()) return run_keygen(keygen_options);
  throw bad_usage("no command was given; try `tagwire demo`, or see `tagwire --help`");
}

int complain(const std::string& message, int exit_status) {
  std::fprintf(stderr, "tagwire: %s\n", base::printable(message).c_str());
  return exit_status;
}

}  // namespace
}  // namespace tagwire::tool

int main(int argc, char** argv) {
  using tagwire::tool::complain;
  try {
    const int status = tagwire::tool::run(argc, argv);
    return std::fflush(stdout) == 0 ? status : complain("cannot write the output; check where it goes", 1);
  } catch (const tagwire::Error& error) {
    return complain(error.what(), error.kind() == tagwire::Error::Kind::configuration ? 2 : 1);
  } catch (const std::bad_alloc&) {
    return complain("out of memory; use a smaller file, --size or --depth", 1);
  } catch (const std::exception& error) {
    return complain(error.what(), 1);
  }
}
