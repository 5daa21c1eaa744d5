libfabric = declare_dependency(dependencies: dependency('libfabric', include_type: 'system'), include_directories: 'include')

provider_parts = static_library(
  'provider',
  'address_vector.cpp',
  'atomics.cpp',
  'completion_queue.cpp',
  'counter.cpp',
  'domain.cpp',
  'domain_lock.cpp',
  'event_queue.cpp',
  'fabric.cpp',
  'fid.cpp',
  'memory_region.cpp',
  'messages.cpp',
  'notices.cpp',
  'observer.cpp',
  'offer.cpp',
  'places.cpp',
  'rdm_endpoint.cpp',
  'reporter.cpp',
  'rma.cpp',
  'socket_address.cpp',
  'targets.cpp',
  'waiter.cpp',
  host_network,
  include_directories: root,
  dependencies: [libfabric, libmnl, threads],
  override_options: ['unity_size=32'],
)

provider_options = {
  'sources': files('entry.cpp'),
  'include_directories': root,
  'link_whole': provider_parts,
  # libfabric unloads its providers at exit, while other threads may still be running their code.
  'link_args': ['-Wl,-z,nodelete', '-Wl,--version-script=' + meson.current_source_dir() / 'exports.map'],
  'dependencies': [libfabric, tagwire],
  'install': true,
}
provider = shared_module(
  'tagwire-fi',
  cpp_args: '-DTAGWIRE_PROVIDER_NAME="tagwire"',
  install_dir: get_option('libdir') / 'libfabric',
  install_rpath: '$ORIGIN/..',
  kwargs: provider_options,
)
install_headers('include/rdma/fi_ext_tagwire.h', subdir: 'rdma')

subdir('sockets')
