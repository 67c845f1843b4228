"""A user's job: its three functions, and the rules for what they yield."""

import json
import sys
from collections.abc import Callable, Iterable, Iterator
from importlib.util import decode_source
from types import ModuleType
from typing import Any, NamedTuple

Pair = tuple[str, Any]
Mapper = Callable[[str], Iterable[Pair]]
Reducer = Callable[[str, Iterator[Any]], Iterable[Pair]]

# Sorted keys make equal values equal bytes.
_to_json = json.JSONEncoder(separators=(",", ":"), sort_keys=True, ensure_ascii=False).encode


class JobError(Exception):
    """The job broke a rule of the API."""


class Job(NamedTuple):
    map: Mapper
    reduce: Reducer
    combine: Reducer | None = None


def run_job_file(name: str, source: bytes, use: Callable[[Job], None]) -> None:
    """Load a job and call `use` with it. If it raises, exit with the user's own traceback."""
    text = decode_source(source)
    module = sys.modules["job"] = ModuleType("job")
    try:
        exec(compile(text, name, "exec"), vars(module))
        use(Job(*(getattr(module, name, None) for name in Job._fields)))  # type: ignore[arg-type]
    except Exception as error:
        sys.exit(_users_traceback(error, name, text))


def _users_traceback(error: Exception, name: str, text: str) -> str:
    import linecache
    import traceback

    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != name:
        frames = frames.tb_next
    if not frames and isinstance(error, JobError):
        return f"{name}: {error}"
    return "".join(traceback.format_exception(type(error), error, frames or error.__traceback__))


def pairs(results: Iterable[Iterable[Pair]], function: str) -> Iterator[Pair]:
    """All that the calls of one of the job's functions yielded."""
    for result in results:
        if not hasattr(result, "__iter__"):
            raise JobError(f"{function} returned {result!r}. It must `yield key, value`.")
        for pair in result:
            if type(pair) is not tuple or len(pair) != 2 or not isinstance(pair[0], str):
                raise JobError(
                    f"{function} gave {pair!r:.80}. It must `yield key, value`, with a str key."
                )
            yield pair


def encode(value: Any) -> str:
    try:
        return _to_json(value)
    except (TypeError, ValueError):
        raise JobError(
            f"cannot send the value {value!r:.80}. Yield numbers, text, or lists and dicts of them."
        ) from None


def check_key(key: str) -> str:
    if "\t" in key or "\n" in key:
        raise JobError(f"the key {key!r:.80} has a tab or a line break. Replace it.")
    return key


def output_line(key: str, value: Any) -> str:
    """A line of the final output, as Hadoop writes it: text as it is, anything else as JSON."""
    text = value if isinstance(value, str) else encode(value)
    if "\n" in text:
        raise JobError(f"reduce gave a value with a line break for {key!r:.80}. Replace it.")
    return f"{check_key(key)}\t{text}\n"
