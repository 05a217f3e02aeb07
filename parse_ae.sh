#!/bin/sh
# Writes AE1_results.log and so on, and report.html. Arguments go to `halograph report`.
set -eu
root=$(CDPATH='' cd -- "$(dirname -- "$0")" && pwd)
. "$root/scripts/environment.sh"
ensure_environment
halograph report "$@"
