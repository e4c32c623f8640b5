# Sourced by the other scripts. Messages go to stderr, because some scripts print a path for their caller.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/safestream
library=$(realpath --canonicalize-missing --no-symlinks "${CARGO_TARGET_DIR:-$root/target}/release/libsafestream.so")
program=${SAFESTREAM_PROGRAM:-$(dirname "$library")/safestream}

say() { echo "safestream: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Holds a named lock until the script ends, so that parallel tests install a thing once.
lock() {
    mkdir -p "$cache"
    exec 9>"$cache/$1.lock"
    flock 9
}

# Prints a configuration file with its loadmodule line pointed at a library.
config_loading() {
    local line
    while IFS= read -r line; do
        [[ $line =~ ^loadmodule\ [^\ ]+(.*) ]] && line="loadmodule \"$2\"${BASH_REMATCH[1]}"
        printf '%s\n' "$line"
    done <"$1"
}

version() {
    local id
    id=$(cargo pkgid --manifest-path "$root/Cargo.toml" --package safestream)
    echo "${id##*[#@]}"
}

glibc_needed() { objdump -T "$library" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1 | cut -d_ -f2; }

copy_examples() { tar --create --exclude=node_modules --exclude=__pycache__ -C "$root" examples | tar --extract -C "$1"; }
