telemetry = static_library(
  'telemetry',
  'exporter.cpp',
  'report.cpp',
  include_directories: root,
  dependencies: [dependency('libmicrohttpd'), dependency('prometheus-cpp-core'), fmt, threads],
)
