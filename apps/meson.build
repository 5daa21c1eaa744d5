xxhash = dependency('libxxhash')

service = static_library(
  'service',
  'service/caller.cpp',
  'service/records.cpp',
  include_directories: root,
  dependencies: [fmt, xxhash],
  override_options: ['optimization=2'],
)

store_dependencies = [boost, dependency('libarchive'), dependency('sqlite3'), fmt, sodium, threads, xxhash]
store = static_library(
  'store',
  'store/client/archive.cpp',
  'store/client/author.cpp',
  'store/client/catalog.cpp',
  'store/client/connection.cpp',
  'store/client/copies.cpp',
  'store/client/fetch.cpp',
  'store/client/get_tree.cpp',
  'store/client/local_tree.cpp',
  'store/client/mirrors.cpp',
  'store/client/output.cpp',
  'store/client/put_file.cpp',
  'store/client/put_tree.cpp',
  'store/client/remove.cpp',
  'store/client/repair.cpp',
  'store/client/restorer.cpp',
  'store/flusher.cpp',
  'store/protocol.cpp',
  'store/record.cpp',
  'store/server/batch.cpp',
  'store/server/commit.cpp',
  'store/server/folder.cpp',
  'store/server/identity.cpp',
  'store/server/index.cpp',
  'store/server/migration.cpp',
  'store/server/server.cpp',
  'store/server/statistics.cpp',
  'store/version.cpp',
  include_directories: root,
  link_with: [service, telemetry],
  dependencies: store_dependencies,
  override_options: ['optimization=2'],
)

volume = static_library(
  'volume',
  'volume/client/client.cpp',
  'volume/client/client_greeting.cpp',
  'volume/client/list.cpp',
  'volume/client/nbd_disk.cpp',
  'volume/client/replay_log.cpp',
  'volume/client/ublk_device.cpp',
  'volume/client/ublk_disk.cpp',
  'volume/client/ublk_note.cpp',
  'volume/client/virtio_disk.cpp',
  'volume/protocol.cpp',
  'volume/server/catalog.cpp',
  'volume/server/disk.cpp',
  'volume/server/disk_io.cpp',
  'volume/server/disk_threads.cpp',
  'volume/server/export.cpp',
  'volume/server/export_clients.cpp',
  'volume/server/export_state.cpp',
  'volume/server/image.cpp',
  'volume/server/medium.cpp',
  'volume/server/server.cpp',
  'volume/server/state.cpp',
  'volume/server/statistics.cpp',
  include_directories: root,
  link_with: [service, telemetry, vhost],
  dependencies: [boost, dependency('blkid'), dependency('liburing', include_type: 'system'), fmt, xxhash],
  override_options: ['optimization=2'],
)

nbd_plugin = shared_module(
  'nbdkit-tagwire-plugin',
  'volume/client/nbd_plugin.cpp',
  name_prefix: '',
  include_directories: root,
  dependencies: [dependency('nbdkit', include_type: 'system'), fmt, threads],
  override_options: ['optimization=2'],
  install: true,
  install_dir: get_option('libdir') / 'tagwire',
)
nbd_plugin_path = get_option('prefix') / get_option('libdir') / 'tagwire/nbdkit-tagwire-plugin.so'

cli11 = dependency('CLI11', include_type: 'system')
systemd = dependency('libsystemd')
toml = dependency('tomlplusplus', include_type: 'system')

config = static_library(
  'config',
  'daemon/config.cpp',
  'daemon/toml_file.cpp',
  dependencies: [internals, toml],
  override_options: ['optimization=1'],
)

bring_up = static_library(
  'bring_up',
  'tool/nodes.cpp',
  'tool/diagnose/capture.cpp',
  'tool/diagnose/check.cpp',
  'tool/diagnose/check_links.cpp',
  'tool/diagnose/check_machine.cpp',
  'tool/diagnose/check_peer.cpp',
  'tool/diagnose/check_start.cpp',
  'tool/diagnose/inspection.cpp',
  'tool/diagnose/ping.cpp',
  'tool/shell/shell.cpp',
  'tool/shell/input.cpp',
  'tool/diagnose/top.cpp',
  link_with: [config, store],
  dependencies: [internals, json, dependency('libedit', include_type: 'system')],
  override_options: ['optimization=1'],
)

# The only part of the tool whose speed matters.
perf_loops = static_library(
  'perf_loops',
  'tool/perf/client.cpp',
  'tool/perf/raw.cpp',
  'tool/perf/server.cpp',
  'tool/volume_bench.cpp',
  dependencies: [internals, json],
)

tool = executable(
  'tagwire',
  'tool/demo/demo.cpp',
  'tool/demo/server.cpp',
  'tool/main.cpp',
  'tool/perf/perf.cpp',
  'tool/perf/report.cpp',
  'tool/second_process.cpp',
  'tool/store/command.cpp',
  'tool/store/objects.cpp',
  'tool/store/reports.cpp',
  'tool/store/serve.cpp',
  'tool/store/trees.cpp',
  'tool/rights_lists.cpp',
  'tool/volume_attach.cpp',
  'tool/volume_config.cpp',
  'tool/volume_list.cpp',
  'tool/volume_serve.cpp',
  cpp_args: '-DTAGWIRE_NBD_PLUGIN="@0@"'.format(nbd_plugin_path),
  link_with: [bring_up, perf_loops, store, volume],
  link_depends: nbd_plugin,
  dependencies: [internals, cli11, json, systemd, toml],
  override_options: ['optimization=1'],
  install: true,
)

daemon = executable(
  'tagwired',
  'daemon/main.cpp',
  'daemon/supervisor.cpp',
  link_with: config,
  dependencies: [internals, cli11, systemd, dependency('spdlog', include_type: 'system')],
  override_options: ['optimization=1'],
  install: true,
)

example = executable('put', 'examples/put.cpp', dependencies: tagwire)
executable('put-c', 'examples/put.c', dependencies: tagwire)
executable('ramdisk', 'examples/ramdisk.c', dependencies: [tagwire, threads])
install_subdir('examples', install_dir: get_option('datadir') / 'doc/tagwire')

subdir('libfabric')
executable('tagged_rma', 'examples/tagged_rma.c', dependencies: libfabric)

subdir('bindings')
subdir('packaging')
