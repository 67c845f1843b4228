"""The `scheduler` section."""

from typing import Annotated, Any, Literal

from pydantic import Field

from testbed.experiment.base import AnyCase, Number, Section
from testbed.experiment.units import Duration, Period


class Scaling(Section):
    target_load: Annotated[Number, Field(gt=0, lt=1)] = 0.6
    wake_up: Duration = 60.0
    window: Period = 3600.0


class Scheduler(Section):
    name: Annotated[Literal["fifo", "greenmap", "balanced", "adaptive"], AnyCase] = "fifo"
    timer: Duration | None = None  # only `greenmap` has one
    scaling: Scaling | None = None

    @classmethod
    def expand(cls, written: Any) -> Any:
        return {"name": written} if isinstance(written, str) else written
