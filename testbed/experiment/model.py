"""What stands in for measurement: a real job's `cost`, and a modelled job's `model`."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from testbed.experiment.base import Section
from testbed.experiment.units import SHARE, SIZE, CpuPerByte, Duration, Period, Share, Size, within

PAPER_TASK_SECONDS = 70.0  # GreenMap's map task
PAPER_STARTUP_SECONDS = 2.0  # assumed from the peak at a task's start in its Figure 2

Volume = Annotated[Size, within(SIZE, "0B", "1000TB")]


class Cost(Section):
    """Real CPU time, which the twin turns into task times."""

    start: Duration
    map: CpuPerByte
    reduce: CpuPerByte

    def seconds(self, stage: str, input_bytes: int) -> float:
        return self.start + input_bytes * (self.map if stage == "map" else self.reduce)


class Phase(Section):
    time: Period
    busy: Annotated[Share, within(SHARE, "0%", "100%")] = 1.0

    @classmethod
    def expand(cls, written: Any) -> Any:
        return {"time": written} if isinstance(written, str | int | float) else written


Shape = Annotated[
    tuple[Phase, ...],
    BeforeValidator(lambda written: written if isinstance(written, list) else [written]),
    Field(min_length=1, max_length=100),
]


class Model(Section):
    """Sizes are the whole job's. Times are one task's, on a core of speed 1."""

    input: Volume = 0
    map_output: Volume = 0
    output: Volume = 0
    setup: Shape | None = None
    map: Shape = (Phase.model_construct(time=PAPER_TASK_SECONDS, busy=1.0),)
    reduce: Shape | None = None  # as long as a map
    cleanup: Shape | None = None
    startup: Duration | None = None  # the part of a map that each of its pieces pays again
    spread: Annotated[Share, within(SHARE, "0%", "90%")] = 0.05
