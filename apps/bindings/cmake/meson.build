package_dir = get_option('libdir') / 'cmake/tagwire'

# The installed file finds the rest from its own place, so that a staged or moved install works.
prefix = '${_tagwire_here}'
foreach part : package_dir.split('/')
  prefix = prefix / '..'
endforeach
installed = configure_file(
  input: 'tagwire-config.cmake.in',
  output: 'installed.cmake',
  configuration: {
    'libraries': prefix / get_option('libdir'),
    'headers': prefix / get_option('includedir'),
  },
)
install_data(installed, rename: 'tagwire-config.cmake', install_dir: package_dir)

# This one is for a checkout.
configure_file(
  input: 'tagwire-config.cmake.in',
  output: 'tagwire-config.cmake',
  configuration: {
    'libraries': meson.project_build_root() / 'engine',
    'headers': meson.project_source_root() / 'engine/include',
  },
)
configure_file(
  input: 'tagwire-config-version.cmake.in',
  output: 'tagwire-config-version.cmake',
  configuration: {'version': meson.project_version()},
  install_dir: package_dir,
)
