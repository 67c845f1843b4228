"""Measuring the links of a live cluster from outside."""

import re
import subprocess
import sys
from pathlib import Path

PAYLOAD_SHARE = 1448 / 1514  # of a full packet


def round_trips(cluster, source, target, count):
    command = "ping", "-n", "-c", count, "-i", "0.02", "-W", "1", cluster.address(target)
    output = subprocess.check_output(cluster.inside(source, *command), text=True)
    return [float(ms) for ms in re.findall(r"time=([\d.]+)", output)]


def goodput(cluster, source, target, warm_up=2.5):
    probe = sys.executable, Path(__file__).with_name("probe.py"), warm_up
    with subprocess.Popen(cluster.inside(target, *probe), stdout=subprocess.PIPE) as receiver:
        receiver.stdout.readline()
        subprocess.run(cluster.inside(source, *probe, cluster.address(target)), check=True)
        return float(receiver.stdout.readline())
