# The provider under a name that Mercury knows. It hides the real one, so it has a folder where libfabric does not look.
shared_module(
  'tagwire-sockets-fi',
  cpp_args: '-DTAGWIRE_PROVIDER_NAME="sockets"',
  install_dir: get_option('libdir') / 'tagwire/sockets',
  install_rpath: '$ORIGIN/../..',
  kwargs: provider_options,
)
