"""The work of the pieces that some maps are cut into."""

from collections.abc import Sequence
from itertools import accumulate

from testbed.boinc.messages import CpuLoad, File
from testbed.boinc.plans import Work
from testbed.boinc.world import ServerWorld


def cut(works: Sequence[Work], names: list[str], startup: float, world: ServerWorld) -> list[Work]:
    """`names` are for the pieces' inputs."""
    inputs = [work.input for work in works if work.input]
    loads = [work.load for work in works if work.load]
    files: Sequence[File | None] = [None] * len(names)
    if inputs and loads:
        files = [world.filler(name, sum(f.size for f in inputs) // len(names)) for name in names]
    elif inputs:
        files = world.cut(inputs, names)
    offsets = accumulate((file.size if file else 0 for file in files), initial=works[0].offset)
    return [
        Work(file, _piece(loads, len(names), startup, n) if loads else None, offset)
        for n, (file, offset) in enumerate(zip(files, offsets, strict=False))
    ]


def _piece(loads: list[CpuLoad], pieces: int, startup: float, number: int) -> CpuLoad:
    """Each piece starts up in full, and then does its share of the rest in a map's shape."""
    lengths = [load.seconds for load in loads]
    startup = min(startup, *lengths)
    share = (sum(lengths) - startup * len(loads)) / pieces / lengths[0]
    phases = [(startup, 1.0), *((seconds * share, busy) for seconds, busy in loads[0].phases)]
    size = sum(load.output_bytes for load in loads) // pieces
    label = f"{loads[0].label}p{number}"
    return CpuLoad(tuple(phase for phase in phases if phase[0]), size, label, loads[0].checkpoint)
