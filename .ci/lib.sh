# Shared by .ci/run and the steps in .ci/steps, which all run from the root of the checkout.
set -euo pipefail

# Installs whichever of the named Debian packages are missing.
need_packages() {
    local missing=() package sudo=()
    for package in "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive \
        apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# Puts the oldest supported Rust, with std's source and its library for aarch64, first on the PATH.
use_oldest_rust() {
    local version toolchain
    version=$(sed -n 's/^rust-version = "\(.*\)"/\1.0/p' Cargo.toml)
    toolchain=${XDG_CACHE_HOME:-$HOME/.cache}/parkway/rust-$version
    [[ -x $toolchain/bin/cargo ]] || micromamba create -qy -p "$toolchain" -c conda-forge \
        "rust=$version" "rust-src=$version" "rust-std-aarch64-unknown-linux-gnu=$version"
    export PATH=$toolchain/bin:$PATH CARGO_TARGET_X86_64_UNKNOWN_LINUX_GNU_LINKER=gcc
}
