#!/bin/sh
# What the guest of test-vm.sh runs. Pytest's status leaves by the second serial port.
set -eu
exec >/dev/ttyS0 2>&1
cd /opt/checkout

[ "$(stat -fc %T /sys/fs/cgroup)" = cgroup2fs ] || { echo "The guest has no cgroup v2."; exit 1; }
unshare --net tc qdisc add dev lo root netem delay 1ms || { echo "The guest has no netem."; exit 1; }
systemctl start docker
echo "Linux $(uname -r), with cgroup v2 and netem"

# Containers mount the source read-only, so tasks could not cache it themselves.
/opt/venv/bin/python -m compileall -q testbed
status=0
HOME=/root CI=true TESTBED_TEST_PATIENCE=$(cat /opt/patience) \
    /opt/venv/bin/python -m pytest -p testbed.pytest_plugin --verbose --color=no \
    --durations=0 @/opt/arguments || status=$?
echo "$status" >/dev/ttyS1
