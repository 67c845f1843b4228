"""Jobs that are commands, as Hadoop Streaming runs them."""

from typing import Annotated

from pydantic import AfterValidator, Field

from testbed.experiment.base import Problem, Section


def _no_nul(text: str) -> str:
    if "\0" in text:
        raise Problem("a program cannot be given the character NUL. Remove it.")
    return text


Text = Annotated[str, AfterValidator(_no_nul)]
Command = Annotated[str, Field(min_length=1), AfterValidator(_no_nul)]


class Commands(Section):
    """A job as Hadoop Streaming runs it."""

    mapper: Command
    """A shell command that reads lines of input and prints lines of `key<TAB>value`."""
    reducer: Command | None = None
    """A shell command that reads the mappers' lines, sorted by key, and prints the output. Without
    it the job has no reduces."""
