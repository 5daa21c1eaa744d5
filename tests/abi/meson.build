# The library as a later release might be: each struct that starts with its size has gained a field.
grown_header = custom_target(
  input: '../../engine/include/tagwire/tagwire.h',
  output: 'grown.h',
  command: ['sed', '-E', 's/^} tw_(node_options|endpoint_options|work|message|path);/  uint64_t later; &/', '@INPUT@'],
  capture: true,
)
# It comes first, so its include guard keeps the real header out.
grown_args = ['-include', grown_header.full_path()]

shared_library(
  'tagwire',
  [api_sources, grown_header],
  cpp_args: grown_args,
  include_directories: root,
  link_whole: [parts, telemetry],
  link_args: exports_args,
  dependencies: [boost, fmt],
  override_options: ['optimization=0'],
  soversion: 0,
)
executable('sized_structs', 'sized_structs.c', dependencies: tagwire)
executable('sized_structs_grown', ['sized_structs.c', grown_header], c_args: grown_args + ['-DGROWN'], dependencies: tagwire)
