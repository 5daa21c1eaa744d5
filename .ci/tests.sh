# The parts of ./dev test. Each installs and builds what it needs. docs/testing.md describes them.
# shellcheck shell=bash disable=SC2154,SC2119,SC2120

# gtest_filter [PATTERN...]: the patterns as one filter. Without any, the caller's GTEST_FILTER holds.
gtest_filter() {
  local IFS=:
  echo "${*:-${GTEST_FILTER:-*}}"
}

# test_suite SUITE [PATTERN...]
test_suite() {
  local suite=$1 targets=("tests/$1_tests") filter
  shift
  [[ $suite == provider ]] && targets+=(apps/libfabric/libtagwire-fi.so)
  configure_tests
  compile_strictly "${targets[@]}"
  filter=$(gtest_filter "$@")
  # GoogleTest passes when it runs nothing.
  if [[ $("$release/${targets[0]}" --gtest_list_tests --gtest_filter="$filter") != *$'\n  '* ]]; then
    echo "dev: no test of $suite matches '$filter'; $release/${targets[0]} --gtest_list_tests names them" >&2
    exit 2
  fi
  GTEST_FILTER=$filter meson test -C "$release" --no-rebuild --print-errorlogs ${1:+--verbose} "$suite"
}

test_cpp() {
  configure_tests
  compile_strictly all
  meson test -C "$release" --no-rebuild --print-errorlogs
}

# test_asan [PATTERN...]
test_asan() {
  local suites=(unit sim storm api differential threads provider store)
  (($#)) || suites+=(fuzz_{control,ethernet,frames,packets,queues,text,wire})
  # Fewer seeds, and not the largest incasts, queues and storms, which take minutes here and run no other code.
  (($#)) || set -- '-Storm.AHundred*' 'Senders/Incast.*/'{0,1,4,5} 'Congestion/BesideCubic.*/'{4,5,6,7}
  install "${build_packages[@]}" "${cpp_test_packages[@]}" "${sanitizer_packages[@]}"
  CXX=clang++-19 configure "$root/build/sanitized" -Dwerror=true -Dfuzz=true -Dbuildtype=debug -Ddebug=false \
    -Doptimization=1 -Db_sanitize=address,undefined -Db_lundef=false \
    '-Dcpp_args=-g1 -D_GLIBCXX_ASSERTIONS -fno-sanitize-recover=all'
  GTEST_FILTER=$(gtest_filter "$@") TAGWIRE_SEEDS=${TAGWIRE_SEEDS:-100} \
    meson test -C "$root/build/sanitized" --print-errorlogs "${suites[@]}"
}

# test_tsan [PATTERN...]
test_tsan() {
  # These order two threads through a daemon's rings, which have another address on each side. It cannot see that.
  local unseen='*ReadsThatOverlap*:*ForARegionOfAnotherEndpoint*/Daemon:*TheReadBeforeItIsInMemory/Daemon'
  (($#)) || set -- "Absence.*:Daemon.*:EveryMode.*/Cores:EveryMode.*/Daemon:*Threads*-$unseen"
  install "${build_packages[@]}" "${cpp_test_packages[@]}" "${sanitizer_packages[@]}"
  configure "$root/build/threads" -Dwerror=true -Dbuildtype=debug -Ddebug=false -Doptimization=1 -Db_sanitize=thread \
    -Dcpp_args=-g1
  # ThreadSanitizer's memory layout does not allow for the address randomisation of newer kernels.
  GTEST_FILTER=$(gtest_filter "$@") \
    meson test -C "$root/build/threads" --print-errorlogs --wrapper 'setarch -R' threads provider
}

test_instructions() {
  configure_tests
  compile_strictly tests/work_count
  "$python" -B -m tests.bench.instructions "$release"
}

# run_pytest FOLDERS [ARGUMENT...]: runs the tests in the folders, or in the files that the arguments name.
run_pytest() {
  TAGWIRE_BUILD=$release "$python" -B -m pytest -p no:cacheprovider -q -rs -o "testpaths=$1" "${@:2}"
}

# test_e2e [ARGUMENT...]
test_e2e() {
  configure_tests "${pytest_packages[@]}" "${package_packages[@]}" "${project_packages[@]}"
  compile_strictly all
  if command -v micromamba >/dev/null && [[ ! -d build/libfabric-2.6/lib ]]; then
    micromamba create -y -q -p "$root/build/libfabric-2.6" -c conda-forge libfabric=2.6 >&2 ||
      echo "dev: libfabric 2.6 could not be fetched, so its test will skip" >&2
  fi
  if (($#)); then
    run_pytest tests/e2e "$@"
  else
    # Most of these wait, so they run side by side. Those that count packets need the cores to themselves.
    run_pytest tests/e2e -m alone
    run_pytest tests/e2e -m 'not alone' -n 3
  fi
}

# test_mpi [ARGUMENT...]: the end-to-end tests with Open MPI alone, which need few packages.
test_mpi() {
  configure_tests "${mpi_packages[@]}"
  compile_strictly apps/tagwired apps/libfabric/libtagwire-fi.so tests/mpi_program
  run_pytest tests/e2e tests/e2e/test_mpi.py "$@"
}

# test_interop [ARGUMENT...]
test_interop() {
  configure_tests "${pytest_packages[@]}"
  compile_strictly tests/engine_peer
  (($#)) || set -- -n 3
  run_pytest tests/interop "$@"
}

# test_compat [ARGUMENT...]
test_compat() {
  configure_tests "${pytest_packages[@]}"
  compile_strictly "${programs[@]}"
  (($#)) || set -- -n 3
  run_pytest tests/compat "$@"
}

# test_model [ARGUMENT...]
test_model() {
  install "${model_packages[@]}"
  run_pytest tests/model "$@"
}

# test_vm [ARGUMENT...]
test_vm() {
  configure_tests "${pytest_packages[@]}" "${package_packages[@]}" "${vm_packages[@]}"
  compile_strictly all
  run_pytest tests/vm "$@"
  # Debian 12's QEMU has no igb.
  (($#)) || grep -q '"igb"' <(qemu-system-x86_64 -device help) || "$root/.ci/debian13" test vm -k igb
}

test_quick() {
  configure_tests "${pytest_packages[@]}"
  test_cpp
  test_interop
}

# test_all [--without-quick]
test_all() {
  [[ $* == "" || $* == --without-quick ]] || usage 2
  # One run of apt for all the parts.
  configure_tests "${sanitizer_packages[@]}" "${pytest_packages[@]}" "${package_packages[@]}" "${model_packages[@]}" \
    "${project_packages[@]}"
  (($#)) || test_quick
  test_asan
  test_tsan
  test_instructions
  test_e2e
  test_compat
  test_model
}

# run_tests [PART [FILTER...]]
run_tests() {
  local part=${1:-quick}
  shift || true
  cd "$root" || exit
  case $part in
    unit | sim | storm | api | differential | threads | allocation | provider | store) test_suite "$part" "$@" ;;
    all | asan | tsan | e2e | mpi | interop | compat | model | vm) "test_$part" "$@" ;;
    --vm) test_vm "$@" ;;
    sanitizers)
      test_asan "$@"
      test_tsan "$@"
      ;;
    quick | cpp | instructions)
      (($# == 0)) || usage 2
      "test_$part"
      ;;
    debian13) "$root/.ci/debian13" ${1:+test} "$@" ;;
    -h | --help) usage 0 ;;
    *) usage 2 ;;
  esac
}
