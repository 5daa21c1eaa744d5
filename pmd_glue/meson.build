dpdk = dependency('libdpdk', include_type: 'system')

pmd_glue = static_library(
  'pmd_glue',
  'af_packet.cpp',
  'dpdk_link.cpp',
  'eal.cpp',
  'frame.cpp',
  'link.cpp',
  'memif.cpp',
  'port.cpp',
  'unix_socket.cpp',
  'vdev.cpp',
  include_directories: root,
  cpp_args: lto_args,
  dependencies: [boost, dpdk, cpp.find_library('rte_bus_vdev'), fmt, threads],
)
