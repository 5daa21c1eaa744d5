dpdk = [dependency('libdpdk', include_type: 'system'), cpp.find_library('rte_bus_vdev'), cpp.find_library('rte_pci')]
libbpf = dependency('libbpf')

# The XDP program is compiled for the kernel's virtual machine, and kept in the library as bytes.
xdp_object = custom_target(
  input: 'xdp_filter.bpf.c',
  output: 'xdp_filter.o',
  depend_files: 'xdp_settings.h',
  command: [
    find_program('clang-19', 'clang'),
    ['-target', 'bpf', '-O2', '-g', '-Wall', '-fdebug-prefix-map=' + meson.project_build_root() + '=.'],
    get_option('werror') ? ['-Werror'] : [],
    ['-I', meson.project_source_root(), '-idirafter', '/usr/include/x86_64-linux-gnu'],
    ['-c', '@INPUT@', '-o', '@OUTPUT@'],
  ],
)
xdp_bytes = custom_target(
  input: xdp_object,
  output: 'xdp_filter.inc',
  command: [find_program('xxd'), '-i'],
  feed: true,
  capture: true,
)

pmd_glue = static_library(
  'pmd_glue',
  'af_packet.cpp',
  'af_xdp.cpp',
  'device_medium.cpp',
  'dpdk_link.cpp',
  'eal.cpp',
  'flow_rule.cpp',
  'frame.cpp',
  'interfaces.cpp',
  'link.cpp',
  'memif.cpp',
  'new_descriptors.cpp',
  'packet_pool.cpp',
  'pci.cpp',
  'port.cpp',
  'queue_alarm.cpp',
  'resolver.cpp',
  'shared_medium.cpp',
  'socket_link.cpp',
  'steering.cpp',
  'unix_socket.cpp',
  'vdev.cpp',
  'xdp_filter.cpp',
  xdp_bytes,
  include_directories: root,
  cpp_args: lto_args,
  dependencies: [boost, dpdk, fmt, libbpf, threads],
)
