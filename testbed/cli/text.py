"""What the commands print."""

import os
from pathlib import Path

from rich.filesize import decimal

from testbed.experiment import Experiment
from testbed.results.metering import capacity
from testbed.results.summary import Summary
from testbed.staging import Staged


def size(count: int) -> str:
    return decimal(count)


def summary_text(experiment: Experiment, summary: Summary, folder: Path) -> str:
    nodes = len(experiment.topology.clients)
    rows = []
    if (turnaround := summary["turnaround_seconds"]) is not None:
        stages = ", ".join(f"{s} {time:.1f} s" for s, time in summary["stage_seconds"].items())
        rows.append(("turnaround", f"{turnaround:.1f} s ({stages})"))
    if summary["setup_seconds"] is not None:
        sent, received = (
            size(summary["server_upload_bytes"]),
            size(summary["server_download_bytes"]),
        )
        rows.append(("set-up", f"{summary['setup_seconds']:.1f} s"))
        rows.append(("server", f"sent {sent}, received {received}"))
        rows.append(("peers", f"sent {size(summary['peer_bytes'])} to each other"))
        rows += _power_rows(experiment, summary)
    for check in summary["checks"]:
        label = "output" if check["name"].startswith("output") else "check"
        rows.append((label, f"{'ok' if check['passed'] else 'FAILED'}: {check['detail']}"))
    shown = folder.relative_to(Path.cwd()) if folder.is_relative_to(Path.cwd()) else folder
    rows.append(("run folder", str(shown)))
    title = f"{summary['name']}: {summary['status']} ({summary['mode']}, {_count(nodes, 'node')})"
    return "\n".join([title, *(f"  {label:<11} {text}" for label, text in rows)])


def _power_rows(experiment: Experiment, summary: Summary) -> list[tuple[str, str]]:
    power, model, rows = summary["power"], experiment.power, []
    if power["stacks"]:
        stacks = f"{_count(power['stacks'], 'stack')} of {model.stack_size}"
        drawn = f"{power['server_watts']:.1f} W in {stacks}, {power['energy_joules']:,.0f} J in all"
        stack, conventional = power["stack_loss_watts"], power["conventional_loss_watts"]
        lost = f"{stack:.2f} W stacked, {conventional:.2f} W conventional"
        rows += [("power", f"{drawn} (modelled)"), ("loss", f"{lost} ({model.window:g} s window)")]
    if unstacked := power["unstacked_nodes"]:
        used = f"{power['unstacked_energy_joules']:,.0f} J (modelled)"
        rows.append(
            ("in no stack", f"{', '.join(unstacked[:8])}{'…' * (len(unstacked) > 8)}: {used}")
        )
    return rows


def needs_text(experiment: Experiment, staged: Staged) -> str:
    """As comments, so that all that `check` prints is itself an experiment file."""
    nodes, plan, replicas = experiment.topology.clients, staged.plan, experiment.boinc.replicas
    cores, available = sum(capacity(experiment, node) for node in nodes), os.cpu_count() or 1
    tasks = len(plan.splits) * replicas.map + plan.reduces * replicas.reduce
    memory = sum(node.slots for node in nodes) * plan.memory
    lines = [
        f"It is valid: {tasks:,} tasks on {size(sum(each.size for each in plan.splits))} of input.",
        f"Emulating it needs root, Docker and Mininet, for {len(nodes) + 1} containers.",
        f"With every slot busy it uses {cores:g} real cores; this machine has {available}.",
        f"Tasks may hold {size(memory)} of memory in all.",
    ]
    if cores > available:
        lines.append("Warning: busy nodes would slow each other. Lower `cpu_scale`.")
    return "\n".join(f"# {line}" for line in lines)


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"
