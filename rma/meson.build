pmem2 = dependency('libpmem2')

rma = static_library(
  'rma',
  'adopted_medium.cpp',
  'atomic.cpp',
  'file_medium.cpp',
  'medium.cpp',
  'target_table.cpp',
  include_directories: root,
  cpp_args: lto_args,
  dependencies: [boost, pmem2],
)
