"""Turns commands and their Hadoop settings into what a task runs."""

import codecs
import re
from collections.abc import Mapping
from typing import NamedTuple

from testbed.experiment import hadoop_options as names
from testbed.experiment.hadoop_options import KeySpec, key_specs
from testbed.experiment.streaming import Commands
from testbed.mapreduce.streaming.commands import BYTES, StreamingJob

_SCRIPTS = ".sh", ".bash", ".awk", ".sed"


class StreamingStep(NamedTuple):
    job: StreamingJob
    reduces: int


def step_of_commands(job: Commands, reduces: int) -> StreamingStep:
    settings = job.settings | {names.REDUCES: str(reduces)}
    return StreamingStep(streaming_job(job.mapper, job.combiner, job.reducer, settings), reduces)


def streaming_job(
    mapper: str, combiner: str | None, reducer: str | None, settings: Mapping[str, str]
) -> StreamingJob:
    def separator(name: str) -> str:
        return settings.get(name, "\t").encode().decode(BYTES)

    comparator = settings.get(names.COMPARATOR_OPTIONS)
    return StreamingJob(
        mapper,
        combiner or "",
        reducer or "",
        environment=_environment(settings),
        map_cut=(separator(names.MAP_SEPARATOR), int(settings.get(names.MAP_KEY_FIELDS, 1))),
        reduce_cut=(
            separator(names.REDUCE_SEPARATOR),
            int(settings.get(names.REDUCE_KEY_FIELDS, 1)),
        ),
        reduce_separator=separator(names.REDUCE_INPUT_SEPARATOR),
        output_separator=separator(names.OUTPUT_SEPARATOR),
        key_separator=separator(names.KEY_SEPARATOR),
        comparator=key_specs(comparator) if comparator else (),
        partitioner=_partitioner(settings),
        hash_start=int(settings.get(names.PARTITIONER, "").endswith("HashPartitioner")),
        exit_is_failure=settings.get(names.EXIT_IS_FAILURE) != "false",
    )


def runnable(name: str, data: bytes) -> bytes:
    """A script that was saved on Windows, as Unix can run it. Any other file stays as it is."""
    text = data.removeprefix(codecs.BOM_UTF8)
    is_script = text.startswith(b"#!") or name.lower().endswith(_SCRIPTS)
    return text.replace(b"\r\n", b"\n") if is_script and b"\0" not in text else data


def _partitioner(settings: Mapping[str, str]) -> tuple[KeySpec, ...]:
    if fields := settings.get(names.PARTITION_FIELDS):
        return key_specs(f"-k1,{fields}")
    if any(name in settings for name in names.PARTITIONING):
        return key_specs(settings.get(names.PARTITIONER_OPTIONS, ""))
    return ()


def _environment(settings: Mapping[str, str]) -> dict[str, str]:
    old = {name: settings[new] for name, new in names.OLD_NAMES.items() if new in settings}
    return {
        re.sub("[^A-Za-z0-9]", "_", name): value for name, value in (old | dict(settings)).items()
    }
