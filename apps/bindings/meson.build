subdir('cmake')
subdir('python/tagwire')
install_subdir(
  'rust',
  exclude_directories: ['target', 'tests'],
  exclude_files: ['Cargo.lock', 'declare'],
  install_dir: get_option('datadir') / 'tagwire',
)
