dpdk = dependency('libdpdk', include_type: 'system')

pmd_glue = static_library(
  'pmd_glue',
  'af_packet.cpp',
  'dpdk_link.cpp',
  'eal.cpp',
  'frame.cpp',
  'interfaces.cpp',
  'link.cpp',
  'memif.cpp',
  'port.cpp',
  'socket_link.cpp',
  'unix_socket.cpp',
  'vdev.cpp',
  include_directories: root,
  cpp_args: lto_args,
  dependencies: [boost, dpdk, cpp.find_library('rte_bus_vdev'), fmt, threads],
)
