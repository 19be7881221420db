#!/usr/bin/env bash
# Installs lingtext in an environment beside this file, once, with the versions in constraints.txt, and runs it.
#
#   ./launch.sh                    trains the demo
#   ./launch.sh ARGS               runs `lingtext ARGS`
#   srun ./launch.sh slurm ARGS    the same, as one job across the step's nodes
#   ./launch.sh test [ARGS]        runs the tests; ARGS go to pytest
#   ./launch.sh test quick [ARGS]  runs those that are not marked slow, in two processes
#
# PYTHON picks the interpreter, and LINGTEXT_VENV the environment's folder. LINGTEXT_ACCELERATOR is cuda, tpu or none,
# for a machine that lacks the job's hardware, such as a login node.
set -euo pipefail

root="$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)"
venv="${LINGTEXT_VENV:-$root/.venv}"

# TPUs from v5 on have no /dev/accel0. These are Google's PCI ids, which lingtext/core/hardware.py lists too.
has_tpu_on_pci() {
    grep -qsE '^PCI_ID=1AE0:00(27|56|5E|62|63|6F|76)$' /sys/bus/pci/devices/*/uevent
}

accelerator() {
    if [[ -n "${LINGTEXT_ACCELERATOR:-}" ]]; then
        echo "$LINGTEXT_ACCELERATOR"
    elif nvidia-smi --list-gpus 2> /dev/null | grep GPU > /dev/null; then
        echo cuda
    elif [[ -n "${TPU_ACCELERATOR_TYPE:-}${TPU_WORKER_ID:-}" || -e /dev/accel0 ]] || has_tpu_on_pci; then
        echo tpu
    else
        echo none
    fi
}

# install NAME TARGET: skipped while the checkout's place and its requirements stay the same.
install() (
    # A job's hosts may share the environment and start at once. The lock ends with this subshell. macOS has no flock.
    exec 9> "$venv/.lock"
    if command -v flock > /dev/null; then
        flock 9
    fi
    local stamp="$venv/installed-$1" wanted
    wanted="$root $(cat "$root/setup.cfg" "$root/constraints.txt" | cksum)"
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
    (cd "$root" && "$venv/bin/pip" install --constraint constraints.txt --editable "$2") >&2
    echo "$wanted" > "$stamp"
)

mkdir -p "$venv"
venv="$(cd "$venv" && pwd)"

if [[ "${1:-}" == test ]]; then
    install tests ".[dev]"
    cd "$root"
    if [[ "${2:-}" == quick ]]; then
        # Two workers fill two cores, so further BLAS threads would only spin.
        OPENBLAS_NUM_THREADS=1 exec "$venv/bin/python" -m pytest -q -m "not slow" -n 2 --dist loadfile "${@:3}"
    fi
    exec "$venv/bin/python" -m pytest "${@:2}"
fi

extra="$(accelerator)"
case "$extra" in
    none) install lingtext . ;;
    cuda | tpu) install "$extra" ".[$extra]" ;;
    *) echo "LINGTEXT_ACCELERATOR is '$extra', but must be cuda, tpu or none." >&2 && exit 1 ;;
esac

if [[ $# -eq 0 ]]; then
    set -- --config=demo
elif [[ "$1" == sweep ]]; then
    install sweep ".[sweep]"
elif [[ "$1" == slurm ]]; then
    nodes="$(scontrol show hostnames "${SLURM_STEP_NODELIST:?is not set. Start this with srun, one task a node.}")"
    port=$((20000 + SLURM_JOB_ID % 10000))  # two jobs may share a node
    set -- "${@:2}" "--coordinator=${nodes%%$'\n'*}:$port" "--hosts=$SLURM_STEP_NUM_TASKS" "--host_index=$SLURM_PROCID"
fi
if [[ " $* " =~ encoder|static_vectors|accurate|config[=\ ]balanced|semeval(_best|_distilled|2017) ]]; then
    install encoder ".[encoder]"
fi
exec "$venv/bin/lingtext" "$@"
