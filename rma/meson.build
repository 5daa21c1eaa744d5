pmem2 = dependency('libpmem2')

rma = static_library(
  'rma',
  'adopted_mapping.cpp',
  'atomic.cpp',
  'file_mapping.cpp',
  'persistent_mapping.cpp',
  'target_table.cpp',
  include_directories: root,
  cpp_args: lto_args,
  dependencies: [boost, pmem2],
)
