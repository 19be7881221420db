#!/usr/bin/env bash
# Runs experiments.accelerator on a machine that has no network, but has Python 3.12 with JAX, Flax, Optax,
# Numba, Arrow, SciPy, scikit-learn and their usual companions.
#
#   experiments/accelerator/offline.sh fetch       where there is a network: saves the other packages in .whl/
#   experiments/accelerator/offline.sh run [ARGS]  on that machine, in a copy of the checkout with .whl/
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
python="${PYTHON:-python3}"

case "${1:-}" in
    fetch)
        rm -rf .whl
        "$python" -m pip download --quiet --no-deps --only-binary=:all: --python-version=3.12 --dest=.whl \
            --platform=manylinux_2_28_x86_64 --platform=manylinux2014_x86_64 --constraint=constraints.txt \
            chardet isal loky ml_collections orbax-checkpoint platformdirs vaderSentiment wcwidth
        ;;
    run)
        packages="$(mktemp -d)"
        trap 'rm -rf "$packages"' EXIT
        "$python" -m pip install --quiet --no-index --no-deps --target="$packages" .whl/*.whl
        PYTHONPATH="$PWD:$packages" "$python" -m experiments.accelerator "${@:2}"
        ;;
    *) echo "Give fetch or run." >&2 && exit 1 ;;
esac
