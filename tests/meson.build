gtest = dependency('gtest_main', include_type: 'system')
test_link_args = whole_program ? ['-fno-lto'] : []

suites = {
  'unit': [
    'unit/crypto_test.cpp',
    'unit/frame_test.cpp',
    'unit/matcher_test.cpp',
    'unit/target_table_test.cpp',
    'unit/text_input_test.cpp',
    'unit/timing_test.cpp',
    'unit/tracking_test.cpp',
  ],
  'sim': [
    'sim/bad_peer_test.cpp',
    'sim/congestion_test.cpp',
    'sim/fence_test.cpp',
    'sim/idle_test.cpp',
    'sim/message_test.cpp',
    'sim/path_test.cpp',
    'sim/random_test.cpp',
    'sim/receive_many_test.cpp',
    'sim/security_test.cpp',
    'sim/session_test.cpp',
    'sim/simulator.cpp',
    'sim/target_test.cpp',
  ],
  'api': ['e2e/api_test.cpp'],
  'threads': ['e2e/absence_test.cpp'],
}
# It replaces malloc, as the sanitizers do.
if get_option('b_sanitize') == 'none'
  suites += {'allocation': ['e2e/allocation_test.cpp']}
endif

foreach name, sources : suites
  program = executable(
    name + '_tests',
    sources,
    dependencies: [internals, gtest, sodium, cpp.find_library('rapidcheck')],
    link_args: test_link_args,
    # Quick to compile. The code under test is optimised as usual.
    override_options: ['optimization=1'],
  )
  # Meson's own MALLOC_PERTURB_ would fill the pools, which are address space until they are used.
  settings = {'RC_PARAMS': 'max_success=1000', 'MALLOC_PERTURB_': '0'}
  test(name, program, protocol: 'gtest', timeout: 900, env: settings)
endforeach

executable('engine_peer', 'interop/engine_peer.cpp', dependencies: tagwire, override_options: ['optimization=1'])

executable(
  'micro_bench',
  'bench/matcher_bench.cpp',
  'bench/peers_bench.cpp',
  'sim/simulator.cpp',
  link_args: test_link_args,
  dependencies: [internals, dependency('benchmark', include_type: 'system')],
)
