# Sourced by the top-level scripts, which set $root. Builds .venv when it is missing, or when the
# requirements have changed since it was built. HALOGRAPH_VENV names another place for it.

venv=${HALOGRAPH_VENV:-$root/.venv}

find_python() {
    for candidate in ${PYTHON:-python3 python3.13 python3.12 python3.11 python}; do
        if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            printf '%s\n' "$candidate"
            return
        fi
    done
    echo "Error: Halograph needs Python 3.11 or later. Install it, or set PYTHON to its path." >&2
    return 1
}

# Prints pip's arguments for the build of torch that this machine's GPUs need, if the default one
# cannot use them. A torch of the pinned release that is installed already is kept.
torch_build() {
    release=$(sed -n 's/^torch==//p' "$root/constraints.txt")
    installed=$("$venv/bin/python" -c 'import importlib.metadata as m; print(m.version("torch"))' 2>/dev/null) || :
    [ "${installed%%+*}" = "$release" ] || "$venv/bin/python" -m runners.machine.torch_builds "$release${installed#"${installed%%+*}"}"
}

# Usage: ensure_environment [EXTRA,...]
ensure_environment() {
    stamp=$venv/.installed${1:+-$1}
    wanted=$(cat "$root/setup.cfg" "$root/constraints.txt" | cksum)
    [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
    if ! "$venv/bin/python" -m pip --version >/dev/null 2>&1; then
        python=$(find_python) || exit 1
        "$python" -m venv "$venv" || {
            echo "Error: cannot create $venv. On Debian or Ubuntu, install python3-venv." >&2
            exit 1
        }
    fi
    echo "Installing Halograph's requirements into $venv. This takes a few minutes, once." >&2
    # shellcheck disable=SC2046
    (cd "$root" && "$venv/bin/python" -m pip install -q -c constraints.txt $(torch_build) -e ".${1:+[$1]}") >&2 || {
        echo "Error: the installation failed. Mend what pip reports above, and run again." >&2
        exit 1
    }
    printf '%s\n' "$wanted" >"$stamp"
    printf '%s\n' "$wanted" >"$venv/.installed"
}

# Runs this checkout's code, even where the environment was built from another.
halograph() {
    HALOGRAPH_SCRIPTS=$(dirname -- "$0")
    export HALOGRAPH_SCRIPTS
    PYTHONPATH=$root${PYTHONPATH:+:$PYTHONPATH} exec "$venv/bin/python" -P -m halograph "$@"
}
