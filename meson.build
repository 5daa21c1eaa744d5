project(
  'tagwire',
  ['c', 'cpp'],
  version: '0.2.0',
  license: 'BSD-3-Clause',
  meson_version: '>=1.0',
  default_options: [
    'c_std=gnu11',
    'cpp_std=c++20',
    'buildtype=release',
    'b_ndebug=if-release',
    'warning_level=2',
    'pkgconfig.relocatable=true',
    # Most of a file's time goes to the same headers, for the compiler and the linter alike.
    'unity=on',
    'unity_size=9',
  ],
)

cpp = meson.get_compiler('cpp')
add_project_arguments(
  '-Wshadow',
  '-Wconversion',
  '-Wno-sign-conversion',
  # Designated initialisers leave fields at their defaults on purpose.
  '-Wno-missing-field-initializers',
  # A note on GCC 4.6's way of passing aligned records.
  '-Wno-psabi',
  # Zeroing a small record with `rep stos` takes longer than the work that is done on it.
  get_option('optimization') == '3' ? cpp.get_supported_arguments('-mstringop-strategy=libcall') : [],
  '-DTAGWIRE_VERSION="@0@"'.format(meson.project_version()),
  '-fvisibility=hidden',
  '-fvisibility-inlines-hidden',
  language: 'cpp',
)

if get_option('fuzz')
  # The other tests run on the same objects, and tracing comparisons would slow them severalfold.
  add_project_arguments(
    '-fsanitize=fuzzer-no-link',
    '-fno-sanitize-coverage=trace-cmp,indirect-calls,stack-depth',
    language: 'cpp',
  )
endif

# The data path crosses many small files, so the engine is optimised as a whole: once, for all that link it.
whole_program = get_option('optimization') == '3' and cpp.get_id() == 'gcc'
lto_args = whole_program ? ['-flto', '-fno-semantic-interposition', '-fno-plt'] : []

root = include_directories('.', 'engine/include')
boost = dependency('boost', include_type: 'system')
fmt = dependency('fmt')
json = dependency('nlohmann_json', include_type: 'system')
threads = dependency('threads')

subdir('rma')
subdir('pmd_glue')
subdir('telemetry')
subdir('engine')
subdir('apps')
if get_option('tests')
  subdir('tests')
endif
