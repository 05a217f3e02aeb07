#!/bin/sh
# Writes AE1_results.log, AE2_results.log and so on. Arguments go to `halograph report`.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
. "$root/scripts/environment.sh"
ensure_environment
halograph report "$@"
