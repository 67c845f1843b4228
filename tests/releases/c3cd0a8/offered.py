"""The names that release c3cd0a8 documented. Several in one string are separated by spaces."""

from pathlib import Path

OWN = Path(__file__).resolve().with_name("own")

EXPERIMENTS = "boinc-mr demo greenmap greenmap-profile greenmap-small"
TOPOLOGIES = "home-broadband lan-rack planetlab ring two-sites"
JOBS = "grep inverted-index monte-carlo wordcount"
SCHEDULERS = "adaptive balanced fifo greenmap"

# What an `Experiment` gives for each quantity below: seconds, bytes, bit/s and so on.
QUANTITIES = {
    **{"1ms": 0.001, "15ms": 0.015, "2s": 2, "10min": 600, "2h": 7200},
    **{"500kB": 5e5, "20MB": 2e7, "64MiB": 2**26, "1GB": 1e9, "300ms/MB": 3e-7},
    **{"10Mbit/s": 1e7, "10 Mbps": 1e7, "10mbit": 1e7, "10MB/s": 8e7},
    **{"0.5%": 0.005, "90%": 0.9, "48V": 48, "1A": 1, "3A": 3},
}

_CABLE = {"delay": "15ms", "jitter": "1ms", "loss": "0.5%"}
_ACCESS = {**_CABLE, "up": "10Mbit/s", "down": "10MB/s"}
_PHASES = [{"time": "2s", "busy": "90%"}]
_TIMES = {
    **{"setup": _PHASES, "map": _PHASES, "reduce": _PHASES, "cleanup": _PHASES},
    **{"startup": "15ms", "spread": "0.5%"},
}

# With any one of the workloads, this has every key, at values other than the defaults.
EVERY_KEY = {
    "name": "keys",
    "seed": 7,
    "timeout": "2h",
    "cpu_scale": 0.1,
    "topology": {
        "server": {**_ACCESS, "at": "campus"},
        "nodes": [
            {**_ACCESS, "at": "town", "name": "home", "count": 4, "client": "boinc-mr"},
            {"at": "town", "name": "big", "cores": 4, "slots": 3, "speed": 2, "memory": "1GB"},
            {"at": "town", "name": "plain", "client": "boinc", "nat": True},
            {"at": "town", "name": "real", "client": "stock"},
        ],
        "links": [{**_CABLE, "between": ["campus", "town"], "rate": "10 Mbps"}],
    },
    "boinc": {
        "replicas": {"map": 4, "reduce": 3},
        "quorum": 3,
        "deadline": "10min",
        "max_errors": 5,
        "max_replicas": 6,
        "buffer": 1,
        "poll": "2s",
        "transfers": "server",
        "parallel_downloads": 2,
        "peer_failures": 1,
        "hosting_timeout": "2h",
    },
    "scheduler": {
        "name": str(OWN / "policy.py"),
        "timer": "2s",
        "scaling": {"target_load": 0.5, "wake_up": "2s", "window": "10min"},
        "options": {"pieces": 3, "off_seconds": 1},
    },
    "power": {
        "stack_size": 2,
        "voltage": "48V",
        "conventional_efficiency": "90%",
        "stack_efficiency": "90%",
        "curve": [[0, "1A"], [1, "3A"]],
        "window": "2s",
    },
    "faults": [
        {"kind": "kill", "node": "big", "at": "2s", "for": "10min", "disk": "lost"},
        {
            "kind": "pause",
            "node": "trigger",
            "when": {"event": "map_started", "unit": "map1", "node": "home", "nth": 2},
            "optional": True,
        },
        {"kind": "partition", "groups": [["home-1", "big"], ["server"]], "one_way": True},
        {"kind": "link", "node": "server", **_CABLE, "up": "10mbit", "down": "10MB/s"},
        {"kind": "slow", "node": "home", "factor": 2},
        {"kind": "corrupt", "node": "home-1", "collude": True},
        {"kind": "corrupt-peer", "node": "home-2"},
        {
            **{"kind": "churn", "node": "plain", "uptime": "2h", "downtime": "2s"},
            **{"distribution": "weibull", "shape": 0.5, "disk": "lost"},
        },
    ],
}

_REAL = {
    "job": {"mapper": "cat", "reducer": "uniq"},
    "files": [str(OWN / "sum.awk")],
    "parameters": {"PATTERN": "whale"},
    "input": {"generate": "500kB"},
    "encoding": "cp1252",
    "maps": 3,
    "reduces": 5,
    "combine": False,
    "app_size": "500kB",
    "memory": "64MiB",
    "memory_limit": "1GB",
    "time_limit": "10min",
    "cost": {"start": "15ms", "map": "300ms/MB", "reduce": "300ms/MB"},
}
_MODELLED = {
    "task_time": "10min",
    "model": {**_TIMES, "input": "20MB", "map_output": "64MiB", "output": "500kB"},
}
WORKLOADS = {
    "real": _REAL,
    "modelled": _MODELLED,
    "list": {"jobs": [_REAL, {**_MODELLED, "at": "2s"}], "warm_up": 1},
    "trace": {
        "trace": "greenmap",
        "job": "label",
        "load": 0.3,
        "task_time": "2s",
        "model": _TIMES,
        "reduces": 1,
        "repeat": 2,
        "warm_up": 3,
        "scale": 0.5,
        "cap": 7,
        "app_size": "500kB",
        "memory": "20MB",
    },
}

_STAGES = "setup", "map", "reduce", "cleanup"
_TASK = "job stage unit task node unsent"
# Each event's fields, besides `time` and `event`.
EVENTS = {
    "node_joined": "node",
    "job_submitted": "job maps reduces",
    "job_finished": "job outputs",
    "job_failed": "job cause",
    **{f"{stage}_created": "job unit unsent" for stage in _STAGES},
    **{f"{stage}_started": "node job unit task slot" for stage in _STAGES},
    **{f"{stage}_finished": "node job unit task slot" for stage in _STAGES},
    **{f"{stage}_validated": "job unit node digest" for stage in _STAGES},
    "map_cut": "job unit unsent",
    "map_lost": "job unit unsent",
    "map_recomputed": "job unit node digest",
    **{f"task_{s}": _TASK for s in ("sent", "late", "valid", "invalid", "failed", "cancelled")},
    "task_returned": f"{_TASK} digest uploaded_bytes",
    "downloaded": "node task file source bytes began",
    "download_failed": "node task file source cause",
    "uploaded": "node task bytes began",
    "hosting_stopped": "node job reason",
    "fell_back": "node file",
    **{f"stack_{state}": "stack nodes" for state in ("on", "draining", "off", "waking")},
    "fault_fired": "fault kind nodes",
    "fault_ended": "fault kind nodes",
    "node_killed": "node",
    "node_restarted": "node",
    "result_corrupted": "node task digest",
    "run_stopped": "cause",
}
EMULATED_EVENTS = (
    "network_built node_started node_lost machine_strained machine_recovered machine_measured"
)
TRIGGERS = [
    *(f"{s}_{step}" for s in _STAGES for step in ("created", "started", "finished", "validated")),
    *(f"task_{state}" for state in ("sent", "returned", "valid", "invalid", "failed", "late")),
    *("job_submitted", "job_finished", "downloaded", "download_failed", "uploaded"),
    *("map_lost", "map_recomputed", "hosting_stopped", "node_killed", "node_restarted"),
]

POWER = (
    "server_watts stack_loss_watts conventional_loss_watts conventional_loss_95_watts "
    "energy_joules stacks mean_stacks_on window_seconds noise_floor_watts unstacked_nodes "
    "unstacked_energy_joules"
)
SUMMARY = (
    "format name seed versions input_hashes mode status errors setup_seconds turnaround_seconds "
    "mean_response_seconds response_by_size stage_seconds server_upload_bytes "
    "server_download_bytes peer_bytes tasks power reissues missed_deadlines failed_downloads "
    "server_fallbacks cpu_seconds wasted_cpu_seconds checks output_checked costs faults fidelity "
    "network"
)
# The keys inside a section of the summary, or inside each of its entries.
SUMMARY_SECTIONS = {
    "versions": "python system testbed numpy",
    "response_by_size": "maps jobs mean_seconds",
    "stage_seconds": "setup map reduce",
    "tasks": "setup map reduce",
    "power": POWER,
    "checks": "name passed detail",
    "costs": "job source start map reduce",
    "faults": "kind node fired time nodes",
    "fidelity": "verdict reasons measured",
}
CHECKS = (
    "output_equals_sequential_run accepted_by_quorum reduces_waited_for_maps accepted_once "
    "uploads_add_up links_carried_the_files no_lie_accepted faults_fired"
)
SAMPLES = "time cpu_seconds container_cpu_seconds sent_bytes received_bytes"
RESULTS_COLUMNS = (
    "seed mode status errors fidelity fidelity_reasons folder turnaround_seconds "
    "power.energy_joules response_by_size.4"
)
MEANS_COLUMNS = (
    "figure runs runs_used mean mean_low mean_high against pairs difference difference_low "
    "difference_high"
)

# Each metric's labels besides `run`, with values that they take in the program's run.
_NODE = {"node": "home-1"}
_LINK = {**_NODE, "direction": "up down"}
_FAULT = {"fault": "0", "kind": "churn", "node": "home-1"}
_STACK = {"stack": "1"}
METRICS = {
    "testbed_run_info": {"name": "endless", "mode": "simulated", "folder": ""},
    "testbed_run_status": {"status": "running succeeded failed interrupted"},
    "testbed_run_seconds_total": {},
    "testbed_machine_strained": {"kind": "cpu saturation meter packets memory"},
    "testbed_jobs": {"state": "waiting started finished"},
    "testbed_work_units": {"stage": "map reduce", "state": "open validated"},
    "testbed_tasks": {
        "stage": "map reduce",
        "state": "unsent sent late returned valid invalid failed cancelled",
    },
    "testbed_faults_fired_total": _FAULT,
    "testbed_node_cpu_seconds_total": _NODE,
    "testbed_link_bytes_total": _LINK,
    "testbed_downloaded_bytes_total": {"source": "server peer local"},
    "testbed_uploaded_bytes_total": {},
    "testbed_energy_joules_total": {},
    "testbed_unstacked_energy_joules_total": {},
    "testbed_stack_loss_joules_total": {},
    "testbed_conventional_loss_joules_total": {},
    "testbed_metered_seconds_total": {},
    "testbed_node_up": _NODE,
    "testbed_fault_active": _FAULT,
    "testbed_link_limit_bytes_per_second": _LINK,
    "testbed_node_current_amperes": _NODE,
    "testbed_stack_imbalance_amperes": _STACK,
    "testbed_stack_loss_watts": _STACK,
    "testbed_conventional_loss_watts": _STACK,
}
