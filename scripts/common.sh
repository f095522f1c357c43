# shellcheck shell=bash
# What the scripts share. Sourcing it sets `root`, the checkout, and `build`, the build folder.

root=$(dirname "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")")
build=$(realpath -m "${BUILD_DIR:-$root/build}")
PATH=$PATH:/usr/sbin:/sbin

say() { echo "${0##*/}: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \?//p' "$0"; }

# Runs a function in a subshell that stops at its first error, and sets apart_status. Within `if`
# or before `||`, Bash would let the function go on.
run_apart() {
  set +e
  (
    set -e
    "$@"
  )
  # shellcheck disable=SC2034 # The caller reads it.
  apart_status=$?
  set -e
}

# Installs the Debian packages that are missing. PACKAGE:COMMAND is not missing if COMMAND is on
# the PATH, wherever it came from.
install_packages() {
  local entry missing=() as_root=()
  for entry; do
    if [[ $entry == *:* ]] && command -v "${entry#*:}" >/dev/null; then continue; fi
    [[ $(dpkg-query -Wf '${db:Status-Status}' "${entry%:*}" 2>/dev/null) == installed* ]] ||
      missing+=("${entry%:*}")
  done
  ((${#missing[@]} > 0)) || return 0
  if ! command -v apt-get >/dev/null; then
    say "there is no apt-get here; assuming that you have installed the likes of ${missing[*]}"
    return
  fi
  if ((EUID != 0)); then
    command -v sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing ${missing[*]}"
  "${as_root[@]}" apt-get update -qq >&2 || say "going on with the package lists at hand"
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install -qq --no-install-recommends "${missing[@]}" >&2 ||
    die "cannot install those packages. Rankwise needs Debian 12, Ubuntu 24.04 or later"
}

# What the library, the command and the example need, and any further packages.
install_build_packages() {
  install_packages g++:c++ cmake:cmake ninja-build:ninja libopenmpi-dev:mpicxx openmpi-bin:mpirun \
    libfmt-dev libhwy-dev nlohmann-json3-dev libcli11-dev libasio-dev libsodium-dev \
    pkgconf:pkg-config zlib1g-dev "$@"
}

install_test_packages() {
  install_build_packages dataset-fashion-mnist libgtest-dev libgmock-dev librapidcheck-dev \
    git:git iproute2:ip graphviz:dot python3-numpy "$@"
}

# Sets `python` to PYTHON, or else to an environment that has pyproject.toml's dev group.
use_python() {
  python=${PYTHON:-$root/.cache/python/bin/python}
  [[ -z ${PYTHON:-} ]] || return 0
  install_packages python3-dev python3-venv
  mkdir -p "$root/.cache"
  # Or each rank of each test might compile PyTorch's sources anew, which takes many seconds.
  export PYTHONPYCACHEPREFIX=$root/.cache/bytecode
  unset PYTHONDONTWRITEBYTECODE
  (
    flock 9 # The linters and the tests may start together.
    cd "$root"
    [[ -x .cache/python/bin/uv ]] || {
      say "installing PyTorch and the Python tools in .cache/python, which takes 6 GB"
      python3 -m venv .cache/python && "$python" -m pip install --quiet uv==0.14.0
    }
    .cache/python/bin/uv pip install --quiet --no-cache --python "$python" --group dev
  ) 9>"$root/.cache/python.lock" >&2
}

# Prints the number of GPUs that a CUDA program would see.
count_gpus() {
  local count visible
  count=$(nvidia-smi --list-gpus 2>/dev/null | grep -c '^GPU ') || true
  if [[ -v CUDA_VISIBLE_DEVICES ]]; then
    # CUDA reads the list up to its first invalid entry, such as -1.
    visible=$(tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | sed -En '/^\s*([0-9]|GPU-|MIG-)/!q;p' | wc -l)
    ((count <= visible)) || count=$visible
  fi
  echo "$count"
}

# Configures $build with the given CMake arguments. A folder that exists keeps its other settings.
configure() {
  local first=()
  [[ -f $build/CMakeCache.txt ]] || first=(-G Ninja -DCMAKE_UNITY_BUILD=ON -DRANKWISE_BUILD_TESTS=OFF)
  cmake -S "$root" -B "$build" "${first[@]}" "$@" | sed -n 's/^-- Rankwise: /Rankwise: /p' >&2
}

# The same, for programs that run on this machine alone: with no GPU, one architecture will do.
configure_for_this_machine() {
  if [[ ! -f $build/CMakeCache.txt && $(count_gpus) == 0 ]]; then
    CUDAARCHS=${CUDAARCHS:-75} configure "$@"
  else
    configure "$@"
  fi
}

# Prints why $build is CPU-only, or nothing if it is not.
why_no_cuda() { sed -n 's/^RANKWISE_WHY_NO_CUDA:INTERNAL=//p' "$build/CMakeCache.txt"; }

build_targets() {
  cmake --build "$build" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "$@" >&2
}
