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
  'volume/block_device.cpp',
  'volume/client.cpp',
  'volume/client_greeting.cpp',
  'volume/disk.cpp',
  'volume/image.cpp',
  'volume/medium.cpp',
  'volume/protocol.cpp',
  'volume/replay_log.cpp',
  'volume/server.cpp',
  'volume/state.cpp',
  'volume/statistics.cpp',
  include_directories: root,
  link_with: [service, telemetry, vhost],
  dependencies: [boost, dependency('blkid'), dependency('liburing', include_type: 'system'), fmt, xxhash],
  override_options: ['optimization=2'],
)

cli11 = dependency('CLI11', include_type: 'system')

config = static_library(
  'config',
  'daemon/config.cpp',
  dependencies: [internals, dependency('tomlplusplus', include_type: 'system')],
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
  'tool/volume.cpp',
  link_with: [bring_up, perf_loops, store, volume],
  dependencies: [internals, cli11, json],
  override_options: ['optimization=1'],
  install: true,
)

daemon = executable(
  'tagwired',
  'daemon/main.cpp',
  'daemon/supervisor.cpp',
  link_with: config,
  dependencies: [internals, cli11, dependency('libsystemd'), dependency('spdlog', include_type: 'system')],
  override_options: ['optimization=1'],
  install: true,
)

example = executable('put', 'examples/put.cpp', dependencies: tagwire)
executable('put-c', 'examples/put.c', dependencies: tagwire)
executable('ramdisk', 'examples/ramdisk.c', dependencies: [tagwire, threads])
install_subdir('examples', install_dir: get_option('datadir') / 'doc/tagwire')

subdir('libfabric')
executable('tagged_rma', 'examples/tagged_rma.c', dependencies: libfabric)

subdir('packaging')
