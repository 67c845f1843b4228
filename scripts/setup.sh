#!/bin/sh
# Installs what is missing, and says what. Running it again is quick.
set -eu
cd "$(dirname "$0")/.."

# Mininet brings mnexec. Ping is for the tests.
EMULATION_PACKAGES="mininet net-tools iproute2 iptables procps iputils-ping"

apt_install() {
    missing=""
    for package in "$@"; do
        dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' ||
            missing="$missing $package"
    done
    [ -n "$missing" ] || return 0
    echo "Installing system packages:$missing"
    sudo=""
    [ "$(id -u)" = 0 ] || sudo=sudo
    $sudo apt-get update -qq &&
        $sudo env DEBIAN_FRONTEND=noninteractive \
            apt-get install -y -qq --no-install-recommends $missing >/dev/null
}

find_python() {
    for python in ${PYTHON:-python3 python3.13 python3.12 python3.11}; do
        if "$python" -c 'import sys, ensurepip; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$python"
            return
        fi
    done
    return 1
}

if command -v apt-get >/dev/null; then
    if command -v docker >/dev/null; then
        apt_install $EMULATION_PACKAGES || echo "They could not be installed; see \`testbed doctor\`."
    fi
    find_python >/dev/null || apt_install python3-venv
    find_python >/dev/null || apt_install python3.11-venv
fi

if ! cat pyproject.toml constraints.txt | cmp -s - .venv/installed; then
    python=$(find_python) || { echo "Install Python 3.11 or later, with venv." >&2; exit 3; }
    echo "Installing the testbed and the Python packages of constraints.txt into .venv"
    [ -x .venv/bin/pip ] || "$python" -m venv .venv
    .venv/bin/pip install --quiet --constraint constraints.txt --editable '.[dev]'
    cat pyproject.toml constraints.txt >.venv/installed
fi
# Containers mount the source read-only, so tasks could not cache it themselves.
.venv/bin/python -m compileall -qq testbed || true
