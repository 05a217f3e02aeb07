#!/bin/sh
# Runs the tests. Arguments go to pytest.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
. "$root/scripts/environment.sh"
ensure_environment test
cd "$root"
# The tests start Python hundreds of times, so it must keep its bytecode.
unset PYTHONDONTWRITEBYTECODE
# Idle threads of torch and numpy would otherwise spin, on cores that other tests need.
export OMP_WAIT_POLICY=passive OPENBLAS_NUM_THREADS=1
# Compile the kernels once, or the first tests all do it at the same time.
export NUMBA_CACHE_DIR="${NUMBA_CACHE_DIR:-$venv}"
"$venv/bin/python" -c 'import runners.worker'
# More processes than two cores need, since many tests wait for a time-out, a peer or the disk.
set -- "$venv/bin/python" -m pytest -n 4 --dist loadgroup --no-loadscope-reorder --durations 40 "$@"
# Where it can, it leaves the tests nothing but a loopback of their own to send to.
if unshare --net ip link set lo up 2>/dev/null; then
    exec unshare --net sh -c 'ip link set lo up && exec "$@"' sh "$@"
fi
exec "$@"
