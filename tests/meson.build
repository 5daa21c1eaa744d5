gtest = dependency('gtest_main', include_type: 'system')

simulator = declare_dependency(
  link_with: static_library('simulator', 'sim/simulator.cpp', dependencies: internals),
  dependencies: internals,
)

suites = {
  'unit': [
    'unit/address_test.cpp',
    'unit/base_delay_test.cpp',
    'unit/crypto_test.cpp',
    'unit/frame_test.cpp',
    'unit/instruments_test.cpp',
    'unit/matcher_test.cpp',
    'unit/target_table_test.cpp',
    'unit/text_input_test.cpp',
    'unit/timing_test.cpp',
    'unit/tracking_test.cpp',
  ],
  'sim': [
    'sim/bad_peer_test.cpp',
    'sim/beside_tcp_test.cpp',
    'sim/congestion_test.cpp',
    'sim/fence_test.cpp',
    'sim/idle_test.cpp',
    'sim/restart_test.cpp',
    'sim/incast_test.cpp',
    'sim/known_keys_test.cpp',
    'sim/message_test.cpp',
    'sim/migration_test.cpp',
    'sim/multipath_test.cpp',
    'sim/path_test.cpp',
    'sim/persistence_test.cpp',
    'sim/random_test.cpp',
    'sim/receive_many_test.cpp',
    'sim/region_test.cpp',
    'sim/reload_test.cpp',
    'sim/run_test.cpp',
    'sim/security_test.cpp',
    'sim/session_test.cpp',
    'sim/target_test.cpp',
  ],
  # It takes as long as the other simulations together, so it runs beside them.
  'storm': ['sim/storm_test.cpp'],
  'api': ['e2e/api_test.cpp', 'e2e/c_api_test.cpp'],
  'differential': ['differential/differential_test.cpp', 'differential/program.cpp'],
  'threads': [
    'e2e/absence_test.cpp',
    'e2e/daemon_test.cpp',
    'e2e/modes_test.cpp',
    'e2e/restart_test.cpp',
    'e2e/same_bytes_test.cpp',
    'e2e/servers_test.cpp',
  ],
}
# It replaces malloc, as the sanitizers do.
if get_option('b_sanitize') == 'none'
  suites += {'allocation': ['e2e/allocation_test.cpp']}
endif

# Meson's own MALLOC_PERTURB_ would fill the pools, which are address space until they are used.
settings = {'RC_PARAMS': 'max_success=1000', 'MALLOC_PERTURB_': '0'}

foreach name, sources : suites
  program = executable(
    name + '_tests',
    sources,
    cpp_args: get_option('b_sanitize') == 'none' ? [] : ['-DTAGWIRE_SANITIZED'],
    dependencies: [simulator, gtest, sodium, cpp.find_library('rapidcheck')],
    # Quick to compile, and to lint. The code under test is optimised as usual.
    override_options: ['optimization=' + (name in ['sim', 'storm', 'differential'] ? '1' : '0'), 'unity_size=8'],
  )
  test(name, program, protocol: 'gtest', timeout: 900, env: settings)
endforeach

# The model test stands between the store and these calls.
wrapped = ['fsync', 'renameat', 'unlinkat', '_ZNSt6chrono3_V212system_clock3nowEv']
store_tests = executable(
  'store_tests',
  'store/cluster.cpp',
  'store/model_test.cpp',
  'store/parts_test.cpp',
  link_with: store,
  link_args: '-Wl,--wrap=' + ',--wrap='.join(wrapped),
  dependencies: [internals, gtest, store_dependencies],
  override_options: ['optimization=1'],
)
test('store', store_tests, protocol: 'gtest', timeout: 3600, env: settings)

provider_tests = executable(
  'provider_tests',
  'provider/message_test.cpp',
  'provider/rma_test.cpp',
  dependencies: [internals, gtest, libfabric],
  override_options: ['optimization=0'],
)
provider_path = {'FI_PROVIDER_PATH': meson.project_build_root() / 'apps/libfabric'}
test('provider', provider_tests, depends: provider, protocol: 'gtest', timeout: 900, env: settings + provider_path)
executable('exit_while_polling', 'provider/exit_while_polling.c', dependencies: [libfabric, threads])
executable('busy_server', 'bench/busy_server.cpp', dependencies: [tagwire, threads])
executable('mpi_program', 'provider/mpi_program.c', dependencies: dependency('ompi-c', include_type: 'system'))

# The runs of a short seeded test. Without libFuzzer they are only there for the linter.
fuzz_runs = {
  'control': 30000,
  'ethernet': 200000,
  'frames': 1200,
  'packets': 800,
  'queues': 1200,
  'text': 50000,
  'wire': 300000,
}
foreach name, runs : fuzz_runs
  sources = ['fuzz/entry.cpp', 'fuzz' / name + '.cpp']
  if get_option('fuzz')
    program = executable('fuzz_' + name, sources, dependencies: simulator, link_args: '-fsanitize=fuzzer')
    # libFuzzer's own status for a failure is 77, which Meson takes for a skipped test.
    arguments = ['-seed=1', '-runs=@0@'.format(runs), '-max_len=512', '-len_control=0', '-error_exitcode=1']
    test('fuzz_' + name, program, args: arguments, suite: 'fuzz', timeout: 900, env: settings)
  else
    static_library('fuzz_' + name, sources, dependencies: simulator, build_by_default: false)
  endif
endforeach

subdir('abi')
shared_module('fake_nic', 'e2e/fake_nic.c', c_args: '-D_GNU_SOURCE', dependencies: dpdk)
executable('own_dpdk', 'e2e/own_dpdk.cpp', include_directories: root, dependencies: [dpdk, tagwire], override_options: ['optimization=1'])
shared_module('failing_flush', 'e2e/failing_flush.cpp')
shared_module('no_segmentation', 'e2e/no_segmentation.c', c_args: '-D_GNU_SOURCE')
executable(
  'probe',
  'bench/probe_costs.cpp',
  'e2e/probe.cpp',
  'e2e/probe_hosts.cpp',
  'e2e/probe_limits.cpp',
  include_directories: root,
  dependencies: tagwire,
  override_options: ['optimization=2'],
)
foreach name : ['lying_store', 'volume_requests']
  executable(name, 'e2e' / name + '.cpp', include_directories: root, dependencies: [fmt, tagwire], override_options: ['optimization=0'])
endforeach
executable('engine_peer', 'interop/engine_peer.cpp', dependencies: tagwire, override_options: ['optimization=1'])

executable(
  'micro_bench',
  'bench/matcher_bench.cpp',
  dependencies: [internals, dependency('benchmark', include_type: 'system')],
)
executable('ceilings', 'bench/ceilings.cpp', dependencies: [ipsec_mb, threads])
executable('tcp_peer', 'bench/tcp_peer.cpp', dependencies: dependency('openssl', include_type: 'system'))
executable('delay_line', 'bench/delay_line.c', c_args: '-D_GNU_SOURCE')
executable('fabric_stream', 'bench/fabric_stream.cpp', dependencies: libfabric)
executable('language_peer', 'bench/language_peer.c', dependencies: tagwire)
# The tests build these two with CMake. They are here for the linter.
static_library('move_file', 'bindings/move_file.cpp', 'bindings/version.c', dependencies: tagwire, build_by_default: false)
executable('work_count', 'bench/work_count.cpp', dependencies: internals)
