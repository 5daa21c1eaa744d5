dpdk = [dependency('libdpdk', include_type: 'system'), cpp.find_library('rte_bus_vdev'), cpp.find_library('rte_pci')]
libbpf = [dependency('libbpf'), dependency('libxdp', include_type: 'system')]
libmnl = dependency('libmnl')

# The XDP program is compiled for the kernel's virtual machine, and kept in the library as bytes.
xdp_object = custom_target(
  input: 'xdp/xdp_filter.bpf.c',
  output: 'xdp_filter.o',
  depend_files: 'xdp/xdp_settings.h',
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

# The provider needs these too, to choose among the host's addresses.
host_network = files('ip/ip.cpp', 'net/kernel_network.cpp', 'net/own_addresses.cpp')

pmd_glue = static_library(
  'pmd_glue',
  'drivers/af_packet.cpp',
  'drivers/af_xdp.cpp',
  'drivers/device_driver.cpp',
  'dpdk/address_claim.cpp',
  'dpdk/device.cpp',
  'dpdk/dpdk_link.cpp',
  'dpdk/eal.cpp',
  'dpdk/eth_port.cpp',
  'net/ethtool.cpp',
  'flow_rule.cpp',
  'net/frame.cpp',
  'drivers/open_link.cpp',
  'drivers/link_group.cpp',
  'drivers/link_watcher.cpp',
  'drivers/memif.cpp',
  'dpdk/packet_pool.cpp',
  'drivers/pci.cpp',
  'dpdk/port.cpp',
  'dpdk/queue_alarm.cpp',
  'dpdk/resolver.cpp',
  'drivers/shared_port_driver.cpp',
  'socket/host_path.cpp',
  'socket/line.cpp',
  'socket/send_batch.cpp',
  'socket/shared_port.cpp',
  'socket/socket_home.cpp',
  'socket/socket_link.cpp',
  'socket/udp_socket.cpp',
  'dpdk/steering.cpp',
  'os/forks.cpp',
  'os/mailbox.cpp',
  'os/unix_socket.cpp',
  'drivers/vdev.cpp',
  'xdp/xdp_filter.cpp',
  'xdp/xdp_layout.cpp',
  'xdp/xdp_port.cpp',
  'xdp/xdp_socket.cpp',
  host_network,
  xdp_bytes,
  include_directories: root,
  # DPDK 22.11 calls its device events experimental.
  cpp_args: [lto_args, '-DALLOW_EXPERIMENTAL_API'],
  dependencies: [boost, dpdk, fmt, libbpf, libmnl, threads],
)

# Only the tool links it, so that the library does not need DPDK's vhost library.
vhost = static_library(
  'vhost',
  'vhost/vhost_device.cpp',
  'vhost/virtqueue.cpp',
  include_directories: root,
  cpp_args: '-DALLOW_EXPERIMENTAL_API',
  dependencies: [dpdk, threads],
)
