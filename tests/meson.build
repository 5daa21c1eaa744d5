gtest = dependency('gtest_main', include_type: 'system')
test_link_args = whole_program ? ['-fno-lto'] : []
# Quick to compile. The code under test is optimised as usual.
test_options = ['optimization=1']

sim_tests = executable(
  'sim_tests',
  'sim/message_test.cpp',
  'sim/random_test.cpp',
  'sim/session_test.cpp',
  'sim/simulator.cpp',
  'sim/target_test.cpp',
  dependencies: [internals, gtest],
  link_args: test_link_args,
  override_options: test_options,
)
test('sim', sim_tests, suite: 'quick', protocol: 'gtest', timeout: 600)
