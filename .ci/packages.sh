# The packages that ./dev needs, which have the same names in Debian 12 and 13, and how it installs them.
# shellcheck shell=bash disable=SC2034

build_packages=(g++ meson ninja-build pkg-config libdpdk-dev libipsec-mb-dev libsodium-dev libboost-dev
  libpmem2-dev libcli11-dev libfmt-dev nlohmann-json3-dev libtomlplusplus-dev libspdlog-dev libsystemd-dev
  libbpf-dev libxdp-dev libmnl-dev clang-19 xxd prometheus-cpp-dev libmicrohttpd-dev zlib1g-dev libedit-dev
  libfabric-dev liburing-dev libxxhash-dev libarchive-dev libsqlite3-dev libblkid-dev nbdkit-plugin-dev
  python3-dev pybind11-dev)
cpp_test_packages=(ccache libgtest-dev libbenchmark-dev librapidcheck-dev libopenmpi-dev libssl-dev valgrind)
sanitizer_packages=(libclang-rt-19-dev util-linux)
mpi_packages=(python3-pytest iproute2 nftables util-linux hostname openmpi-bin)
pytest_packages=("${mpi_packages[@]}" python3-pytest-xdist python3-dissononce python3-cryptography iputils-ping tcpdump
  strace curl prometheus tshark tmux man-db systemd libfabric-bin netpipe-openmpi procps conntrack ethtool mount
  rsync acl libcap2-bin bindfs btrfs-progs e2fsprogs faketime qemu-utils nbdkit libnbd-bin python3-libnbd python3-seccomp)
rust_packages=(cargo rustc rustfmt bindgen)
project_packages=("${rust_packages[@]}" cmake git python3-pip python3-setuptools python3-wheel)
model_packages=(spin gcc libc6-dev python3-pytest)
package_packages=(dpkg-dev jq)
vm_packages=(qemu-system-x86 busybox-static kmod dpdk pciutils fio e2fsprogs nbd-client)
lint_packages=(clang-format-19 clang-tidy-19 libclang-rt-19-dev shellcheck flake8 mypy lua-check
  "${rust_packages[@]}" rust-clippy python3-setuptools)
bench_packages=(ucx-utils openssl python3-matplotlib fio nbdkit cargo)

# install PACKAGE...: installs those that are missing.
install() {
  if ! command -v dpkg-query >/dev/null; then
    echo "dev: this is not Debian, so nothing is installed; you need: $*" >&2
    return
  fi
  local missing=() package sudo=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || sudo=(sudo)
  echo "dev: installing with ${sudo[*]:+sudo }apt-get: ${missing[*]}" >&2
  if ((EUID != 0)) && ! command -v sudo >/dev/null; then
    echo "dev: there is no sudo; install those packages as root, and run this again" >&2
    exit 1
  fi
  local apt=("${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300)
  logged apt-update "${apt[@]}" update
  logged apt-install "${apt[@]}" install -y --no-install-recommends "${missing[@]}"
}
