"""A sweep's results, read from its folder, as figures and a table for a paper."""

import csv
from collections.abc import Sequence
from pathlib import Path

from testbed.errors import BadInput, suggest
from testbed.report.for_print import save_figures, save_table
from testbed.results.folder import RunFolder
from testbed.results.integrity import reading
from testbed.results.stored import load_summary
from testbed.results.summary import Summary
from testbed.studies import estimates
from testbed.studies.charts import Means, chart_of, title_of, worth_showing
from testbed.studies.outcomes import figures_of, shown

FIGURES = "report-figures"


class StoredSweep:
    """The runs of its latest command."""

    def __init__(self, path: Path) -> None:
        if not (file := path / "results.csv").exists():
            raise BadInput(f"the sweep in {path} has not ended. Give its command again to resume.")
        self._runs: dict[tuple[str, ...], list[Summary | None]] = {}  # None if it did not succeed
        with reading(file), file.open(encoding="utf-8", newline="") as text:
            header, *rows = csv.reader(text)
            self.keys = header[: header.index("seed")]
            for row in (dict(zip(header, row, strict=True)) for row in rows):
                labels = tuple(_as_written(row[key]) for key in self.keys)
                succeeded = row["status"] == "succeeded"
                summary = load_summary(RunFolder(path / row["folder"])) if succeeded else None
                self._runs.setdefault(labels, []).append(summary)
        self._summaries = [each for runs in self._runs.values() for each in runs if each]
        self._figures = {
            labels: {each["seed"]: figures_of(each) for each in runs if each}
            for labels, runs in self._runs.items()
        }
        self._folder = path / FIGURES

    def doubts(self) -> list[str]:
        failed = sum(each is None for runs in self._runs.values() for each in runs)
        distorted = sum(each["fidelity"]["verdict"] == "distorted" for each in self._summaries)
        counts = {"failed, and are in no mean": failed, "are distorted, and are used": distorted}
        return [f"{number:,} of the runs {what}." for what, number in counts.items() if number]

    def save(self, figures: str | None, table: bool, only: Sequence[str], axis: str | None) -> Path:
        known = {name: None for runs in self._figures.values() for r in runs.values() for name in r}
        for kind, wanted, choices in ("figure", only, known), ("varied key", [axis], self.keys):
            for name in filter(None, wanted):
                if name not in choices:
                    raise BadInput(f"the sweep has no {kind} '{name}'. {suggest(name, choices)}")
        if not (names := only or worth_showing(self._summaries)):
            raise BadInput("no run of the sweep succeeded, so it has no figures.")
        if figures:
            axis = axis or next(iter(self.keys), "")
            charts = [chart_of(self._means(name), name, axis, for_print=True) for name in names]
            save_figures(charts, self._folder, figures)
        if table:
            columns = [[shown(mean) for _, mean in self._means(name)] for name in names]
            rows = [
                [*labels, str(len(runs)), *cells]
                for (labels, runs), *cells in zip(self._figures.items(), *columns, strict=True)
            ]
            headings = [*self.keys, "Runs", *(title_of(name)[0] for name in names)]
            save_table(headings, rows, len(self.keys), self._folder / "table.tex")
        return self._folder

    def _means(self, name: str) -> Means:
        none, means = 0.0 if name.startswith("tasks.") else None, []
        for labels, runs in self._figures.items():
            values = {seed: figures.get(name, none) for seed, figures in runs.items()}
            found = estimates.mean({seed: v for seed, v in values.items() if v is not None})
            named = dict(zip(self.keys, labels, strict=True))
            means.append((named, found and found.scaled(title_of(name)[1])))
        return means


def _as_written(cell: str) -> str:
    """Without the guard against spreadsheets' formulas, or the quotes around a value."""
    if cell[:1] == cell[-1:] and cell[:1] in ("'", '"') and len(cell) > 1:
        return cell[1:-1]
    return cell.removeprefix("'")
