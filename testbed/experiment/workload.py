"""The `workload` section: one job, a list of jobs, or a stream drawn from a trace."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from testbed.experiment.base import Number, Problem, Section, Whole
from testbed.experiment.model import Cost, Model
from testbed.experiment.units import SIZE, Duration, Period, Size, within

MAX_MAPS = 100_000
MAX_MAP_OUTPUTS = 1_000_000
TABLE_1 = "greenmap"  # the name of the GreenMap paper's trace

Reduces = Annotated[Whole, Field(ge=0, le=1000)]
AppSize = Annotated[Size, within(SIZE, "0B", "1GB")]
Memory = Annotated[Size, within(SIZE, "100kB", "100GB")]
DEFAULT_MEMORY = 64_000_000


class Generated(Section):
    generate: Annotated[Size, within(SIZE, "0B", "10GB")]


def _input(written: Any) -> Generated | list[str]:
    if isinstance(written, dict):
        return Generated.model_validate(written)
    paths = written if isinstance(written, list) else [written]
    if not paths or not all(isinstance(path, str | int) and path != "" for path in paths):
        raise Problem("write a path, a folder, a pattern, a list of them or {generate: 20MB}.")
    return [str(path) for path in paths]


Input = Annotated[Generated | tuple[str, ...], BeforeValidator(_input)]


class Job(Section):
    """A real job has `input`. A modelled one has `model` or `task_time`, and no data."""

    job: str = "wordcount"
    input: Input | None = None
    model: Model | None = None
    task_time: Period | None = None
    maps: Annotated[Whole, Field(ge=1, le=MAX_MAPS)] = 8
    reduces: Reduces = Field(default_factory=lambda job: 2 if _has_reduce_work(job) else 0)
    combine: bool = True
    app_size: AppSize = 0
    memory: Memory = DEFAULT_MEMORY
    cost: Cost | None = None

    @model_validator(mode="after")
    def _real_or_modelled(self) -> Self:
        modelled = [key for key in ("model", "task_time") if getattr(self, key)]
        if self.input is None and not modelled:
            raise Problem("this is required. Write a path, or {generate: 20MB}.", "input")
        for key in "input", "cost":
            if modelled and getattr(self, key):
                raise Problem(f"a modelled job has no `{key}`. Remove one of them.", modelled[0])
        if (outputs := self.maps * self.reduces) > MAX_MAP_OUTPUTS:
            raise Problem(
                f"maps times reduces is {outputs:,} files, and the limit is {MAX_MAP_OUTPUTS:,}. "
                "Lower one of them.",
                "reduces",
            )
        return self


def _has_reduce_work(job: dict[str, Any]) -> bool:
    model = job["model"]
    return bool(job["input"] or (model and (model.reduce or model.map_output)))


class ListedJob(Job):
    at: Duration = 0.0


class JobList(Section):
    jobs: Annotated[tuple[ListedJob, ...], Field(min_length=1)]
    warm_up: Annotated[Whole, Field(ge=0)] = 0


class Trace(Section):
    trace: str
    job: str = "wordcount"  # only a label: a trace's tasks burn CPU
    load: Annotated[Number, Field(ge=0.001, le=100)] | None = None
    task_time: Period | None = None
    model: Model = Model()
    reduces: Reduces | None = None
    repeat: Annotated[Whole, Field(ge=1, le=1000)] = 1
    warm_up: Annotated[Whole, Field(ge=0)] = 0
    scale: Annotated[Number, Field(gt=0, le=1e6)] = 1.0
    cap: Annotated[Whole, Field(ge=1, le=MAX_MAPS)] = 100
    app_size: AppSize = 0
    memory: Memory = DEFAULT_MEMORY

    @model_validator(mode="after")
    def _has_arrivals_and_no_data(self) -> Self:
        if self.trace.lower() == TABLE_1 and self.load is None:
            raise Problem("Table 1 has no arrival times. Add a load, such as 0.6.", "load")
        for key in "input", "map_output", "output":
            if getattr(self.model, key):
                raise Problem("a trace moves no data. Remove this size.", "model", key)
        return self


def _workload(written: Any) -> Job | JobList | Trace:
    keys = written if isinstance(written, dict) else {}
    kind = Trace if "trace" in keys else JobList if "jobs" in keys else Job
    for key in keys:
        if kind is not Trace and key not in kind.model_fields and key in Trace.model_fields:
            mend = "Move it into each job." if key in Job.model_fields else "Add `trace`."
            raise Problem(f"this key does not belong to this kind of workload. {mend}", key)
    return kind.model_validate(written)


Workload = Annotated[Job | JobList | Trace, BeforeValidator(_workload)]


def job_settings(workload: Job | JobList | Trace) -> list[Job | Trace]:
    return list(workload.jobs) if isinstance(workload, JobList) else [workload]
