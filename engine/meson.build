sodium = dependency('libsodium')
ipsec_mb = cpp.find_library('IPSec_MB')

# The protocol: no I/O, and nothing of DPDK.
protocol = static_library(
  'protocol',
  'base/failure.cpp',
  'base/address_table.cpp',
  'base/aliases.cpp',
  'base/status.cpp',
  'base/text.cpp',
  'wire/frames.cpp',
  'wire/packet.cpp',
  'crypto/gcm.cpp',
  'crypto/noise.cpp',
  'crypto/packet_key.cpp',
  'crypto/secret.cpp',
  'transport/acceptor.cpp',
  'transport/address_book.cpp',
  'transport/allow_list.cpp',
  'transport/base_delay.cpp',
  'transport/bulk.cpp',
  'transport/congestion.cpp',
  'transport/connector.cpp',
  'transport/contest.cpp',
  'transport/handshake.cpp',
  'transport/membership.cpp',
  'transport/pacer.cpp',
  'transport/path.cpp',
  'transport/path_finder.cpp',
  'transport/path_mtu.cpp',
  'transport/path_set.cpp',
  'transport/peer_table.cpp',
  'transport/received_packets.cpp',
  'transport/sent_packets.cpp',
  'transport/session.cpp',
  'transport/session_input.cpp',
  'transport/session_output.cpp',
  'transport/session_table.cpp',
  'transport/transport.cpp',
  'ops/context.cpp',
  'ops/exposures.cpp',
  'ops/handover.cpp',
  'ops/inbox.cpp',
  'ops/initiator.cpp',
  'ops/operations.cpp',
  'ops/outbound.cpp',
  'ops/outbox.cpp',
  'ops/reassembly.cpp',
  'ops/receives.cpp',
  'ops/resumption.cpp',
  'ops/sequencer.cpp',
  'ops/target_service.cpp',
  'protocol/engine.cpp',
  include_directories: root,
  cpp_args: lto_args,
  dependencies: [boost, fmt, ipsec_mb, sodium],
)

# What runs the protocol on a link, in each mode.
runtime = static_library(
  'runtime',
  'runtime/address.cpp',
  'runtime/credentials.cpp',
  'runtime/flush_worker.cpp',
  'runtime/identity.cpp',
  'runtime/key_file.cpp',
  'runtime/shard.cpp',
  'ipc/control_messages.cpp',
  'ipc/control_socket.cpp',
  'ipc/shared_memory.cpp',
  'pollers/bounce_server.cpp',
  'pollers/client_memory.cpp',
  'pollers/log_writer.cpp',
  'pollers/poller_pool.cpp',
  'pollers/polling_core.cpp',
  'pollers/queue_server.cpp',
  'pollers/read_ahead.cpp',
  'pollers/served_endpoint.cpp',
  'monitor/inspector.cpp',
  'monitor/metrics.cpp',
  'monitor/monitor.cpp',
  'monitor/table.cpp',
  'monitor/views.cpp',
  'daemon/client_metrics.cpp',
  'daemon/control_listener.cpp',
  'daemon/control_server.cpp',
  'daemon/disposer.cpp',
  'daemon/passed_identity.cpp',
  'daemon/sealed_handover.cpp',
  'daemon/stopping.cpp',
  'backends/backend.cpp',
  'backends/inline/inline_endpoint.cpp',
  'backends/inline/inline_node.cpp',
  'backends/inline/progress_thread.cpp',
  'backends/queued/bounce/bounce_pool.cpp',
  'backends/queued/bounce/bounce_worker.cpp',
  'backends/queued/completion_reader.cpp',
  'backends/queued/control_client.cpp',
  'backends/queued/cores_node.cpp',
  'backends/queued/daemon_node.cpp',
  'backends/queued/holdings.cpp',
  'backends/queued/queue_endpoint.cpp',
  'backends/queued/queue_node.cpp',
  'backends/queued/queue_pair.cpp',
  'backends/queued/reattacher.cpp',
  'backends/queued/reattaching_endpoint.cpp',
  'backends/queued/shared_areas.cpp',
  'backends/queued/shared_heap.cpp',
  'backends/queued/work_submitter.cpp',
  include_directories: root,
  cpp_args: lto_args,
  dependencies: [boost, fmt, json, sodium, threads],
)

parts = [runtime, protocol, rma, pmd_glue]
if whole_program
  whole = custom_target(
    input: parts,
    output: 'whole.o',
    command: [
      cpp.cmd_array(),
      ['-r', '-nostdlib', '-fPIC', '-O3', '-flto', '-flto-partition=one', '-flinker-output=nolto-rel', '-o', '@OUTPUT@'],
      ['-Wno-psabi', '-Wl,--whole-archive', '@INPUT@'],
    ],
  )
  parts = static_library('engine', whole, dependencies: [dpdk, fmt, ipsec_mb, libbpf, libmnl, pmem2, sodium, threads])
endif

api_sources = files('api/endpoint.cpp', 'api/memory.cpp', 'api/node.cpp', 'api/waiter.cpp')
api = static_library(
  'api',
  api_sources,
  include_directories: root,
  cpp_args: whole_program ? ['-fno-semantic-interposition', '-fno-plt'] : [],
  link_with: parts,
  dependencies: [boost, fmt],
)

# For the tool and the tests, which see more than the public headers.
internals = declare_dependency(
  link_with: [api, parts, telemetry],
  include_directories: root,
  dependencies: [boost, fmt, threads],
)

exports_args = '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'
# DPDK's threads outlive every node, so the library must not be unloaded.
libtagwire = shared_library(
  'tagwire',
  link_whole: [api, parts, telemetry],
  link_args: ['-Wl,-z,nodelete', exports_args],
  link_depends: 'exports.map',
  version: meson.project_version(),
  soversion: 0,
  install: true,
)
install_subdir('include/tagwire', install_dir: get_option('includedir'))
pkgconfig = import('pkgconfig')
# Neither names a standard, since a target's C files get the same flags as its C++ files.
foreach name : ['tagwire', 'tagwire-c']
  pkgconfig.generate(
    name: name,
    description: 'Tagged messages and use-once RMA over encrypted UDP',
    libraries: ['-L${libdir}', '-ltagwire'],
  )
endforeach
tagwire = declare_dependency(link_with: libtagwire, include_directories: 'include')
