share = get_option('datadir')

install_man('tagwire.1', 'tagwired.8')
install_data('tagwire.bash', rename: 'tagwire', install_dir: share / 'bash-completion/completions')
install_symlink('tagwired', pointing_to: 'tagwire', install_dir: share / 'bash-completion/completions')
install_data('alerts.yml', 'dashboard.json', 'no-iommu.conf', 'tagwire.lua', 'tagwired.toml', install_dir: share / 'tagwire')
install_data('tagwire.sysusers', rename: 'tagwire.conf', install_dir: 'lib/sysusers.d')
install_data('../../README.md', '../../CHANGELOG.md', '../../LICENSE', install_dir: share / 'doc/tagwire')
install_subdir('../../docs', install_dir: share / 'doc/tagwire')

foreach unit : ['tagwired.service', 'tagwire-store.service', 'tagwire-volume@.service', 'tagwire-attach@.service']
  configure_file(
    input: unit + '.in',
    output: unit,
    configuration: {'bindir': get_option('prefix') / get_option('bindir')},
    install_dir: 'lib/systemd/system',
  )
endforeach
