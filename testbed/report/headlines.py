"""A run's key figures, and the picture of what its critical path went to."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from testbed.report.page import BLUE, GREEN, GREY, ORANGE, RED, SKY, new_figure
from testbed.words import joules, seconds, size, watts

TONES = {"succeeded": "good", "failed": "bad", "interrupted": "warning"}
TONES |= {"faithful": "good", "distorted": "bad", "unmeasured": "plain"}


class Headline(NamedTuple):
    key: str
    label: str
    write: Callable[[float], str]
    modelled: bool = False

    def of(self, summary: Mapping[str, Any]) -> float | None:
        """None if the run never reached it."""
        if summary["setup_seconds"] is None:
            return None
        if self.key.endswith("watts") and not summary["power"]["stacks"]:
            return None
        if self.key == "energy_joules":
            return float(summary["power"][self.key] + summary["power"]["unstacked_energy_joules"])
        value: float | None = (summary["power"] if self.modelled else summary)[self.key]
        return value


TURNAROUND = Headline("turnaround_seconds", "Turnaround", seconds)
RESPONSE = Headline("mean_response_seconds", "Mean response", seconds)
SENT = Headline("server_upload_bytes", "Server sent", size)
RECEIVED = Headline("server_download_bytes", "Server received", size)
PEERS = Headline("peer_bytes", "Between peers", size)
ENERGY = Headline("energy_joules", "Energy", joules, modelled=True)
STACK_LOSS = Headline("stack_loss_watts", "Stack loss", watts, modelled=True)
CONVENTIONAL = Headline("conventional_loss_watts", "Conventional loss", watts, modelled=True)

PARTS = {
    "download": ("downloads", SKY),
    "compute": ("computing", GREEN),
    "upload": ("uploads", ORANGE),
    "late": ("missed deadlines", RED),
    "scheduler": ("the scheduler", BLUE),
    "arrival": ("jobs to arrive", GREY),
    "other": ("messages, slots, outages", "#dde2e7"),
}


def path_bars(totals: Mapping[str, Mapping[str, float]], unit: str) -> Figure:
    """A bar for each run. `totals` has its seconds by part."""
    figure = new_figure(1.0 + 0.3 * len(totals))
    axes, used = figure.subplots(), set()
    longest = max(sum(parts.values()) for parts in totals.values())
    for y, parts in enumerate(totals.values()):
        left = 0.0
        for kind, (_, colour) in PARTS.items():
            if (time := parts.get(kind, 0)) > 0.002 * longest:
                axes.barh(y, time, left=left, color=colour, height=0.75)
                used.add(kind)
            if time > 0.07 * longest:
                ink = "white" if colour in (GREEN, RED, BLUE) else "black"
                axes.text(left + time / 2, y, seconds(time), ha="center", va="center", color=ink)
            left += time
    axes.set_yticks(range(len(totals)), totals)
    axes.tick_params(axis="y", length=0)
    axes.set(xlim=(0, longest or 1), ylim=(len(totals) - 0.5, -0.5), xlabel=f"{unit} in all")
    keys = [Patch(color=c, label=label) for kind, (label, c) in PARTS.items() if kind in used]
    figure.legend(handles=keys, loc="outside upper center", ncols=7, handlelength=1)
    return figure
