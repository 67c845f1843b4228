"""Seeded random fault schedules, for the soak tests of both worlds."""

from random import Random

from helpers import settings

from testbed.events import TRIGGERS, has_node
from testbed.experiment.faults import KINDS

NODES = [f"n-{number}" for number in range(1, 7)]
MOMENTS = [name for name in TRIGGERS if not name.startswith(("setup", "cleanup"))]
REAL = {"input": {"generate": "30kB"}, "combine": False}
MODELLED = {"model": {"input": "30kB", "map_output": "40kB", "output": "5kB", "map": "400ms"}}


def random_fault(random):
    kind, node = random.choice(list(KINDS)), random.choice([*NODES, "n", "server"])
    fault = {"kind": kind, "node": node, "for": f"{random.uniform(0.1, 4):.2f}s", "optional": True}
    if random.random() < 0.5:
        fault["at"] = f"{random.uniform(0, 3):.2f}s"
    else:
        fault["when"] = {"event": random.choice(MOMENTS), "nth": random.randint(1, 3)}
        if has_node(fault["when"]["event"]) and random.random() < 0.5:
            fault["node"] = "trigger"
    if kind.startswith("corrupt"):  # two liars at most, so that four nodes stay honest
        fault["node"] = random.choice(NODES[:2])
    if kind in ("kill", "churn") and fault["node"] != "server":
        fault["disk"] = random.choice(["kept", "lost"])
    details = {
        "partition": {"one_way": random.random() < 0.5},
        "link": random.choice([{"up": "100kbit/s"}, {"delay": "200ms"}, {"loss": "10%"}]),
        "churn": {"uptime": "1500ms", "downtime": "500ms"},
    }
    return fault | details.get(kind, {})


def random_experiment(seed, real):
    """One that a correct system always survives."""
    random = Random(seed)
    faults = [random_fault(random) for _ in range(random.randint(1, 5))]
    if random.random() < 0.3:
        faults.append({"kind": "kill", "node": NODES[-1], "at": "1s", "optional": True})
    boinc = {
        "deadline": "8s",
        "replicas": random.choice([2, 3]),
        "buffer": random.choice([0, 1]),
        "poll": random.choice(["held", "held", "100ms"]),
        "transfers": random.choice(["server", "peers", "peers-only"]),
    }
    return settings(
        [{"name": "n", "count": len(NODES), "up": "2Mbit/s", "delay": "5ms"}],
        workload=(REAL if real else MODELLED) | {"maps": 5, "reduces": 2},
        scheduler=random.choice(["fifo", "adaptive", "greenmap", "balanced"]),
        **{"seed": seed, "timeout": "5min", "boinc": boinc, "faults": faults},
    )
