// The `tagwire` command line. Exit status: 0 for success, 1 for failure, 2 for bad usage or configuration.
#include <CLI/CLI.hpp>

#include "apps/tool/calls.hpp"
#include "apps/tool/demo/demo.hpp"
#include "apps/tool/diagnose/bring_up.hpp"
#include "apps/tool/perf/perf.hpp"
#include "apps/tool/store/store.hpp"
#include "apps/tool/volume.hpp"
#include "apps/volume/client/client.hpp"
#include "engine/base/text.hpp"
#include "engine/runtime/key_file.hpp"

namespace tagwire::tool {
namespace {

void add_common(CLI::App& command, NodeOptions& node, bool* json) {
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
  if (json != nullptr) command.add_flag("--json", *json, "Report in JSON");
}

// Unlike `CLI::Range`, it refuses what is not a number.
CLI::Option* as_seconds(CLI::Option* option, double least) {
  const auto problem = [least](const std::string& text) {
    const double number = std::strtod(text.c_str(), nullptr);
    return number >= least && number <= 1e6
               ? ""
               : fmt::format("'{}' is not a time from {} to 1000000", text, least);
  };
  return option->check(problem)->type_name("S");
}

CLI::Option* add_seconds(CLI::App& command, const std::string& name, double& value, const std::string& help,
                         double least = 0.001) {
  return as_seconds(command.add_option(name, value, fmt::format("{}; by default {}", help, value)), least);
}

void add_link(CLI::App& command, NodeOptions& node) {
  command
      .add_option("--link", node.link,
                  "daemon[:SOCKET], udp, pci:BDF, af_xdp:IFACE, af_packet:IFACE, memif:PATH or vdev:STRING. "
                  "Join several with +")
      ->type_name("LINK");
  command.add_option("--address", node.address, "This node's address; by default the link's own")
      ->type_name("IP[/PREFIX]");
  command.add_option("--gateway", node.gateway, "On a DPDK link, the router for other networks")
      ->type_name("IP");
  command.add_option("--vlan", node.vlan, "On a DPDK link, the VLAN")
      ->check(CLI::Range(1, 4094))
      ->type_name("ID");
  command.add_option("--dscp", node.dscp, "The class of service")->check(CLI::Range(0, 63))->type_name("N");
  command
      .add_option("--cores", node.cores,
                  "Run the engine on a polling core on each of these CPUs, such as 2,3")
      ->delimiter(',')
      ->allow_extra_args(false)
      ->type_name("CPUS");
  command.add_option("--metrics", node.metrics, "Serve Prometheus there")->type_name("[HOST]:PORT");
  command.add_option("--node-key-file", node.node_key_file, "This node's key, from `tagwire keygen --node`")
      ->type_name("FILE");
  command.add_option("--allow-list-file", node.allow_list_file, "The only public keys to connect with")
      ->type_name("FILE");
}

CLI::Option* add_threads(CLI::App& command, std::uint32_t& threads) {
  return command
      .add_option("--threads", threads, "Spread the clients over this many cores, behind one address")
      ->check(CLI::Range(1, 64))
      ->type_name("N");
}

void add_listen(CLI::App& command, std::string& address) {
  command.add_option("--listen", address, "This server's address, or 0.0.0.0 for the link's")
      ->type_name("ADDR")
      ->required();
}

// An empty name, as from a variable that is not set, must not open the server to everybody.
void add_list(CLI::App& command, const char* name, std::string& file, const char* help) {
  const auto problem = [](const std::string& text) { return text.empty() ? "the file's name is empty" : ""; };
  command.add_option(name, file, help)->check(problem)->type_name("FILE");
}

void add_rights(CLI::App& command, RightsFiles& files) {
  add_list(command, "--readers", files.readers,
           "The keys that may read. With any list, the others may do nothing");
  add_list(command, "--writers", files.writers, "The keys that may read and write");
}

CLI::App* add_demo(CLI::App& app, DemoOptions& options) {
  CLI::App* demo =
      app.add_subcommand("demo", "Send a file to a second process and back, by tagged RMA on memif");
  demo->add_option("FILE", options.file, "The file; by default this program");
  demo->add_option("--out", options.out, "Save the copy that came back")->type_name("PATH");
  add_common(*demo, options.node, &options.json);
  return demo;
}

CLI::App* add_perf(CLI::App& app, PerfOptions& options) {
  CLI::App* perf = app.add_subcommand("perf", "Measure latency and throughput");
  auto* test = perf->add_option("TEST", options.test, "One of " + perf_test_names());
  auto* connect =
      perf->add_option("--connect", options.connect, "The server; without it, a second process on memif")
          ->type_name("ADDR");
  auto* listen = perf->add_option("--listen", options.listen, "Serve one client after another until stopped")
                     ->type_name("ADDR")
                     ->excludes(test, connect);
  add_threads(*perf, options.threads)->needs(listen);
  add_link(*perf, options.node);
  perf->add_option("--size", options.size, "Bytes in each operation, such as 64, 4K or 1M")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("BYTES");
  perf->add_option("--spread", options.spread, "Walk through this much memory, in place of one buffer")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->type_name("BYTES");
  perf->add_option("--depth", options.depth, "Operations under way at once")
      ->check(CLI::Range(1, 8192))
      ->type_name("N");
  auto* seconds = add_seconds(*perf, "--seconds", options.seconds, "How long to run");
  perf->add_option("--count", options.count, "How many operations to run")
      ->check(CLI::Range(std::int64_t{1}, std::int64_t{1} << 40))
      ->type_name("N")
      ->excludes(seconds);
  perf->add_option("--level", options.level,
                   "What a completion means; by default received for messages, else visible")
      ->check(CLI::IsMember(kLevelNames))
      ->type_name("LEVEL");
  perf->add_option("--dir", options.folder, "Where this side maps a file for --level persistent")
      ->capture_default_str()
      ->type_name("DIR");
  perf->add_option("--idle-targets", options.idle_targets,
                   "Have the server keep this many other targets armed")
      ->check(CLI::Range(0, 200'000))
      ->type_name("N");
  perf->add_option("--idle-peers", options.idle_peers,
                   "First connect this many other endpoints to the server")
      ->check(CLI::Range(0, 10'000))
      ->type_name("N");
  perf->add_flag("--classic", options.classic,
                 "For rpc-put and rpc-get: a region and a reply, in place of a target");
  perf->add_flag("--verify", options.verify, "Give each operation its own bytes, and check them");
  add_common(*perf, options.node, &options.json);
  return perf;
}

using Runners = std::vector<std::pair<const CLI::App*, std::function<int()>>>;

// Its options live as long as its runner.
template <class Options>
std::pair<CLI::App&, Options&> add_command(CLI::App& app, Runners& runners, const char* name,
                                           const char* summary, int (*run)(const Options&)) {
  const auto options = std::make_shared<Options>();
  CLI::App& command = *app.add_subcommand(name, summary);
  runners.emplace_back(&command, [options, run] { return run(*options); });
  return {command, *options};
}

void add_store(CLI::App& app, Runners& runners) {
  using Run = int (*)(const StoreOptions&);
  CLI::App& group = *app.add_subcommand("store", "Keep files on servers, durably")->require_subcommand(1);
  auto [serve, serving] =
      add_command(group, runners, "serve", "Serve a folder until stopped", run_store_serve);
  serve.add_option("DIR", serving.path, "Where the objects are")->required();
  add_listen(serve, serving.listen);
  add_threads(serve, serving.threads);
  add_rights(serve, serving.rights);
  add_list(serve, "--adders", serving.rights.adders,
           "The keys that may list, and put names that are not there");
  serve.add_flag("--init", serving.init,
                 "Serve a new store, or another, where a different one was served before");
  add_link(serve, serving.node);
  add_common(serve, serving.node, nullptr);

  const auto options = std::make_shared<StoreOptions>();
  const auto add = [&](const char* name, const char* summary, Run run, Run on_tree = nullptr) -> CLI::App& {
    CLI::App& command = *group.add_subcommand(name, summary);
    command.add_option("--connect", options->connect, "A server; twice or more for mirrors")
        ->type_name("ADDR")
        ->allow_extra_args(false)
        ->required();
    if (on_tree != nullptr)
      command.add_flag("-r,--recursive", options->recursive, "A whole tree, with NAME as its prefix");
    as_seconds(
        command.add_option(
            "--timeout", options->timeout,
            "Give up a server that is silent for this long; by default 300, or 10 if it has never answered"),
        0.1);
    add_link(command, options->node);
    add_common(command, options->node, &options->json);
    runners.emplace_back(&command,
                         [options, run, on_tree] { return (options->recursive ? on_tree : run)(*options); });
    return command;
  };
  const auto name = [&](CLI::App& command) {
    command.add_option("NAME", options->name, "The object")->required();
  };
  const auto prefix = [&](CLI::App& command) {
    command.add_option("PREFIX", options->name, "Only this object, or what is in this folder");
  };
  CLI::App& put = add("put", "Store a file or a tree on every server", run_store_put, run_store_put_tree);
  put.add_option("FILE", options->path, "The file or folder, or - for standard input")->required();
  name(put);
  CLI::Option* const tree = put.get_option("--recursive");
  put.add_option("--exclude", options->exclude, "Leave out what matches, such as '*.tmp' or /var/cache")
      ->type_name("PATTERN")
      ->allow_extra_args(false)
      ->needs(tree);
  put.add_flag("--one-file-system", options->one_file_system, "Leave out what is mounted inside the folder")
      ->needs(tree);
  put.add_flag("--delete", options->remove_others, "Remove what the folder no longer has")->needs(tree);
  CLI::App& get =
      add("get", "Fetch the newest version of an object or a tree", run_store_get, run_store_get_tree);
  name(get);
  get.add_option("FILE", options->path, "The file or folder, or - for standard output")->required();
  get.add_option("--version", options->version, "One side of a conflict, as `ls -l` names it")
      ->type_name("ID")
      ->excludes(get.get_option("--recursive"));
  CLI::App& list = add("ls", "List the objects, each as its size, a tab and its name", run_store_ls);
  prefix(list);
  list.add_flag("-l,--long", options->with_dates, "Add dates, and the versions of a conflict");
  list.add_flag("--one-level", options->one_level, "Show each folder as one line");
  CLI::App& rm = add("rm", "Remove an object or a tree from every server", run_store_rm, run_store_rm_tree);
  name(rm);
  rm.add_flag("--dry-run", options->dry_run, "Only show what would be removed");
  CLI::App& verify = add("verify", "Check every copy, and compare the mirrors", run_store_verify);
  prefix(verify);
  verify.add_flag("--repair", options->repair,
                  "Mend the copies that are missing, stale, damaged or unchecked");
}

void add_volume_serve(CLI::App& group, Runners& runners) {
  auto [serve, serving] =
      add_command(group, runners, "serve", "Export files or block devices until stopped", run_volume_serve);
  serve.add_option("FILE", serving.files, "Each file or block device is a volume, and gives it its name");
  serve.add_option("--config", serving.config, "A TOML file of volumes, which SIGHUP reloads")
      ->type_name("FILE");
  add_listen(serve, serving.listen);
  add_threads(serve, serving.threads);
  add_rights(serve, serving.rights);
  serve.add_flag("--read-only", serving.image.read_only, "Refuse writes");
  serve.add_flag("--cached", serving.image.cached, "Use the page cache for a block device too");
  serve.add_option("--sector-size", serving.image.sector_size, "What guests see, from now on; at first 512")
      ->check(CLI::IsMember({512, 4096}))
      ->type_name("BYTES");
  serve
      .add_option("--state-file", serving.image.state_path,
                  "Where to record the volume's identity and writer; by default FILE.tagwire")
      ->type_name("FILE")
      ->excludes("--config");
  serve.add_flag("--init", serving.image.init, "Serve this disk where a different one was served before");
  serve.add_flag("--force", serving.image.force, "Serve it though it is in use or is no raw disk");
  add_link(serve, serving.node);
  add_common(serve, serving.node, nullptr);
}

void add_front_ends(CLI::App& attach, VolumeOptions& options) {
  auto* ublk = attach.add_flag("--ublk", options.ublk, "Make a block device on this host");
  auto* vhost =
      attach.add_option("--vhost-user", options.vhost_socket, "Make a socket for QEMU's vhost-user-blk")
          ->type_name("SOCKET")
          ->excludes(ublk);
  attach.add_option("--nbd", options.nbd_socket, "Make a socket for NBD clients")
      ->type_name("SOCKET")
      ->excludes(ublk)
      ->excludes(vhost);
  attach.add_option("--symlink", options.symlink, "Make this path lead to the block device")
      ->type_name("PATH")
      ->needs(ublk);
  auto* read_only = attach.add_flag("--read-only", options.read_only, "Only read, beside any writer");
  auto* force = attach.add_flag("--force", options.force, "Take the volume from a writer that is using it")
                    ->excludes(read_only);
  attach.add_flag("--incoming", options.incoming, "Take the volume when its guest has migrated here")
      ->needs(vhost)
      ->excludes(read_only)
      ->excludes(force);
}

void add_volume(CLI::App& app, Runners& runners) {
  CLI::App& group =
      *app.add_subcommand("volume", "Give hosts and virtual machines remote disks")->require_subcommand(1);
  const auto add_server = [](CLI::App& command, VolumeOptions& options) {
    command.add_option("--connect", options.connect, "The server")->type_name("ADDR")->required();
    add_link(command, options.node);
  };
  const auto add_client = [&](CLI::App& command, VolumeOptions& options) {
    command.add_option("--name", options.name, "The volume, if the server has several")->type_name("NAME");
    add_seconds(command, "--timeout", options.timeout, "How long I/O waits for the server before it fails",
                0.1);
    add_server(command, options);
  };
  add_volume_serve(group, runners);

  auto [list, listing] =
      add_command(group, runners, "list", "Show a server's volumes, and who uses them", run_volume_list);
  add_server(list, listing);
  add_common(list, listing.node, &listing.json);

  auto [attach, attaching] = add_command(
      group, runners, "attach", "Offer a volume to this host, to QEMU or to NBD clients", run_volume_attach);
  add_front_ends(attach, attaching);
  add_client(attach, attaching);
  add_common(attach, attaching.node, nullptr);

  auto [bench, timing] = add_command(group, runners, "bench", "Measure a volume", run_volume_bench);
  bench.add_option("--pattern", timing.pattern, "By default randread")->check(CLI::IsMember(kPatternNames));
  bench.add_flag("--destroy-data", timing.destroy_data, "Allow a write pattern, which overwrites the volume");
  bench.add_option("--size", timing.size, "Bytes in each command, up to 1M; by default 4K")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->check(CLI::Range(std::uint32_t{1}, volume::kMaxTransfer))
      ->type_name("BYTES");
  bench.add_option("--depth", timing.depth, "Commands under way at once; by default 32")
      ->check(CLI::Range(std::size_t{1}, volume::Client::kDepth))
      ->type_name("N");
  add_seconds(bench, "--seconds", timing.seconds, "How long to run");
  add_client(bench, timing);
  add_common(bench, timing.node, &timing.json);
}

void add_link_commands(CLI::App& app, Runners& runners) {
  const auto add_node = [](CLI::App& command, auto& options) {
    add_link(command, options.node);
    add_common(command, options.node, &options.json);
  };
  auto [check, checking] = add_command(app, runners, "check",
                                       "Find what keeps a link from working, and change nothing", run_check);
  check.add_option("ADDR", checking.address, "An endpoint to try as well");
  add_node(check, checking);
  auto* config =
      check.add_option("--config", checking.config, "Take the link's options from a daemon's file")
          ->type_name("FILE");
  for (CLI::Option* other : check.get_options()) {
    if (other != config && other->nonpositional() && !other->check_lname("json") &&
        !other->check_lname("help"))
      config->excludes(other);
  }

  auto [ping, pinging] =
      add_command(app, runners, "ping", "Time round trips to any endpoint, or to a daemon", run_ping);
  ping.add_option("ADDR", pinging.address, "The endpoint")->required();
  ping.add_option("--count", pinging.count, "How many; by default 5")
      ->check(CLI::Range(1, 1 << 30))
      ->type_name("N");
  add_seconds(ping, "--interval", pinging.interval, "The pause between them", 0);
  ping.add_option("--size", pinging.size, "Payload in each, up to one packet")->type_name("BYTES");
  add_node(ping, pinging);

  auto [shell, in_shell] = add_command(
      app, runners, "shell", "Look at a link and try operations, in the manner of testpmd", run_shell);
  shell.add_option("--file", in_shell.file, "Run this script, up to its first failure")->type_name("FILE");
  shell.add_option("--port", in_shell.port, "The UDP port of the shell's endpoint; by default a free one")
      ->type_name("PORT");
  add_node(shell, in_shell);
}

void add_daemon_commands(CLI::App& app, Runners& runners) {
  const auto add_daemon = [](CLI::App& command, auto& options) {
    command.add_option("--link", options.node.link, "daemon[:SOCKET]")->type_name("LINK");
    command.add_flag("--json", options.json, "Report in JSON");
  };
  auto [top, watching] = add_command(app, runners, "top", "Watch a daemon's cores and peers", run_top);
  add_seconds(top, "--interval", watching.interval, "The time between readings", 0.05);
  top.add_option("--count", watching.count, "Print this many readings, and end")->type_name("N");
  add_daemon(top, watching);

  auto [capture, capturing] =
      add_command(app, runners, "capture", "Save a daemon's packets as pcapng", run_capture);
  capture.add_option("FILE", capturing.path, "Where, or - for standard output; by default tagwire.pcapng");
  add_seconds(capture, "--seconds", capturing.seconds, "The longest that it runs");
  capture.add_option("--count", capturing.count, "The most packets")
      ->check(CLI::Range(1, 1 << 30))
      ->type_name("N");
  capture.add_option("--max-bytes", capturing.max_bytes, "The largest file; by default 64M")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/false).description(""))
      ->check(CLI::Range(std::uint64_t{4096}, std::uint64_t{1} << 34))
      ->type_name("BYTES");
  capture.add_option("--snap", capturing.snap, "Keep only this much of each UDP payload")->type_name("BYTES");
  capture.add_option("--port", capturing.port, "Only packets from or to this UDP port")->type_name("PORT");
  capture.add_flag("--decrypt", capturing.decrypt,
                   "Save the frames in the clear; for root and the daemon's user");
  add_daemon(capture, capturing);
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
      !runtime::create_key_file(options.path, options.node ? runtime::kNodeKey : runtime::kClusterKey)) {
    throw failure(fmt::format("{} exists, and a key is never replaced; choose another name", options.path));
  }
  if (options.node || options.show) {
    const auto pair = crypto::KeyPair::from(runtime::read_key_file(options.path, runtime::kNodeKey).front());
    fmt::print("{}\n", format_key(pair.public_key));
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
  Runners runners{{add_demo(app, demo_options), [&] { return run_demo(demo_options); }},
                  {add_perf(app, perf_options), [&] { return run_perf(perf_options); }},
                  {add_keygen(app, keygen_options), [&] { return run_keygen(keygen_options); }}};
  add_store(app, runners);
  add_volume(app, runners);
  add_link_commands(app, runners);
  add_daemon_commands(app, runners);

  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    if (error.get_exit_code() == 0) return app.exit(error);
    std::string words;
    for (const CLI::App* level = &app; !level->get_subcommands().empty(); words += level->get_name() + " ")
      level = level->get_subcommands()[0];
    throw bad_usage(fmt::format("{}; see `tagwire {}--help`", error.what(), words));
  }
  for (const auto& [command, runner] : runners) {
    if (command->parsed()) return runner();
  }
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
