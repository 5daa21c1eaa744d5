python = import('python').find_installation(pure: false)
package = [
  python.extension_module(
    '_core',
    '../core/endpoint.cpp',
    '../core/module.cpp',
    include_directories: root,
    dependencies: [python.dependency().as_system(), tagwire],
    override_options: ['optimization=2'],
    subdir: 'tagwire',
    install: true,
  ),
]

# With these copies, the build folder has a package that can be imported.
modules = ['__init__.py', '_core.pyi', '_endpoint.py', '_errors.py', '_node.py', '_operation.py', '_values.py', 'py.typed']
foreach name : modules
  package += custom_target(input: name, output: name, command: ['cp', '@INPUT@', '@OUTPUT@'], build_by_default: true)
endforeach
python.install_sources(modules, subdir: 'tagwire')
alias_target('python', package)
