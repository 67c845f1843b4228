"""What came of each setting, and the tables that say so."""

import csv
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from testbed.results.folder import RunFolder
from testbed.results.summary import Summary, failures
from testbed.studies import estimates
from testbed.studies.estimates import BySeed, Estimate
from testbed.studies.folder import SweepFolder, status_of
from testbed.studies.plan import Run, Setting, describe

Row = dict[str, object]


class TextTable(NamedTuple):
    """For people: it goes on a page, and is printed as Markdown."""

    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""


class Ended(NamedTuple):
    seed: int
    folder: RunFolder
    summary: Summary | None  # None if it crashed
    errors: str
    figures: dict[str, float]

    @classmethod
    def of(cls, run: Run, sweep: SweepFolder) -> "Ended":
        seed, folder = run.experiment.seed, sweep.of(run)
        if summary := sweep.summary(run):
            return cls(seed, folder, summary, "; ".join(failures(summary)), figures_of(summary))
        return cls(seed, folder, None, sweep.crash(run), {})

    @property
    def status(self) -> str:
        return status_of(self.summary)

    @property
    def succeeded(self) -> bool:
        return self.status == "succeeded"

    @property
    def fidelity(self) -> str:
        return self.summary["fidelity"]["verdict"] if self.summary else "unmeasured"

    @property
    def fidelity_reasons(self) -> str:
        return "; ".join(self.summary["fidelity"]["reasons"]) if self.summary else ""


class Outcome:
    """A setting's runs."""

    def __init__(self, setting: Setting, folder: SweepFolder) -> None:
        self.setting, self.runs = setting, [Ended.of(run, folder) for run in setting.runs]

    @property
    def summaries(self) -> list[Summary]:
        """Of the runs that succeeded."""
        return [run.summary for run in self.succeeded if run.summary]

    @cached_property
    def succeeded(self) -> list[Ended]:
        return [run for run in self.runs if run.succeeded]

    @property
    def used(self) -> str:
        return f"{len(self.succeeded)} of {len(self.runs)}"

    def __getitem__(self, figure: str) -> BySeed:
        """Of the runs that succeeded. A summary leaves out the states that no task is in."""
        none = 0.0 if figure.startswith("tasks.") else None
        values = ((run.seed, run.figures.get(figure, none)) for run in self.succeeded)
        return {seed: value for seed, value in values if value is not None}


def figure_names(outcomes: Iterable[Outcome]) -> list[str]:
    return list(
        dict.fromkeys(name for each in outcomes for run in each.runs for name in run.figures)
    )


def results_csv(outcomes: Sequence[Outcome]) -> str:
    return _csv(
        [
            {
                **outcome.setting.labels,
                "seed": run.seed,
                "mode": "simulated" if outcome.setting.simulate else "emulated",
                "status": run.status,
                "errors": run.errors,
                "fidelity": run.fidelity,
                "fidelity_reasons": run.fidelity_reasons,
                "folder": f"runs/{run.folder.path.name}",
                **run.figures,
            }
            for outcome in outcomes
            for run in outcome.runs
        ]
    )


def means_csv(compared: Sequence[tuple[Outcome, Outcome]]) -> str:
    """`compared` has each outcome with its baseline."""
    rows: list[Row] = []
    names = figure_names(outcome for outcome, _ in compared) or ["turnaround_seconds"]
    for outcome, baseline in compared:
        against = "" if baseline is outcome else describe(baseline.setting.labels)
        for name in names:
            paired = estimates.difference(outcome[name], baseline[name]) if against else None
            rows.append(
                {**outcome.setting.labels, "figure": name, "runs": len(outcome.runs)}
                | _cells("runs_used", "mean", estimates.mean(outcome[name]))
                | {"against": against}
                | _cells("pairs", "difference", paired)
            )
    return _csv(rows)


def doubts(outcomes: Sequence[Outcome]) -> list[TextTable]:
    """The runs that the means leave out, and those that they hold but should not be trusted."""
    runs = [
        ([describe(outcome.setting.labels), str(run.seed)], run)
        for outcome in outcomes
        for run in outcome.runs
    ]
    failed = [[*names, run.errors] for names, run in runs if not run.succeeded]
    distorted = [
        [*names, run.fidelity_reasons] for names, run in runs if run.fidelity == "distorted"
    ]
    tables = (
        TextTable("Failed runs, which are in no mean", ("Setting", "Seed", "Cause"), failed),
        TextTable(
            "Distorted runs, which are in the means", ("Setting", "Seed", "Cause"), distorted
        ),
    )
    return [table for table in tables if table.rows]


def shown(estimate: Estimate | None, unit: str = "", signed: bool = False) -> str:
    return f"{estimate.text(signed)}{unit}" if estimate else "none"


def _cells(count: str, name: str, estimate: Estimate | None) -> Row:
    bounds = (estimate.low, estimate.high) if estimate and estimate.runs > 1 else (None, None)
    values = estimate.runs if estimate else 0, estimate and estimate.mean, *bounds
    return dict(zip((count, name, f"{name}_low", f"{name}_high"), values, strict=True))


def figures_of(summary: Summary) -> dict[str, float]:
    from_lists = {
        "response_by_size": {
            each["maps"]: each["mean_seconds"] for each in summary["response_by_size"]
        },
        "faults": {"fired": sum(fault["fired"] for fault in summary["faults"])},
    }
    return dict(_numbers({**summary, **from_lists, "format": None, "seed": None}))


def _numbers(values: Mapping[str, object], prefix: str = "") -> Iterator[tuple[str, float]]:
    for key, value in values.items():
        if isinstance(value, dict):
            yield from _numbers(value, f"{prefix}{key}.")
        elif isinstance(value, int | float) and not isinstance(value, bool):
            yield f"{prefix}{key}", value


def _csv(rows: Sequence[Row]) -> str:
    text, columns = io.StringIO(), list(dict.fromkeys(key for row in rows for key in row))
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(map(_as_text, columns))
    writer.writerows([_as_text(row.get(column)) for column in columns] for row in rows)
    return text.getvalue()


def _as_text(cell: object) -> object:
    """A spreadsheet would take these for the start of a formula."""
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r")) else cell
