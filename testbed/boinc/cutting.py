"""The work of the pieces that some maps are cut into."""

from collections.abc import Sequence

from testbed.boinc.messages import Burn, File
from testbed.boinc.workunit import Work
from testbed.boinc.world import ServerWorld


def cut(works: Sequence[Work], names: list[str], startup: float, world: ServerWorld) -> list[Work]:
    """`names` are for the pieces' inputs."""
    inputs = [work.input for work in works if work.input]
    burns = [work.burn for work in works if work.burn]
    files: Sequence[File | None] = [None] * len(names)
    if inputs and burns:
        files = [world.filler(name, sum(f.size for f in inputs) // len(names)) for name in names]
    elif inputs:
        files = world.cut(inputs, names)
    return [
        Work(file, _piece(burns, len(names), startup, n) if burns else None)
        for n, file in enumerate(files)
    ]


def _piece(burns: list[Burn], pieces: int, startup: float, number: int) -> Burn:
    """Each piece starts up in full, and then does its share of the rest in a map's shape."""
    lengths = [sum(seconds for seconds, _ in burn.phases) for burn in burns]
    startup = min(startup, *lengths)
    share = (sum(lengths) - startup * len(burns)) / pieces / lengths[0]
    phases = [(startup, 1.0), *((seconds * share, busy) for seconds, busy in burns[0].phases)]
    size = sum(burn.output_bytes for burn in burns) // pieces
    return Burn(tuple(phase for phase in phases if phase[0]), size, f"{burns[0].label}p{number}")
