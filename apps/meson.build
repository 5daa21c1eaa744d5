store = static_library(
  'store',
  'store/client.cpp',
  'store/folder.cpp',
  'store/output.cpp',
  'store/protocol.cpp',
  'store/server.cpp',
  include_directories: root,
  dependencies: threads,
)

cli11 = dependency('CLI11', include_type: 'system')
version_args = ['-DTAGWIRE_VERSION="@0@"'.format(meson.project_version())]

tool = executable(
  'tagwire',
  'tool/demo.cpp',
  'tool/demo_server.cpp',
  'tool/main.cpp',
  'tool/perf.cpp',
  'tool/perf_client.cpp',
  'tool/perf_raw.cpp',
  'tool/perf_server.cpp',
  'tool/second_process.cpp',
  'tool/store.cpp',
  link_with: store,
  cpp_args: lto_args + version_args,
  link_args: lto_link_args,
  dependencies: [internals, cli11, json],
)

daemon = executable(
  'tagwired',
  'daemon/config.cpp',
  'daemon/main.cpp',
  'daemon/supervisor.cpp',
  cpp_args: version_args,
  link_args: lto_link_args,
  dependencies: [
    internals,
    cli11,
    dependency('libsystemd'),
    dependency('spdlog', include_type: 'system'),
    dependency('tomlplusplus', include_type: 'system'),
  ],
)

example = executable('put', 'examples/put.cpp', dependencies: tagwire)
