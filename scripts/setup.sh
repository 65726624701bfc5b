# shellcheck shell=bash
# Sourced by the other scripts: moves to the project's root, and installs or names what they need.

set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

export AWS_EC2_METADATA_DISABLED=true
export CARGO_TARGET_DIR="${CARGO_TARGET_DIR:-$PWD/target}"
# Cargo's profile. What measures needs `release`. The tests choose `dev`, which builds much sooner.
export BUILD_PROFILE="${BUILD_PROFILE:-release}"
export PYTHONPATH="$PWD/scripts:$PWD/python"
export PATH="$CARGO_TARGET_DIR/venv/bin:$CARGO_TARGET_DIR/conda/bin:$PATH"
export PATH="$CARGO_TARGET_DIR/npm/node_modules/.bin:$PATH"

fail() {
    echo "$0: $*" >&2
    exit 1
}

# need PACKAGE COMMAND...: installs a Debian package unless the command succeeds.
need() {
    local package=$1 as_root=()
    shift
    "$@" >/dev/null 2>&1 && return
    [ "$(id -u)" = 0 ] || as_root=(sudo -n)
    if ! command -v apt-get >/dev/null || ! "${as_root[@]}" true 2>/dev/null; then
        fail "please install $package (on Debian or Ubuntu: sudo apt-get install $package)"
    fi
    echo "Installing $package" >&2
    "${as_root[@]}" apt-get update -qq
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "$package" >/dev/null
}

# need_from_conda PACKAGE PROGRAM [PACKAGE...]: installs from conda-forge unless the program is there.
need_from_conda() {
    local prefix="$CARGO_TARGET_DIR/conda" action=create
    command -v "$2" >/dev/null && return
    command -v micromamba >/dev/null ||
        fail "please put $2 on PATH, or install micromamba so that it can come from conda-forge"
    [ ! -d "$prefix" ] || action=install
    micromamba "$action" -y -q -p "$prefix" -c conda-forge "$1" "${@:3}"
}

need_minio() {
    need_from_conda minio-server minio
}

need_azurite() {
    command -v azurite-blob >/dev/null && return
    need npm command -v npm
    npm install --silent --prefix "$CARGO_TARGET_DIR/npm" azurite@3.35.0
}

# Tests call the library of MXNet, which writes RecordIO. Its Python package needs an older NumPy.
need_mxnet() {
    [ -d "$CARGO_TARGET_DIR/mxnet/mxnet" ] && return
    need libgomp1 dpkg -s libgomp1
    need libquadmath0 dpkg -s libquadmath0
    pip install -q --no-deps --target "$CARGO_TARGET_DIR/mxnet" mxnet==1.9.1
}

need_python_packages() {
    local venv="$CARGO_TARGET_DIR/venv"
    cmp -s scripts/requirements.txt "$venv/requirements.txt" && return
    need python3-venv python3 -c 'import ensurepip'
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' ||
        fail "please install Python 3.11 or later"
    echo "Installing Python packages into $venv"
    [ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
    "$venv/bin/pip" install -q -r scripts/requirements.txt
    cp scripts/requirements.txt "$venv/"
    hash -r
}

# PyTorch comes from conda-forge, whose build for CPUs leaves out gigabytes of CUDA.
need_pytorch() {
    local prefix="$CARGO_TARGET_DIR/pytorch" wanted=(scripts/requirements{,-frameworks}.txt)
    cat "${wanted[@]}" | cmp -s - "$prefix/requirements.txt" && return
    if [ ! -d "$prefix" ]; then
        command -v micromamba >/dev/null || fail "please install micromamba, for PyTorch without CUDA"
        micromamba create -y -q -p "$prefix" -c conda-forge python=3.11 pip pytorch-cpu
    fi
    "$prefix/bin/pip" install -q "${wanted[@]/#/--requirement=}"
    cat "${wanted[@]}" >"$prefix/requirements.txt"
}

# pytest in that environment. It finds maturin on PATH.
pytest_with_pytorch() {
    PATH="$CARGO_TARGET_DIR/pytorch/bin:$PATH" pytest "$@"
}

need_rust() {
    command -v cargo >/dev/null || fail "please install Rust 1.95 or later (https://rustup.rs)"
    need build-essential command -v cc
}

need_system_basics() {
    need_rust
    [ -e /dev/fuse ] ||
        fail "/dev/fuse is missing: run 'modprobe fuse', or start the container with --device /dev/fuse"
    need fuse3 command -v fusermount3
    need ffmpeg command -v ffmpeg
    need openssl command -v openssl
}

need_basics() {
    need_system_basics
    need_python_packages
}

build() {
    cargo build --locked --profile "$BUILD_PROFILE" --workspace --lib --bins --examples || return
    ln -sf "$CARGO_TARGET_DIR/${BUILD_PROFILE/#dev/debug}/lib_native.so" python/shardfs/_native.abi3.so
}

# Installs what the whole suite needs while cargo builds: one mostly waits, and the other computes.
# The arguments are one more command that installs something.
prepare_every_test() {
    need_system_basics
    (
        need_python_packages
        need jq command -v jq
        need p7zip-full command -v 7z
        need_azurite
        need_mxnet
        need_pytorch
        "$@"
    ) &
    local installs=$! built=0
    build || built=$?
    # Even after a failed build, since an install that is cut short leaves a broken folder.
    wait "$installs"
    return "$built"
}
