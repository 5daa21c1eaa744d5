telemetry = static_library(
  'telemetry',
  'exporter.cpp',
  'report.cpp',
  include_directories: root,
  dependencies: [cpp.find_library('civetweb'), dependency('prometheus-cpp-core'), fmt, threads],
)
