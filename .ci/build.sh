# How ./dev configures and builds.
# shellcheck shell=bash disable=SC2154

# logged NAME COMMAND...: runs the command with its output in build/logs/NAME.log, and shows the log if it fails.
logged() {
  local log=$root/build/logs/$1.log
  shift
  mkdir -p "${log%/*}"
  "$@" >"$log" 2>&1 && return
  tail -n 60 "$log" >&2
  echo "dev: that step failed; its whole output is in $log" >&2
  exit 1
}

# wrapped COMMAND: a compiler's command behind .ci/compiler, as a Meson list.
wrapped() {
  echo "['$root/.ci/compiler', '${1// /\', \'}']"
}

# configure FOLDER [OPTION...]: sets a build folder up. One that was set up in another way or place is made anew.
configure() {
  local folder=$1
  shift
  local settings="# $folder $*"
  [[ -f $folder/build.ninja && $(head -n 1 "$folder/compilers.ini" 2>/dev/null) == "$settings" ]] && return
  echo "dev: setting up ${folder#"$root"/}; a first build takes a few minutes" >&2
  rm -rf "$folder"
  mkdir -p "$folder"
  cat >"$folder/compilers.ini" <<END
$settings
[binaries]
c = $(wrapped "${CC:-cc}")
cpp = $(wrapped "${CXX:-c++}")
clang-19 = $(wrapped "$(command -v clang-19 || echo clang)")
END
  logged meson meson setup "$folder" "$root" --native-file "$folder/compilers.ini" "$@"
}

configure_release() {
  install "${build_packages[@]}"
  # Meson picks Debian's library folder only if dpkg-dev is installed, and the package needs that folder.
  configure "$release" -Dtests=false --prefix=/usr --libdir=lib/x86_64-linux-gnu
}

# configure_tests [PACKAGE...]: adds the tests to the release build, and installs these packages as well.
configure_tests() {
  install "${build_packages[@]}" "${cpp_test_packages[@]}" "$@"
  configure_release
  grep -q '^build tests/' "$release/build.ninja" && return
  logged meson meson configure "$release" -Dtests=true
  logged meson ninja -C "$release" build.ninja
}

# compile TARGET...: builds in the release folder. Progress is shown only on a terminal.
compile() {
  local quiet=()
  [[ -t 2 ]] || quiet=(--quiet)
  (cd "$release" && ninja "${quiet[@]}" "$@" >&2)
  ln -sf release/apps/tagwire release/apps/tagwired "$root/build"
}

# compile_strictly TARGET...: builds, and fails if anything in the targets drew a warning, now or in an earlier build.
compile_strictly() {
  compile "$@"
  local inputs file warned=
  inputs=$(ninja -C "$release" -t inputs "$@")
  while read -r file; do
    if [[ -s $release/$file.messages ]] && grep -q 'warning:' "$release/$file.messages"; then
      cat "$release/$file.messages" >&2
      warned=yes
    fi
  done < <(printf '%s\n' "$inputs" "$@")
  [[ $warned ]] || return 0
  echo "dev: the compiler gave the warnings above, and the tests treat warnings as errors" >&2
  exit 1
}

# build_commit COMMIT: builds what the benchmarks need of another commit, and prints its build folder.
build_commit() {
  local commit
  if ! commit=$(git -C "$root" rev-parse --verify --quiet --short "$1^{commit}"); then
    echo "dev: '$1' is no commit of this checkout; give one from git log" >&2
    exit 2
  fi
  local tree=$root/build/commits/$commit
  if [[ ! -d $tree ]]; then
    mkdir -p "$tree.new"
    git -C "$root" archive "$commit" | tar -x -C "$tree.new"
    mv "$tree.new" "$tree"
  fi
  local root=$tree release=$tree/build/release
  configure_tests "${bench_packages[@]}"
  compile "${programs[@]}" tests/{probe,work_count,fabric_stream,micro_bench} || exit
  echo "$release"
}
