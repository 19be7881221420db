#!/usr/bin/env bash
# Installs lingtext into a virtual environment beside this file, once, and runs it.
#
#   ./launch.sh               trains the demo
#   ./launch.sh ARGS          runs `lingtext ARGS`
#   ./launch.sh test [ARGS]   runs the tests; ARGS go to pytest
#
# PYTHON picks the interpreter, and LINGTEXT_VENV the environment's folder.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
venv="${LINGTEXT_VENV:-$root/.venv}"

# install NAME TARGET: skipped while the checkout's place and its requirements stay the same.
install() {
    local stamp="$venv/installed-$1" wanted
    wanted="$root $(cksum < "$root/setup.cfg")"
    if [[ -f "$stamp" && "$(cat "$stamp")" == "$wanted" ]]; then
        return
    fi
    if [[ ! -x "$venv/bin/pip" ]]; then
        local python="${PYTHON:-python3}"
        if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))'; then
            echo "lingtext needs Python 3.11 or later. Name one with PYTHON=..." >&2
            exit 1
        fi
        "$python" -m venv "$venv"
    fi
    echo "Installing lingtext into $venv" >&2
    (cd "$root" && "$venv/bin/pip" install --editable "$2") >&2
    echo "$wanted" > "$stamp"
}

mkdir -p "$venv"
venv="$(cd "$venv" && pwd)"

if [[ "${1:-}" == test ]]; then
    install tests ".[dev]"
    cd "$root"
    exec "$venv/bin/python" -m pytest "${@:2}"
fi

install lingtext .
if [[ $# -eq 0 ]]; then
    set -- --config=demo
fi
exec "$venv/bin/lingtext" "$@"
