"""The `workload` section: which job runs, on what."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

from testbed.experiment.base import Problem, Section, Whole
from testbed.experiment.units import SIZE, Size, within

MAX_MAPS = 100_000
MAX_MAP_OUTPUTS = 1_000_000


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


class Workload(Section):
    job: str = "wordcount"
    input: Input
    maps: Annotated[Whole, Field(ge=1, le=MAX_MAPS)] = 8
    reduces: Annotated[Whole, Field(ge=1, le=1000)] = 2
    combine: bool = True
    app_size: Annotated[Size, within(SIZE, "0B", "1GB")] = 0
    memory: Annotated[Size, within(SIZE, "100kB", "100GB")] = 64_000_000

    @model_validator(mode="after")
    def _outputs_within_limit(self) -> Self:
        if (outputs := self.maps * self.reduces) > MAX_MAP_OUTPUTS:
            raise Problem(
                f"maps times reduces is {outputs:,} files, and the limit is {MAX_MAP_OUTPUTS:,}. "
                "Lower one of them.",
                "reduces",
            )
        return self
