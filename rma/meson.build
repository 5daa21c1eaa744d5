rma = static_library(
  'rma',
  'target_table.cpp',
  include_directories: root,
  cpp_args: lto_args,
  dependencies: boost,
)
