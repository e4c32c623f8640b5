# Sourced by the other scripts. Messages go to stderr, because some scripts print a path for their caller.
set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/safestream
library=${CARGO_TARGET_DIR:-$root/target}/release/libsafestream.so

say() { echo "safestream: $*" >&2; }
die() { say "$@"; exit 1; }
have() { command -v "$1" >/dev/null; }

# Holds a named lock until the script ends, so that parallel tests install a thing once.
lock() {
    mkdir -p "$cache"
    exec 9>"$cache/$1.lock"
    flock 9
}
