#!/bin/sh
# Runs the experiments on the cluster in configs.py. Arguments go to `halograph run`.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
. "$root/scripts/environment.sh"
ensure_environment
[ -f configs.py ] || [ -f AE/configs.py ] || export HALOGRAPH_CONFIG="${HALOGRAPH_CONFIG:-$root}"
halograph run "$@"
